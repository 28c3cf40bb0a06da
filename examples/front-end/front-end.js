// An owner's front end over AG-UI, with no dependencies. Serve this folder from any origin:
//
//   python3 -m http.server --bind 127.0.0.1 --directory examples/front-end
//
// The token stays in this page's memory. Agents write much of what is shown, so it is only ever set as text.
/* global document */

const PHALA = "https://ravikiran438.github.io/phala-protocol/v1";
const NERVE = "https://ravikiran438.github.io/pratyahara-nerve/v1";

/** @typedef {Record<string, any>} Json */
/** @typedef {{state: Json, records: Json[], interrupts: Json[]}} Run */

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {() => Promise<void>} work */
async function attempt(work) {
  byId("error").textContent = "";
  try {
    await work();
  } catch (error) {
    byId("error").textContent = error instanceof Error ? error.message : String(error);
  }
}

/**
 * @param {string} label
 * @param {() => Promise<void>} work
 * @param {string} [className]
 */
const button = (label, work, className = "") => element("button", { className, onclick: () => attempt(work) }, label);

/**
 * @param {string} threadId a grant's id; any other lists the grants
 * @param {Json[]} [resume]
 * @returns {Promise<Run>}
 */
async function run(threadId, resume) {
  const response = await fetch(byId("endpoint").value, {
    method: "POST",
    headers: { "content-type": "application/json", authorization: `Bearer ${byId("token").value.trim()}` },
    body: JSON.stringify({ threadId, runId: crypto.randomUUID(), messages: [], resume }),
  });
  if (!response.ok) throw new Error((await response.json()).error.description);
  const frames = (await response.text()).split("\n\n").filter(Boolean);
  const events = frames.map((frame) => JSON.parse(frame.slice("data: ".length)));
  const last = events.at(-1);
  if (last.type !== "RUN_FINISHED") throw new Error(last.message ?? "The run was cut off.");
  return {
    state: events.find((event) => event.type === "STATE_SNAPSHOT").snapshot,
    records: events.filter((event) => event.type === "CUSTOM").map((event) => event.value),
    interrupts: last.outcome.interrupts ?? [],
  };
}

/**
 * The controls of each kind of interrupt, by the record that its answer becomes.
 * @type {Record<string, (interrupt: Json, state: Json, answer: (payload: Json) => Promise<void>) => Node[]>}
 */
const controls = {
  ConsentRecord(interrupt, state, answer) {
    const { policy_hash } = interrupt.metadata.governance;
    /** @type {Set<string>} */
    const disputed = new Set();
    const choices = state.agnap.actions.map((/** @type {Json} */ { claim_id, title, terms }) => {
      const box = element("input", { type: "checkbox", checked: true });
      box.onchange = () => (box.checked ? disputed.delete(claim_id) : disputed.add(claim_id));
      const details = terms.map((/** @type {string} */ term) => element("small", {}, term));
      return element("label", {}, box, " ", element("strong", {}, title), ...details);
    });
    const approval = () =>
      disputed.size ? { decision: "conditional", disputed_claim_ids: [...disputed] } : { decision: "accepted" };
    return [
      ...choices,
      ...[state.agnap.delegation, ...state.agnap.cautions].map((note) => element("p", { className: "quiet" }, note)),
      button("Approve", () => answer({ ...approval(), policy_hash }), "primary"),
      button("Deny", () => answer({ decision: "rejected", policy_hash })),
    ];
  },
  ActiveChallenge(_interrupt, _state, answer) {
    const field = element("input", { name: "response", autocomplete: "off" });
    const confirm = button("Confirm", () => answer({ response_text: field.value }), "primary");
    return [element("label", {}, "Your answer", field), confirm];
  },
  CustodyAck: (_interrupt, _state, answer) => [
    button("It took effect", () => answer({ status: "applied" })),
    button("It did not", () => answer({ status: "declined" })),
  ],
  SatisfactionRecord: (_interrupt, state, answer) =>
    state[PHALA].scale.labels.map((/** @type {Json} */ { valence, label }) => button(label, () => answer({ valence }))),
  RuleSuspension: (_interrupt, _state, answer) => [
    button("Suspend it", () => answer({ suspend: true }), "primary"),
    button("Keep it", () => answer({ suspend: false })),
  ],
};

/**
 * @param {string} threadId
 * @param {Json[]} [resume]
 */
async function openThread(threadId, resume) {
  const { state, records, interrupts } = await run(threadId, resume);
  const card = element("section", { className: "card" }, element("h2", {}, state.agnap.headline));
  for (const interrupt of interrupts) {
    /** @param {Json} entry */
    const send = (entry) => openThread(threadId, [{ interruptId: interrupt.id, ...entry }]);
    const { type } = interrupt.metadata.governance;
    if (type !== "ConsentRecord") card.append(element("p", {}, interrupt.message));
    card.append(...(controls[type]?.(interrupt, state, (payload) => send({ status: "resolved", payload })) ?? []));
    card.append(button("Not now", () => send({ status: "cancelled" })));
  }
  for (const { type, decision, action } of records) {
    if (type === "ConsentRecord") card.append(element("p", {}, `Your decision is recorded: ${decision}.`));
    if (type === "AdherenceEvent") card.append(element("p", {}, `${action}: ${decision}`));
  }
  const { denials, replays, failed_proofs } = state[NERVE].posture;
  const posture = `Refused calls: ${denials} · Replays: ${replays} · Failed proofs: ${failed_proofs}`;
  card.append(element("p", { className: "quiet" }, posture));
  byId("thread").replaceChildren(card);
  await listGrants();
}

async function listGrants() {
  const { pending, recent } = (await run("inbox")).state.agnap;
  const grants = [...pending, ...recent.filter((/** @type {Json} */ grant) => grant.state !== "pending")];
  const rows = grants.map(({ id, name, state }) => button(`${name ?? "An unnamed agent"} · ${state}`, () => openThread(id)));
  const heading = element("h2", {}, rows.length ? "Grants" : "No grants yet");
  byId("grants").replaceChildren(element("section", { className: "card" }, heading, ...rows, button("Refresh", listGrants)));
  byId("connect").hidden = true;
}

byId("connect").onsubmit = (event) => {
  event.preventDefault();
  attempt(listGrants);
};
