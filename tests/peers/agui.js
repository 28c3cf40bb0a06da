// One real HttpAgent, driven a line at a time: each line in is the parameters of a run, and each line out is what the
// client made of it. usage: node agui.js URL TOKEN THREAD
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const [url, token, threadId] = process.argv.slice(2);
const warnings = [];
console.warn = console.error = (...parts) => warnings.push(parts.join(" "));

let stream = "";
const plainFetch = globalThis.fetch;
globalThis.fetch = async (...request) => {
  const response = await plainFetch(...request);
  stream = await response.clone().text();
  return response;
};

/** Builds each surface with the basic catalog under strict validation, and gives its components. */
async function render(events) {
  const surfaces = [];
  for (const { content } of events.filter((event) => event.activityType === "a2ui-surface")) {
    const { A2uiMessageSchema, MessageProcessor, STRICT_VALIDATION, basicCatalog } = await import("@a2ui/web_core/v0_9");
    const processor = new MessageProcessor([basicCatalog], undefined, { validationConfig: STRICT_VALIDATION });
    processor.processMessages(content.a2ui_operations.map((message) => A2uiMessageSchema.parse(message)));
    for (const surface of processor.model.surfacesMap.values()) {
      surfaces.push([...surface.componentsModel.entries].map(([id, { type, properties }]) => ({ id, type, properties })));
    }
  }
  return surfaces;
}

const agent = new HttpAgent({ url, threadId, headers: { authorization: `Bearer ${token}` } });
for await (const line of createInterface({ input: process.stdin })) {
  const events = [];
  const outcome = {};
  try {
    await agent.runAgent(JSON.parse(line), { onEvent: ({ event }) => void events.push(event) });
    outcome.surfaces = await render(events);
  } catch (error) {
    outcome.thrown = String(error);
  }
  const { pendingInterrupts: pending, state } = agent;
  console.log(JSON.stringify({ ...outcome, events, pending, state, stream, warnings: warnings.splice(0) }));
}
