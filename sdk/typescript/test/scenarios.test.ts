/** Runs `sdk/scenarios.json`, whose format `sdk/README.md` describes. */

import assert from "node:assert/strict";
import { test } from "node:test";
import type { WorldAgent } from "../src/index.js";
import { eventually, file, team } from "./team.js";

interface Handler {
  node: string;
  reads?: string[];
  writes?: string;
}

interface Step {
  do: string;
  agent?: string;
  node: string;
  value: unknown;
  confidence?: number;
  reason: string;
  writes: Record<string, unknown>;
  steps: Step[];
  watches?: Handler[];
  produces?: Handler[];
  expect?: unknown;
  error?: string;
}

/** `found` without the fields that `expected` does not list. */
function trimmed(found: unknown, expected: unknown): unknown {
  if (!(found instanceof Object && expected instanceof Object)) return found;
  if (Array.isArray(found)) return found.map((item, i) => trimmed(item, Reflect.get(expected, i)));
  return Object.fromEntries(
    Object.entries(expected).map(([key, item]) => [key, trimmed(Reflect.get(found, key), item)]),
  );
}

async function total({ world }: WorldAgent, { reads = [] }: Handler, given: unknown[]) {
  const values = [...given, ...(await Promise.all(reads.map((node) => world.read(node))))];
  return values.reduce<number>((sum, value) => {
    if (typeof value !== "number") throw new TypeError(`${value} is not a number`);
    return sum + value;
  }, 0);
}

function start(agent: WorldAgent, heard: unknown[], { watches = [], produces = [] }: Step) {
  agent.onConflictLost((notice) => heard.push(notice));
  for (const handler of watches) {
    agent.onWorldUpdate(handler.node, async (value, notice) => {
      heard.push(notice);
      if (handler.writes)
        await agent.world.write(handler.writes, await total(agent, handler, [value]));
    });
  }
  for (const handler of produces) {
    agent.produces(handler.node, (inputs) => {
      const given = Object.entries(inputs).filter(([node]) => !handler.reads?.includes(node));
      return total(
        agent,
        handler,
        given.map(([, value]) => value),
      );
    });
  }
  return agent.connect();
}

for (const scenario of file.scenarios) {
  test(scenario.name, async (context) => {
    const make = team(context);
    const clients = new Map<string, { agent: WorldAgent; heard: unknown[] }>();

    function act(step: Step): unknown {
      const { agent: name = "onlooker", node } = step;
      const { agent, heard } = clients.get(name) ?? { agent: make(name), heard: [] };
      clients.set(name, { agent, heard });
      const { world } = agent;
      const actions: Record<string, () => unknown> = {
        write: () => world.write(node, step.value, { confidence: step.confidence }),
        retract: () => world.retract(node, step.reason),
        transact: () => world.transact(step.writes),
        read: () => world.read(node),
        fact: () => world.fact(node),
        waiting: async () => (await world.snapshot()).waiting,
        heard: () => heard,
        settle: async () => void (await world.settled()),
        claim: () => world.claim(node, () => run(step.steps)),
        start: () => start(agent, heard, step),
      };
      return (actions[step.do] ?? assert.fail(`no such step: ${step.do}`))();
    }

    async function run(steps: Step[]): Promise<void> {
      for (const step of steps) {
        const check = async () =>
          assert.deepEqual(trimmed(await act(step), step.expect), step.expect);
        if (step.error) await assert.rejects(check, { code: step.error });
        else if (["heard", "fact", "waiting"].includes(step.do)) await eventually(check);
        else await check();
      }
    }

    await run(scenario.steps);
  });
}
