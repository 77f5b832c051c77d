// The TypeScript half of the team: one agent checks types, and one gives the verdict.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { WorldAgent } from "mwa";

const cwd = process.argv[2] ?? "project";
const typechecker = new WorldAgent({ name: "typechecker", harnessMap: "map.json" });
const judge = new WorldAgent({ name: "judge", harnessMap: "map.json" });

typechecker.produces("types", async (inputs) => {
  const files = Object.keys(inputs).map((node) => `./${node.slice("typescript[".length, -1)}`);
  if (!files.length) return [];
  console.log("tsc");
  const options = ["--ignoreConfig", "--noEmit", "--strict", "--pretty", "false"];
  const { stdout } = await promisify(execFile)("tsc", [...options, ...files], { cwd }).catch(
    (error) => {
      // With no findings to show, tsc itself has failed, which the world then shows.
      if (!error.stdout) throw error;
      return { stdout: String(error.stdout) };
    },
  );
  return stdout.split("\n").filter(Boolean);
});

judge.produces<Record<string, string[]>>("verdict", (findings) => {
  const problems = Object.values(findings).flat();
  return { ready: problems.length === 0, problems };
});

await Promise.all([typechecker.start(), judge.start()]);
