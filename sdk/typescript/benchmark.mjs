// What the SDK adds to a write: its median against a raw HTTP request's, taken in turns.
// Run it with `mwa up` running. It exits with 1 if the SDK adds a millisecond or more.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { findServer } from "./dist/discovery.js";
import { WorldAgent } from "./dist/index.js";

const [ROUNDS, WARM_UP] = [1000, 100];
const { url, token } = findServer({}, "connection.json");
const harnessMap = { nodes: { raw: { impact: "low" }, sdk: { impact: "low" } } };
const { world } = new WorldAgent({ name: "bench", harnessMap, world: "sdk-benchmark-node" });
const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };

const ways = {
  async raw(value) {
    const outgoing = request(`${url}/v1/worlds/${world.name}/writes`, { method: "POST", headers });
    outgoing.end(JSON.stringify({ agent: "bench", node: "raw", value, id: randomUUID() }));
    return json((await once(outgoing, "response"))[0]);
  },
  sdk: (value) => world.write("sdk", value),
};

await world.snapshot();
const timesMs = { raw: [], sdk: [] };
for (let number = 0; number < WARM_UP + ROUNDS; number++) {
  for (const [way, write] of Object.entries(ways)) {
    const began = performance.now();
    const { status } = await write(String(number).padStart(200, "0"));
    timesMs[way].push(performance.now() - began);
    assert.equal(status, "applied");
  }
}
const median = (times) => times.slice(WARM_UP).sort((one, other) => one - other)[ROUNDS / 2];
const [raw, sdk] = [median(timesMs.raw), median(timesMs.sdk)];
console.log(
  `raw ${raw.toFixed(3)} ms, SDK ${sdk.toFixed(3)} ms, added ${(sdk - raw).toFixed(3)} ms`,
);
process.exitCode = sdk - raw < 1 ? 0 : 1;
