// One call or event in full: arguments, result, diff with Undo, and a running command's output with Stop.

import { ask, post } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { capital, clock, machineOf, moment, took } from "../lib/format.js";
import { Row } from "../lib/rows.js";
import { on, watch } from "../lib/store.js";
import { button, code, diff, facts, notice, panel, section, status } from "../lib/widgets.js";
import { Comparison, fileList } from "./files.js";
import { undo, undoButton } from "./undo.js";

const LEADING = ["command", "pattern", "path", "src", "dst", "query", "url", "instruction", "text", "name", "id"];

const ignore = () => {};

function asText(value) {
  if (Array.isArray(value)) return value.map(asText).join(", ");
  return typeof value === "string" ? value : JSON.stringify(value);
}

export const nameOf = ({ first, isCall }) => (isCall && first.tool) || capital(first.kind.replaceAll("_", " "));

/** Says what a row is about, in one line. */
export function gist({ first, isCall }) {
  const args = first.args ?? {};
  let words = LEADING.flatMap((name) => (args[name] ? asText(args[name]) : [])).slice(0, 2);
  if (!isCall) words = [first.tool, first.detail ?? first.data?.os];
  else if (!words.length) words = Object.entries(args).map(([name, value]) => `${name}: ${asText(value)}`);
  return words.filter(Boolean).join("  ").slice(0, 240).replaceAll("\n", " ↵ ");
}

export function stopButton(row, style = "") {
  return button("Stop", () => post("stop", { call: row.id }).then(() => "Asked it to stop."), `danger.${style}`);
}

function values(object) {
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  const rows = Object.entries(object).map(([name, value]) => [h("dt", name), h("dd", code(shown(value)))]);
  return h("dl.values", rows);
}

/** The record has only the names of a command's files. Their diff is on the machine, for as long as it is kept. */
async function drawChanged(row) {
  const comparison = new Comparison(row.first.target, { call: row.id });
  const names = code(row.result.data.paths.join("\n"));
  try {
    await comparison.loadMore();
    return section("Changed files", !comparison.total && names, fileList(comparison));
  } catch (error) {
    return section("Changed files", names, notice(error.message));
  }
}

function drawCall(row, files) {
  const { first, result } = row;
  const { client, address, ...about } = first.data ?? {};
  const { diff: change, undo: canUndo, changed, ...data } = result?.data ?? about;
  if (changed) delete data.paths;
  const said = (result ?? first).detail;
  const steps = row.records.filter((record) => record !== first && record !== result);
  const stepFact = (step) => [clock(step.time), `${capital(step.kind)} ${step.outcome ?? ""}. ${step.detail ?? ""}`];
  return [
    h(
      ".actions.spread",
      row.outcome && status(row.outcome),
      row.isOpen && stopButton(row),
      canUndo && undoButton("Undo", () => undo(first.target, { call: row.id })),
    ),
    facts([
      ["Time", moment(row.time)],
      ["Agent", first.label && [first.label, " ", h("code.hint", first.key)]],
      ["Client", [client, address].filter(Boolean).join(" from ")],
      ["Machine", machineOf(first.target)],
      ["Took", result && took(result.duration_ms ?? 0)],
      ["Call", first.call && h("code", first.call)],
      ...Object.entries(data).map(([name, value]) => [capital(name.replaceAll("_", " ")), asText(value)]),
    ]),
    change && section("Change", diff(change)),
    changed && files,
    Object.keys(first.args ?? {}).length > 0 && section("Arguments", values(first.args)),
    steps.length > 0 && section("Steps", facts(steps.map(stepFact))),
    said && section(result ? "Result" : "Details", code(said)),
  ];
}

export function openCall(listed) {
  const row = new Row(listed.id);
  const details = h("div.stack");
  const output = h("div");
  const files = h("div");
  const { show, signal } = panel("drawer", nameOf(listed));
  const { key, target } = listed.first;
  let outputEnded = !machineOf(target) || !listed.isCall;
  let loadingFiles;

  function take(records) {
    for (const record of records) row.add(record);
    redraw(details, row.version, () => drawCall(row, files));
    if (row.result?.data?.changed) loadingFiles ??= drawChanged(row).then((drawn) => fill(files, drawn));
  }

  async function readOutput() {
    if (outputEnded) return;
    outputEnded = !row.isOpen;
    const { text } = await post("output", { call: row.id, key, target }).catch(() => ({}));
    if (!text || output.querySelector("pre")?.textContent === text) return;
    const pane = h("pre.code.output", { tabindex: "0", role: "log", "aria-label": "Output" }, text);
    fill(output, section("Output", pane));
    pane.scrollTop = pane.scrollHeight;
  }

  show(details, output);
  take(listed.records);
  on("rows", (rows) => take(rows.find((each) => each.id === row.id)?.records ?? []), signal);
  watch(["tick"], readOutput, signal);
  if (listed.first.call && (!listed.first.entry || listed.first.kind !== "call")) {
    ask("SearchAudit", { call: row.id }).then(({ records = [] }) => take(records), ignore);
  }
}
