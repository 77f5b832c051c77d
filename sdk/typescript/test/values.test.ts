/** A value comes back exactly as it was written, or is refused. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { InvalidRequest } from "../src/index.js";
import { admin, settledValues, team } from "./team.js";

class Point {
  x = 1;
}

test("what would come back changed is refused, wherever it is", async (context) => {
  const { world } = team(context)("a");
  const cycle: unknown[] = [];
  cycle.push(cycle);
  const unfit = [
    ...[Number.NaN, 1 / 0, undefined, 5n, 2n ** 64n, "\ud83d", Symbol("s"), () => 1, cycle],
    ...[new Map(), new Set(), new Date(0), /x/, new Error("e"), new URL("http://localhost")],
    ...[new Point(), Object.create({ inherited: 1 }), new (class extends Array {})(), Object(1)],
    ...[Buffer.from("b"), new Uint8Array(1), Promise.resolve(1), new Array(2), "ab".match(/a/)],
    ...[{ [Symbol("key")]: 1 }, { toJSON: () => 1 }, { "\ud83d": 1 }],
  ];
  for (const value of unfit) {
    for (const holder of [value, [value], { field: value }]) {
      await assert.rejects(world.write("note", holder), InvalidRequest);
    }
    await assert.rejects(world.transact({ note: value }), InvalidRequest);
  }
  await assert.rejects(world.write("note", { a: [new Date()] }), /value\["a"\]\[0\].*toISOString/);
  await assert.rejects(world.write("note", 1, { confidence: Number.NaN }), /confidence.*NaN/);
  assert.deepEqual(await world.history("note"), []);
});

test("all else comes back from reads, history and redos", async (context) => {
  const agent = team(context);
  const [{ world }, copier] = [agent("a"), agent("copier")];
  const value = {
    numbers: [-0, 0.1 + 0.2, 5e-324, 1e21, 2 ** 53, -(2 ** 63), Number.MAX_VALUE, 2 ** 53 - 1],
    integers: [2n ** 53n, 2n ** 53n + 1n, 2n ** 64n - 1n, -(2n ** 63n)],
    text: ["e\u0301\0😀\u2028", "12345678901234567890", '\\"12345678901234567890'],
    keys: JSON.parse('{"__proto__": {"a": 1}, "constructor": 2, "toJSON": 3, "404": 4, "": null}'),
  };
  let given: unknown;
  await copier.produces("left", ({ source }) => (given = source)).connect();
  await world.write("source", value);
  const [{ left }, [episode]] = [await settledValues(world), await world.history("source")];
  for (const back of [await world.read("source"), episode?.value, given, left]) {
    assert.deepEqual(back, value);
  }

  await world.write("note", runInNewContext("({ from: ['a sandbox'] })"), {
    validFrom: new Date(0),
  });
  assert.deepEqual(await world.read("note"), { from: ["a sandbox"] });
  for (let i = 0; i < 5; i++) {
    await world.update<Record<number, number>>("extra", (old) => ({ 404: (old?.[404] ?? 0) + 1 }));
  }
  assert.deepEqual(await world.read("extra"), { 404: 5 });
});

test("an integer that another client wrote keeps its digits through an update", async (context) => {
  const { world } = team(context)("a");
  await world.snapshot();
  const send = (path: string, body?: string) =>
    fetch(`${admin.url}/v1/worlds/${world.name}/${path}`, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${admin.token}` },
      body,
    });
  await send("writes", '{"agent": "b", "node": "note", "value": {"id": 9007199254740993}}');
  await world.update<object>("note", (old) => ({ ...old, seen: true }));
  assert.match(await (await send("facts/note")).text(), /"id":9007199254740993,"seen":true/);
});
