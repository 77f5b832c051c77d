// A plug-in arbiter: of rival numbers the lowest wins, and all else goes to a person.

import { arbiter } from "mwa";

function judge({ rivals }) {
  if (!rivals.every(({ value }) => typeof value === "number")) return undefined;
  const [winner] = rivals.toSorted((one, other) => one.value - other.value);
  return { winner, confidence: 0.9, reason: "it is the lowest offer" };
}

const thrifty = arbiter(judge, { name: "thrifty" });
await thrifty.connect();
console.log("Judging conflicts until Ctrl-C");
await thrifty.start();
