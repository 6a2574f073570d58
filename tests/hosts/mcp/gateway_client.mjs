// The official TypeScript client: makes each call through a gateway, and prints what it got.
import { createRequire } from "node:module";

const { peers, command, mode, calls } = JSON.parse(process.argv[2]);
const require = createRequire(peers);
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
await client.connect(
  new StdioClientTransport({ command: command[0], args: command.slice(1), env: process.env }),
);
const { tools } = await client.listTools();
const { resources } = await client.listResources();
const { contents } = await client.readResource({ uri: resources.at(-1).uri });
const { messages } = await client.getPrompt({ name: "everything__simple-prompt" });
const results = [];
for (const [name, args] of calls) results.push(await client.callTool({ name, arguments: args }));
const version = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ version, tools, contents, messages, results }));
await client.close();
