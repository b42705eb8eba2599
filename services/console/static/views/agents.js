// Who holds a key, what they did with it, and how to connect one more.

import { ask, post } from "../lib/api.js";
import { fill, h, sync } from "../lib/dom.js";
import { ago, count, lines, names, now, size, span } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { on, store, watch } from "../lib/store.js";
import {
  button,
  check,
  confirm,
  copyable,
  emptyCard,
  errorArea,
  field,
  form,
  heading,
  input,
  notice,
  panel,
  select,
  table,
  tag,
  textarea,
} from "../lib/widgets.js";

export const title = "Agents";

const GRANTS = {
  read: "Read files",
  write: "Change files",
  shell: "Run commands",
  tools: "Declared commands",
  servers: "MCP servers",
  skills: "Read skills",
  board: "Task board",
  chat: "Ask your agents",
  web: "Search and fetch",
  audit: "Feed and metrics",
  keys: "Make narrower keys",
};
const ACTIVE_SEC = 120;

function keyFields(label, grants) {
  const grant = ([value, hint]) => check(value, { name: "grants", value, checked: grants.includes(value) }, hint);
  const limits = h(
    ".stack",
    h(
      ".columns",
      field("Days it lasts", input({ name: "ttl_days", type: "number", step: "any", placeholder: "90" })),
      field("Only these machines", input({ name: "machines", placeholder: "all" })),
      field("Only these tools", input({ name: "tools", placeholder: "all" })),
    ),
    field("Only these folders", textarea({ name: "roots", rows: 2 }), "Full paths within the roots, one on each line."),
    check("The machine that logs in with it may offer its shell", { name: "offers", value: "shell" }),
    check("The machine that logs in with it may offer its files", { name: "offers", value: "files" }),
  );
  return [
    field("Label", input({ name: "label", value: label, required: true, autofocus: !label })),
    h("fieldset", h("legend.label", "What it may do"), h(".grants", Object.entries(GRANTS).map(grant))),
    h("details", h("summary", "Limits, and joining a machine"), limits),
  ];
}

function keyRequest(values) {
  if (!values.has("grants")) throw new Error("Choose at least one thing that it may do.");
  return {
    label: values.get("label"),
    grants: values.getAll("grants"),
    offers: values.getAll("offers"),
    machines: names(values.get("machines").toLowerCase()),
    tools: names(values.get("tools")),
    roots: lines(values.get("roots")),
    ttl_days: values.get("ttl_days") ? Number(values.get("ttl_days")) : null,
  };
}

function drawSteps(intro, steps, notes, close) {
  const drawStep = ({ text, paste }) => h("li", h("p", text), paste && copyable(paste));
  return [
    h("p", `${intro} The key is shown only now.`.trim()),
    h("ol.steps", steps.map(drawStep)),
    notes.map((note) => notice(note)),
    h(".actions.end", button("Done", close, "primary", { autofocus: true })),
  ];
}

function connect() {
  const { show, close, buttons } = panel("dialog", "Connect an agent");
  const { clients } = store.state;
  const fields = h(".stack");
  const choose = () => fill(fields, keyFields(client.value, clients.find((each) => each.name === client.value).grants));
  const titles = clients.map((each) => [each.name, each.title]);
  const client = select({ name: "client", autofocus: true, onchange: choose }, titles);
  const invite = async (values) => {
    const key = keyRequest(values);
    const guide = await post("connect", { client: client.value, key, remote: values.has("remote") });
    show(drawSteps(guide.allows, guide.steps, guide.notes, close));
  };
  choose();
  const remote = check("It runs on another machine", { name: "remote" });
  show(form(invite, field("Client", client), fields, remote, buttons("Show the steps")));
}

function createKey() {
  const { show, close, buttons } = panel("dialog", "Create a key");
  const create = async (values) => {
    const { secret, bundle, warnings = [] } = await ask("CreateKey", keyRequest(values));
    const steps = [{ text: "Send it as a bearer token:", paste: secret }];
    if (bundle) steps.push({ text: "Or, to use it from another machine, run there:", paste: `hawser login ${bundle}` });
    show(drawSteps("", steps, warnings, close));
  };
  show(form(create, keyFields("", ["chat"]), buttons("Create key")));
}

function revoke(key) {
  const text = "Its running calls stop at once, and every key made from it ends too. This can't be undone.";
  const action = () => ask("RevokeKey", { id: key.id }).then(() => `Revoked ${key.label}.`);
  confirm(`Revoke ${key.label}?`, text, "Revoke", action);
}

function drawKey({ key, use, seen, active, ended }) {
  const limits = [...(key.machines ?? []), ...(key.roots ?? []), ...(key.tools ?? [])];
  const grants = key.grants.map((grant) => tag(grant));
  const offers = key.offers?.map((offer) => tag(`offers ${offer}`, "busy"));
  return h(
    `tr.${ended ? "ended" : ""}`,
    h("td.lead", h("b", key.label), h("code.hint", key.id, key.parent && ` of ${key.parent}`)),
    h("td.wide", h(".tags", grants, offers), limits.length > 0 && h("span.hint", `only ${limits.join(", ")}`)),
    h("td", { "data-name": "Client" }, use.client || h("span.soft", "–"), h("span.hint", use.address)),
    h("td.tight", { "data-name": "Last seen" }, h(`span.status.${active ? "good" : "plain"}`, seen)),
    h("td.tight", { "data-name": "Calls" }, count(use.uses ?? 0), h("span.hint", size(use.bytes ?? 0))),
    h("td.tight.soft", { "data-name": "Ends" }, ended ? "ended" : `in ${span(key.expires - now())}`),
    h("td.end", !ended && button("Revoke", () => revoke(key), "small.danger", { "aria-label": `Revoke ${key.label}` })),
  );
}

export function mount(signal) {
  const body = h("tbody");
  const [problem, report] = errorArea();
  const all = check("Show ended keys", { onchange: () => reload() });
  const listing = table(["Agent", "May use", "Client", "Last seen", "Calls", "Ends"], body);
  const none = emptyCard("agents", "No agent has a key yet", "Connect one: you get a line to paste into it.");
  let found = {};

  function draw() {
    const rows = (found.keys ?? []).map((key) => {
      const use = found.use?.[key.id] ?? {};
      const ended = Boolean(key.revoked) || key.expires < now();
      const seen = use.last ? ago(use.last) : "never";
      return { id: key.id, key, use, ended, seen, active: !ended && now() - use.last < ACTIVE_SEC };
    });
    sync(body, rows, drawKey);
    return rows.length;
  }

  const load = async () => {
    found = await ask("ListKeys", { include_revoked: all.control.checked });
    none.hidden = draw() > 0;
    listing.hidden = !none.hidden;
  };
  listing.hidden = none.hidden = true;
  const reload = watch(["keys"], load, signal, report);
  on("tick", draw, signal);
  const actions = [button("Create key", createKey), button([icon("plus"), "Connect an agent"], connect, "primary")];
  const about = "Each agent has a key of its own, which you can take back at once.";
  return [heading("Agents and keys", about, actions), problem, listing, none, all];
}
