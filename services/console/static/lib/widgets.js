// The pieces that views are made of.

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_MS = 6000;
const DIFF_KINDS = { "+": "added", "-": "removed" };
const TONES = {
  good: ["ok", "approved", "allowed", "ready", "done", "online", "connected", "up", "resumed"],
  busy: ["running", "starting"],
  warn: ["waiting", "asked", "blocked", "paused", "unknown", "not_started", "not_found", "invalid", "expired"],
  bad: ["error", "refused", "denied", "failed", "failing", "head_lost"],
};

const toneOf = (word) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? (word.startsWith("exit ") ? "warn" : "plain");
export const status = (word) => h(`span.status.${toneOf(word)}`, word.replaceAll("_", " "));
export const tag = (text, tone = "plain") => h(`span.tag.${tone}`, text);
export const notice = (text, tone = "warn") => h(`p.notice.${tone}`, text);

export function toast(text, tone = "good") {
  const note = h(`.toast.${tone}`, { role: tone === "bad" ? "alert" : "status", onclick: () => note.remove() }, text);
  const host = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body;
  document.querySelector(".toast")?.remove();
  host.append(note);
  setTimeout(() => note.remove(), tone === "bad" ? 2 * TOAST_MS : TOAST_MS);
}

/** Runs an action once at a time, and shows its failure or the text that it returns. */
async function attempt(control, action, report = (text) => toast(text, "bad")) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  try {
    const said = await action();
    if (typeof said === "string") toast(said);
  } catch (error) {
    report(error.message);
  } finally {
    control.ariaBusy = "false";
  }
}

/** `style` is a list of classes, such as "primary" or "small.danger". */
export function button(label, action, style = "", attributes = {}) {
  const control = h(
    `button.button.${style}`,
    { type: "button", ...attributes, onclick: () => attempt(control, action) },
    label,
  );
  return control;
}

export const iconButton = (name, label, action) =>
  button(icon(name), action, "quiet.square", { "aria-label": label, title: label });
export const submit = (label, style = "primary") => h(`button.button.${style}`, { type: "submit" }, label);

/** Makes a form that shows a failure beside its last child, and keeps what was typed. */
export function form(action, ...children) {
  const problem = h("div", { role: "alert" });
  const onsubmit = (event) => {
    event.preventDefault();
    fill(problem);
    const report = (text) => fill(problem, notice(text, "bad")).scrollIntoView({ block: "center" });
    attempt(element, () => action(new FormData(element)), report);
  };
  const element = h("form.form", { onsubmit }, children.slice(0, -1), problem, children.at(-1));
  return element;
}

export const field = (label, control, hint = "") =>
  h("label.field", h("span.label", label), control, hint && h("span.hint", hint));
export const input = (attributes) => h("input", { autocomplete: "off", spellcheck: "false", ...attributes });

export function textarea(attributes, value = "") {
  return Object.assign(h("textarea", { rows: 3, spellcheck: "false", ...attributes }), { value });
}

/** `options` are values, or pairs of value and label. */
export function select(attributes, options, chosen) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  const option = ([value, label]) => Object.assign(h("option", label), { value, selected: value === chosen });
  return h("select", attributes, pairs.map(option));
}

/** Gives a `select` these pairs of value and label. It keeps its choice, and is left alone if it has them already. */
export function setOptions(control, pairs) {
  const present = [...control.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(present) === JSON.stringify(pairs)) return;
  const chosen = pairs.findIndex(([value]) => value === control.value);
  fill(control, ...select({}, pairs).options).selectedIndex = Math.max(chosen, 0);
}

export function check(label, attributes, hint = "") {
  const box = h("input", { type: "checkbox", ...attributes });
  return h("label.check", box, h("span", label, hint && h("span.hint", hint)));
}

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p", about)), h(".actions", actions));
export const section = (title, ...children) => h("section.section", h("h2", title), children);
export const empty = (name, title, next, ...more) => h(".empty", icon(name), h("h2", title), h("p", next), more);
export const emptyCard = (...parts) => h(".card", empty(...parts));
export const code = (text) => h("pre.code", text);

export function facts(pairs) {
  const rows = pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]);
  return h("dl.facts", rows);
}

/** Every row ends with a cell for its buttons, which `heads` does not name. */
export function table(heads, body) {
  const cells = [...heads, h("span.offscreen", "Actions")].map((head) => h("th", head));
  return h(".card", h("table.table", h("thead", h("tr", cells)), body));
}

export function copyable(text) {
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    return "Copied.";
  };
  return h(".copyable", code(text), iconButton("copy", "Copy", copy));
}

export function diff(text) {
  let inHunk = false;
  const line = (content) => {
    inHunk ||= content.startsWith("@@");
    const kind = inHunk && !content.startsWith("@@") ? (DIFF_KINDS[content[0]] ?? "same") : "place";
    return h(`span.${kind}`, content || " ");
  };
  return h("pre.code.diff", text.replace(/\n$/, "").split("\n").map(line));
}

/** Opens a modal panel: a "dialog" in the middle or a "drawer" at the side. Its `signal` ends with it. */
export function panel(kind, title) {
  const body = h(".panel-body");
  const head = h("h2", { id: crypto.randomUUID() }, title);
  const ended = new AbortController();
  const close = () => element.close();
  const element = h(
    `dialog.panel.${kind}`,
    { "aria-labelledby": head.id, onmousedown: (event) => kind === "drawer" && event.target === element && close() },
    h(".panel-frame", h("header.panel-head", head, iconButton("close", "Close", close)), body),
  );
  element.addEventListener("close", () => {
    ended.abort();
    element.remove();
  });
  addEventListener("hashchange", close, { signal: ended.signal });
  document.body.append(element);
  element.showModal();
  const show = (...children) => fill(body, children).querySelector("[autofocus]")?.focus();
  const buttons = (label, style) => h(".actions.end", button("Cancel", close), submit(label, style));
  return { show, close, buttons, signal: ended.signal };
}

/** Asks before something that can't be taken back. `text` may also be a list of elements. */
export function confirm(title, text, label, action) {
  const { show, close, buttons } = panel("dialog", title);
  const agreed = async () => {
    const said = await action();
    close();
    return said;
  };
  show(form(agreed, Array.isArray(text) ? text : h("p", text), buttons(label, "destructive")));
}

/** Returns an element for the failure of a view's loading, and the function that reports to it. */
export function errorArea() {
  const area = h("div", { role: "alert" });
  const report = (error) => {
    if (area.textContent !== (error?.message ?? "")) fill(area, error && notice(error.message, "bad"));
  };
  return [area, report];
}
