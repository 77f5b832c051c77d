"""Parallel LangGraph branches share a world instead of the graph's state.

Two branches decide the same thing at once. In the state that needs a reducer, or fails. In a world
the arbiter rules, both writes are kept, and each value remembers what it was based on.
"""

import asyncio
from pathlib import Path
from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from mwa import WorldAgent, WorldInspector

MAP = Path(__file__).parents[2] / "harness_maps/openclaw_agent_builder.json"


class State(TypedDict, total=False):
    intent: str
    decision: str


def graph_node(function):
    """Gives a LangGraph node an agent of its own, and tracks each run's reads as a handler's."""
    agent = WorldAgent(name=function.__name__, harness_map=MAP, world="langgraph")

    async def run(state: State):
        with agent.world.step():
            return await function(agent.world, state)

    return function.__name__, run


async def intake(world, state):
    await world.write("user_intent", state["intent"])


async def privacy(world, state):
    if "medical" in await world.read("user_intent"):
        await world.write("llm_provider", "ollama", 0.95, "medical records must stay on site")


async def quality(world, state):
    if "summarise" in await world.read("user_intent"):
        await world.write("llm_provider", "anthropic", 0.3, "a larger model may summarise better")


async def report(world, state):
    fact = (await world.settled()).facts["llm_provider"]
    return {"decision": f"{fact.value}, because {fact.reason}"}


async def main():
    graph = StateGraph(State)
    for function in (intake, privacy, quality, report):
        graph.add_node(*graph_node(function))
    graph.add_edge(START, "intake")
    graph.add_edge("intake", "privacy")
    graph.add_edge("intake", "quality")
    graph.add_edge(["privacy", "quality"], "report")
    graph.add_edge("report", END)

    result = await graph.compile().ainvoke({"intent": "summarise medical records"})
    print("Decision:", result["decision"])
    for conflict in await WorldInspector(world="langgraph").get_conflict_log():
        print("Rivals:", ", ".join(sorted(f"{r.agent}={r.value}" for r in conflict.rivals)))


asyncio.run(main())
