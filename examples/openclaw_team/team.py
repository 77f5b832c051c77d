"""Four agents design another agent, by rules that a model could take over.

Each argument is an intent; after each, the nodes that changed are printed. With no argument the
team waits for somebody else to write `user_intent`.
"""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

from mwa import Result, WorldAgent

MAP = Path(__file__).parents[2] / "harness_maps/openclaw_agent_builder.json"
# Not the world that the map names, where a `user_intent` from another example could outrank ours.
WORLD = os.environ.get("MWA_WORLD", "openclaw_team")

architect, platform, security, quality = team = [
    WorldAgent(name=name, harness_map=MAP, world=WORLD)
    for name in ("architect", "platform", "security", "quality")
]


def mentions(inputs, *words):
    return any(word in inputs["user_intent"].lower() for word in words)


@architect.produces("agent_architecture")
async def architecture(inputs):
    return "hierarchical" if mentions(inputs, "research", "compare") else "single_agent"


@architect.produces("sub_agent_count")
async def sub_agents(inputs):
    return 3 if inputs["agent_architecture"] == "hierarchical" else 0


@architect.produces("orchestration_pattern")
async def orchestration(inputs):
    return "parallel" if inputs["sub_agent_count"] > 1 else "sequential"


@architect.produces("memory_strategy")
async def memory(inputs):
    if mentions(inputs, "remember", "history"):
        return Result("stateful", confidence=0.95, reason="it must recall earlier runs")
    return "stateless"


@platform.produces("llm_provider")
async def provider(inputs):
    return "ollama" if mentions(inputs, "private", "offline") else "anthropic"


@platform.produces("deployment_target")
async def deployment(inputs):
    # Not a parent on the map, but reading it makes it an input all the same.
    if await platform.world.read("llm_provider") == "ollama":
        return "local"
    return "cloud" if inputs["memory_strategy"] == "stateful" else "edge"


@platform.produces("cost_budget")
async def cost(inputs):
    per_agent = 0 if inputs["llm_provider"] == "ollama" else 20
    return f"{per_agent * (1 + inputs['sub_agent_count'])} USD a month"


@platform.produces("latency_budget")
async def latency(inputs):
    seconds = 20 if inputs["llm_provider"] == "ollama" else 5
    return f"{seconds * (2 if inputs['orchestration_pattern'] == 'parallel' else 1)} s"


@security.produces("tool_permissions")
async def permissions(inputs):
    return "admin" if mentions(inputs, "deploy", "delete") else "read_only"


@security.produces("error_handling")
async def errors(inputs):
    return "escalate" if inputs["tool_permissions"] == "admin" else "retry"


@quality.produces("prompt_template")
async def prompt(inputs):
    style = "Use short steps." if inputs["llm_provider"] == "ollama" else "Plan, then act."
    return f"Your job: {await quality.world.read('user_intent')}. {style}"


@quality.produces("testing_strategy")
async def testing(inputs):
    return "dry runs in a sandbox" if mentions(inputs, "deploy", "delete") else "golden answers"


@quality.produces("observability")
async def observability(inputs):
    return "traces" if inputs["orchestration_pattern"] == "parallel" else "logs"


async def design(intents):
    client = WorldAgent(name="client", harness_map=MAP, world=WORLD)
    before = {}
    async with contextlib.AsyncExitStack() as running:
        for agent in team:
            await running.enter_async_context(agent)
        for intent in intents:
            await client.world.write("user_intent", intent)
            state = await client.world.settled()
            for node, fact in sorted(state.facts.items(), key=lambda item: item[1].revision):
                if before.get(node) != fact.value:
                    print(f"{fact.agent:<10} {node:<22} {fact.value}")
            before = state.values
            print()


async def serve():
    await asyncio.gather(*(agent.start() for agent in team))


with contextlib.suppress(KeyboardInterrupt):
    asyncio.run(design(sys.argv[1:]) if sys.argv[1:] else serve())
