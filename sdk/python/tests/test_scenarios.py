"""Runs `sdk/scenarios.json`, whose format `sdk/README.md` describes."""

import functools
import json
from collections import defaultdict

import pytest
from servers import ROOT, eventually

from mwa import MwaError

SCENARIOS = json.loads((ROOT / "sdk/scenarios.json").read_text())["scenarios"]


def matches(found, expected):
    if isinstance(expected, dict) and expected:
        return found is not None and all(matches(found[k], v) for k, v in expected.items())
    if isinstance(expected, list):
        same_length = isinstance(found, list) and len(found) == len(expected)
        return same_length and all(map(matches, found, expected))
    return found == expected and type(found) is type(expected)


class Run:
    def __init__(self, make_agent):
        self.agent = functools.cache(make_agent)
        self.heard = defaultdict(list)

    async def steps(self, steps):
        for step in steps:
            if "error" in step:
                with pytest.raises(MwaError) as raised:
                    await self.do(step)
                assert raised.value.code == step["error"]
            elif step["do"] in ("heard", "fact", "waiting"):
                await eventually(functools.partial(self.holds, step))
            else:
                found = await self.do(step)
                assert matches(found, step.get("expect")), (step, found)

    async def holds(self, step):
        return matches(await self.do(step), step["expect"])

    async def do(self, step):
        agent = self.agent(step.get("agent", "onlooker"))
        world, node = agent.world, step.get("node")
        match step["do"]:
            case "write":
                return await world.write(node, step["value"], step.get("confidence"))
            case "retract":
                return await world.retract(node, step["reason"])
            case "transact":
                return await world.transact(step["writes"])
            case "read":
                return await world.read(node)
            case "fact":
                return await world.fact(node)
            case "waiting":
                return (await world.snapshot()).waiting
            case "heard":
                return self.heard[agent.name]
            case "settle":
                await world.settled()
            case "claim":
                async with world.claim(node):
                    await self.steps(step["steps"])
            case "start":
                agent.on_conflict_lost(self.heard[agent.name].append)
                for handler in step.get("watches", []):
                    self.watch(agent, handler)
                for handler in step.get("produces", []):
                    self.produce(agent, handler)
                await agent.connect()
            case other:
                raise AssertionError(f"no such step: {other}")
        return None

    def watch(self, agent, handler):
        @agent.on_world_update(handler["node"])
        async def watcher(value, notice):
            self.heard[agent.name].append(notice)
            if "writes" in handler:
                await agent.world.write(handler["writes"], await total(agent, handler, [value]))

    def produce(self, agent, handler):
        @agent.produces(handler["node"])
        async def producer(inputs):
            reads = handler.get("reads", [])
            return await total(agent, handler, [v for n, v in inputs.items() if n not in reads])


async def total(agent, handler, values):
    return sum(values + [await agent.world.read(node) for node in handler.get("reads", [])])


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
async def test_scenario(scenario, agent):
    await Run(agent).steps(scenario["steps"])
