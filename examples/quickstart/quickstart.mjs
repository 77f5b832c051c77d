// One agent sets a topic; another redoes the headline whenever the topic changes.

import { WorldAgent } from "mwa";

const nodes = { topic: { impact: "high", affects: ["headline"] }, headline: { impact: "low" } };
const harnessMap = { domain: "quickstart", nodes };
const editor = new WorldAgent({ name: "editor", harnessMap });
const writer = new WorldAgent({ name: "writer", harnessMap });

writer.produces("headline", ({ topic }) => `Five things to know about ${topic}`);

await writer.connect();
for (const topic of ["tides", "volcanoes"]) {
  await editor.world.write("topic", topic);
  await editor.world.settled();
  console.log(await editor.world.read("headline"));
}
await writer.stop();
