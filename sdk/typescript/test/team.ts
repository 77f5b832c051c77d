/** Gives each test a world on the server in `MWA_DATA`. Run the tests through pytest. */

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type AgentOptions, WorldAgent } from "../src/index.js";
import { parse } from "../src/values.js";

export const DEADLINE_MS = 60_000;
export const file = parse<ReturnType<typeof JSON.parse>>(readFileSync("../scenarios.json", "utf8"));
export const admin = JSON.parse(readFileSync(`${process.env.MWA_DATA}/admin.json`, "utf8"));

/** A function that makes agents in a new world. They stop with the test. */
export function team(context: TestContext) {
  const world = `ts-${randomUUID()}`;
  context.mock.method(console, "error", () => {});
  return (name: string, options: Partial<AgentOptions> = {}) => {
    const agent = new WorldAgent({ name, world, harnessMap: file.map, ...options });
    context.after(() => agent.stop({ graceMs: 0 }));
    return agent;
  };
}

/** Repeats assertions until they hold. */
export async function eventually(check: () => unknown): Promise<void> {
  const deadline = performance.now() + DEADLINE_MS;
  for (;;) {
    try {
      await check();
      return;
    } catch (error) {
      if (!(error instanceof assert.AssertionError) || performance.now() > deadline) throw error;
    }
    await sleep(20);
  }
}

/** A function whose promise resolves once it has been called `parties` times. */
export function meeting(parties: number): () => Promise<void> {
  let arrived = 0;
  return () => {
    arrived += 1;
    return eventually(() => assert(arrived >= parties));
  };
}
