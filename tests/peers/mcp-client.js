// The official MCP client, driven by lines of JSON: {id, method, params} in, {id, result | error} out.
// The one argument is JSON: {command, args} or {url}, the `revision` to speak, and whether it `elicits` by URL.

import { createInterface } from "node:readline";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { command, args, url, revision, elicits } = JSON.parse(process.argv[2]);
const say = (message) => console.log(JSON.stringify(message));

const client = new Client(
  { name: "test", version: "1" },
  {
    capabilities: elicits ? { elicitation: { url: {} } } : {},
    versionNegotiation: { mode: revision === "2026-07-28" ? "auto" : "legacy" },
    listChanged: { tools: { onChanged: () => say({ method: "notifications/tools/list_changed" }) } },
  },
);
if (elicits) {
  client.setRequestHandler("elicitation/create", ({ params }) => {
    say({ method: "elicitation/create", params });
    return { action: elicits };
  });
}
await client.connect(
  url ? new StreamableHTTPClientTransport(new URL(process.env.AGNAP_SESSION + url)) : new StdioClientTransport({ command, args }),
);

const calls = new Map();
const methods = {
  initialize: async () => ({ protocolVersion: client.getNegotiatedProtocolVersion() }),
  "tools/list": () => client.listTools(),
  "tools/call": (params, id) => {
    calls.set(id, new AbortController());
    return client.callTool(params, { onprogress() {}, signal: calls.get(id).signal });
  },
  "notifications/cancelled": ({ requestId }) => calls.get(requestId).abort(),
};
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  methods[method]?.(params, id)?.then(
    (result) => say({ id, result }),
    ({ code, message }) => say({ id, error: { code, message } }),
  );
}
await client.close();
