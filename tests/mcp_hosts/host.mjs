// An MCP host without a model: `node host.mjs 1|2 TARGET` connects with that major version of the
// official SDK, to a URL or to the `mwa` binary. Each line of input is a tool call or a hook to run,
// and is answered by one line.
import { spawnSync } from "node:child_process";
import { createInterface } from "node:readline";

const [major, target] = process.argv.slice(2);
const modules = {
  1: ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"],
  2: ["client", "client/stdio"],
}[major].map((name) => import(`@modelcontextprotocol/${name}`));
const sdk = Object.assign({}, ...(await Promise.all(modules)));

const { env } = process;
const transport = URL.canParse(target)
  ? new sdk.StreamableHTTPClientTransport(new URL(target), {
      requestInit: { headers: { Authorization: `Bearer ${env.MWA_TOKEN}` } },
    })
  : new sdk.StdioClientTransport({ command: target, args: ["mcp"], env });
const options = major === "2" ? { versionNegotiation: { mode: "auto" } } : {};
const client = new sdk.Client({ name: "Test Host", version: "1" }, options);
await client.connect(transport);
const { tools } = await client.listTools();
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), pid: transport.pid }));

for await (const line of createInterface({ input: process.stdin })) {
  const { hook, event, ...call } = JSON.parse(line);
  if (hook) {
    const { status, stdout, stderr } = spawnSync(hook, {
      shell: true,
      input: JSON.stringify(event),
      encoding: "utf8",
    });
    console.log(JSON.stringify({ status, stdout, stderr }));
  } else {
    console.log((await client.callTool(call)).content[0].text);
  }
}
await transport.terminateSession?.();
await client.close();
