// Times cc-safety-net's `checkCommand`, which judges a command and does not run it.
// Each line of input is a list of commands. The answer has the seconds and the verdict of each.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [api, cwd] = process.argv.slice(2);
const { checkCommand } = await import(pathToFileURL(api));

function timed(command) {
  const start = performance.now();
  const { kind } = checkCommand({ command, cwd });
  return [(performance.now() - start) / 1000, kind];
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(JSON.parse(line).map(timed)));
}
