// A form for each tool, made from its schema. A call from here is an agent's call, under the same rules.

import { ask, post } from "../lib/api.js";
import { fill, h, sync } from "../lib/dom.js";
import { lines, took } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { watch } from "../lib/store.js";
import {
  code,
  empty,
  errorArea,
  field,
  form,
  heading,
  input,
  section,
  select,
  status,
  submit,
  tag,
  textarea,
} from "../lib/widgets.js";

export const title = "Tools";

const LONG = ["content", "command", "old", "new", "instruction", "context", "text", "result"];

const GROUPS = {
  read: "Read files",
  write: "Change files",
  shell: "Shell",
  "": "Status and jobs",
  board: "Board",
  tools: "Declared commands",
  skills: "Skills",
  web: "Web",
  servers: "MCP servers",
};

const groupOf = (tool) => (tool.server ? `Server ${tool.server}` : (GROUPS[tool.grant] ?? tool.grant));
const rank = (tool) => (!tool.server && Object.keys(GROUPS).indexOf(tool.grant) + 1) || 100;

function parseJson(name, text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${name} must be JSON: ${error.message}`);
  }
}

/** Returns a control for one argument, and the function that makes a value of its text. */
function controlFor(name, schema, required) {
  const shape = { ...schema.anyOf?.find((each) => each.type !== "null"), ...schema };
  const type = [shape.type].flat().find((each) => each !== "null");
  const placeholder = JSON.stringify(shape.default ?? "").replace(/^"|"$/g, "");
  const choices = shape.enum ?? (type === "boolean" && [true, false]);
  const attributes = { name, placeholder, required: required && type !== "string" };
  if (choices) {
    const options = choices.map((each) => [JSON.stringify(each), String(each)]);
    return [select(attributes, [["", required ? "" : `default ${placeholder}`], ...options]), JSON.parse];
  }
  if (type === "integer" || type === "number")
    return [input({ ...attributes, type: "number", step: type === "number" && "any" }), Number];
  if (type === "string") return [(LONG.includes(name) ? textarea : input)(attributes), String];
  if (shape.items?.type === "string")
    return [textarea({ ...attributes, rows: 2, placeholder: "one on each line" }), lines];
  return [textarea({ ...attributes, placeholder: "JSON" }), (text) => parseJson(name, text)];
}

function drawResult({ text, outcome, images = [] }, ms) {
  const picture = ({ media_type, data }) =>
    /^image\//.test(media_type) && h("img", { src: `data:${media_type};base64,${data}`, alt: "The tool's image" });
  const summary = h(".actions", status(outcome), h("span.hint", took(ms)));
  return section("Result", summary, text && code(text), images.map(picture));
}

function drawTool(tool) {
  const { properties = {}, required = [] } = tool.schema;
  const result = h("div", { "aria-live": "polite" });
  const args = Object.entries(properties).map(([name, schema]) => {
    const [control, parse] = controlFor(name, schema, required.includes(name));
    const label = [h("code", name), !required.includes(name) && h("span.hint", " optional")];
    return { name, control, parse, element: field(label, control, schema.description) };
  });
  const run = async () => {
    const given = args.filter(({ name, control }) => control.value !== "" || required.includes(name));
    const values = Object.fromEntries(given.map(({ name, control, parse }) => [name, parse(control.value)]));
    const request = { tool: tool.name, args: values };
    const began = performance.now();
    fill(result, h("p.hint", "Running. If it must ask first, it waits under Approvals."));
    const reply = await post("run", request).catch((error) => ({ text: error.message, outcome: "failed" }));
    fill(result, drawResult(reply, performance.now() - began));
  };
  const fields = args.map((each) => each.element);
  return [
    h(
      "header.actions",
      h("h2", tool.name),
      tool.read_only && tag("read-only", "good"),
      tool.destructive && tag("changes things", "warn"),
      tool.grant && tag(`grant: ${tool.grant}`),
    ),
    h("p.prose.soft", tool.description),
    form(run, h(".arguments", fields), h(".actions", submit([icon("play"), "Run"]))),
    result,
  ];
}

export function mount(signal) {
  const list = h(".tool-list");
  const detail = h(".card.padded.stack.tool");
  const [problem, report] = errorArea();
  const search = input({ type: "search", placeholder: "Find a tool", "aria-label": "Find a tool", oninput: draw });
  let tools = [];
  let chosen = "";

  function choose(tool) {
    chosen = tool.name;
    fill(detail, drawTool(tool));
    draw();
  }

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const found = tools.filter((tool) => `${tool.name} ${tool.description}`.toLowerCase().includes(wanted));
    const entry = (tool) =>
      h("button", { type: "button", "aria-current": tool.current && "true", onclick: () => choose(tool) }, tool.name);
    const items = [...Map.groupBy(found, groupOf)].flatMap(([group, members]) => [
      { id: ` ${group}`, group },
      ...members.map((tool) => ({ ...tool, id: tool.name, current: tool.name === chosen })),
    ]);
    sync(list, items, (item) => (item.group ? h("h2", item.group) : entry(item)));
  }

  const load = async () => {
    tools = ((await ask("ListTools")).tools ?? []).sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name));
    draw();
  };
  fill(detail, empty("tools", "Pick a tool", "Fill in its form and run it, to see just what an agent would get."));
  watch(["state"], load, signal, report);
  return [
    heading("Tools", "Call any tool as an agent would: the same grants, rules and record."),
    problem,
    h(".split", h(".card.picker", h(".search", icon("search"), search), list), detail),
  ];
}
