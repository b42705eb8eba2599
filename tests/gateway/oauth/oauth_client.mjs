// The TypeScript SDK's client. It prints a line at each stage, and reads one where the test must act first.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [tools, url, redirectUrl] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport, UnauthorizedError } = createRequire(`${tools}/`)("@modelcontextprotocol/client");
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [redirectUrl] },
  redirectToAuthorization: (address) => void (kept.page = address.href),
};
for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  authProvider[name] = () => kept[name];
  authProvider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => void (kept[name] = value);
}
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });

const first = transport();
await new Client({ name: "ts", version: "1" }).connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
console.log(kept.page);
await first.finishAuth(new URL((await lines.next()).value).searchParams);

const client = new Client({ name: "ts", version: "1" });
await client.connect(transport());
const read = async () => (await client.callTool({ name: "read_file", arguments: { path: "note.txt" } })).content[0].text;
console.log(await read());
kept.tokens.access_token += "0"; // As if it had expired.
console.log(await read());
await lines.next();
console.log(await read().catch(String));
process.exit(0);
