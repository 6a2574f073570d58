// Configures the npm package oidc-provider, on loopback, from the JSON files in the working folder.

import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [packages, port] = process.argv.slice(2);
const entry = createRequire(`${packages}/`).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(entry));
const read = (name) => JSON.parse(readFileSync(name, "utf8"));

const server = createServer();
await new Promise((resolve) => server.listen(Number(port), "127.0.0.1", resolve));
const issuer = `http://localhost:${server.address().port}`;
const provider = new Provider(issuer, {
  ...read("configuration.json"),
  pkce: { required: () => true },
  findAccount: (_context, sub) => ({
    accountId: sub,
    claims: () => ({ sub, ...read("accounts.json")[sub] }),
  }),
});

provider.use(async (context, next) => {
  await next();
  // The provider's own pages would fetch a font from the internet.
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
  // A sound provider issues no bad token, so a test supplies one to take the real one's place.
  if (context.body?.id_token && existsSync("id_token.json")) context.body.id_token = read("id_token.json");
});
server.on("request", provider.callback());
process.stdout.write(`listening ${issuer}\n`);
