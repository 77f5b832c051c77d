/** Reads, values, claims and set-up. */

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";
import {
  InvalidRequest,
  MapDiffers,
  NotSettled,
  SetupError,
  Unauthorized,
  WorldAgent,
  WorldInspector,
} from "../src/index.js";
import { admin, eventually, file, meeting, team } from "./team.js";

test("a flow does not borrow the newer read of one beside it", async (context) => {
  const agent = team(context);
  const [mine, theirs] = [agent("mine").world, agent("theirs").world];
  const [hasRead, hasLooked] = [meeting(2), meeting(2)];
  await theirs.write("counter", 1);

  async function slow() {
    await mine.read("counter");
    await hasRead();
    await hasLooked();
    return mine.write("counter", 2);
  }
  async function look() {
    await hasRead();
    await theirs.write("counter", 10);
    await mine.read("counter");
    await hasLooked();
  }

  assert.equal((await Promise.all([slow(), look()]))[0].status, "rejected");
});

test("update counts every increment", async (context) => {
  const agent = team(context);
  const [one, other] = [agent("a").world, agent("b").world];
  const increments = Array.from({ length: 20 }, (_, i) =>
    (i % 2 ? one : other).update<number>("note", (count) => (count ?? 0) + 1),
  );
  await Promise.all(increments);
  assert.equal(await one.read("note"), 20);
});

test("a step makes reads inputs, and the inspector shows them", async (context) => {
  const { world } = team(context)("a");
  await world.transact({ note: 1, "item[x]": 3 });
  await world.step(async () => {
    await world.read("note");
    assert.deepEqual(await world.readFamily("item"), { "item[x]": 3 });
    await world.write("copy", 1);
    await world.write("extra", 1, { inputs: ["note"] });
  });
  await world.write("item[y]", 4);
  await assert.rejects(world.settled({ timeoutMs: 0 }), (error) => {
    return error instanceof NotSettled && error.waiting.map(({ node }) => node).join() === "copy";
  });
  const inspector = new WorldInspector({ world: world.name });
  assert.equal((await inspector.getCurrentState())["item[y]"], 4);
  assert.deepEqual(
    (await inspector.getCausalChain("extra")).map(({ node }) => node),
    ["extra", "note"],
  );
  assert.deepEqual(await inspector.getConflictLog(), []);
});

test("what JSON cannot hold is refused", async (context) => {
  const { world } = team(context)("a");
  const unfit = [
    Number.NaN,
    { deep: [1 / 0] },
    undefined,
    [undefined],
    2n ** 64n,
    new Map(),
    new Date(""),
    Promise.resolve(1),
    () => 1,
  ];
  for (const value of unfit) await assert.rejects(world.write("note", value), InvalidRequest);
  assert.deepEqual(await world.history("note"), []);
  await world.write("note", { when: new Date(0), unset: undefined });
  assert.deepEqual(await world.read("note"), { when: "1970-01-01T00:00:00.000Z" });
});

test("a claim is renewed, and once lost it fences the write out", async (context) => {
  const { world } = team(context)("a");
  const headers = { authorization: `Bearer ${admin.token}` };
  const claims = (rest = "", method = "GET") =>
    fetch(`${admin.url}/v1/worlds/${world.name}/claims${rest}`, { method, headers });
  await world.claim(
    "note",
    async ({ claim, lost }) => {
      await eventually(async () => {
        const listed = JSON.parse(await (await claims()).text());
        assert(listed.claims[0].expires_at > claim.expires_at);
      });
      await claims(`/${claim.token}?agent=user`, "DELETE");
      await eventually(() => assert(lost.aborted));
      assert.equal((await world.write("note", "late")).status, "rejected");
    },
    { ttlMs: 2000 },
  );
});

test("set-up mistakes are typed errors", async (context) => {
  const agent = team(context);
  await agent("a", { mwaUrl: admin.url.replace("http://127.0.0.1", "ws://localhost") }).connect();
  const harnessMap = { ...file.map, nodes: { ...file.map.nodes, surplus: { impact: "low" } } };
  await assert.rejects(agent("a", { harnessMap }).connect(), (error) => {
    return error instanceof MapDiffers && error.message.includes("surplus");
  });
  await assert.rejects(agent("a", { harnessMap: "missing.json" }).connect(), SetupError);
  await assert.rejects(agent("a", { token: "wrong" }).connect(), Unauthorized);
});

test("a project is found from a folder below it", async (context) => {
  const [home, folder, name] = [process.cwd(), mkdtempSync(`${tmpdir()}/mwa-`), randomUUID()];
  context.after(() => {
    process.chdir(home);
    rmSync(folder, { recursive: true });
  });
  writeFileSync(`${folder}/mwa.toml`, `\ufeffworld = "${name}"\r\nmap = "harness.json"\r\n`);
  writeFileSync(`${folder}/harness.json`, `\ufeff${JSON.stringify(file.map)}`);
  mkdirSync(`${folder}/below`);
  process.chdir(`${folder}/below`);
  const { world } = new WorldAgent({ name: "a" });
  assert.deepEqual([(await world.write("note", 1)).status, world.name], ["applied", name]);
});
