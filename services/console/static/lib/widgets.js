// The pieces that views are made of.

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_MS = 6000;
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

/** A form that shows a failure beside its last child, and keeps what was typed. */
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

export function check(label, attributes, hint = "") {
  return h(
    "label.check",
    h("input", { type: "checkbox", ...attributes }),
    h("span", label, hint && h("span.hint", hint)),
  );
}

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p", about)), h(".actions", actions));
export const section = (title, ...children) => h("section.section", h("h2", title), children);
export const empty = (name, title, next, ...more) => h(".empty", icon(name), h("h2", title), h("p", next), more);
export const code = (text) => h("pre.code", text);

export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function table(heads, body) {
  return h(
    ".card",
    h(
      "table.table",
      h(
        "thead",
        h(
          "tr",
          heads.map((head) => h("th", head)),
        ),
      ),
      body,
    ),
  );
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
    const kind =
      !inHunk || content.startsWith("@@") ? "place" : ({ "+": "added", "-": "removed" }[content[0]] ?? "same");
    return h(`span.${kind}`, content || " ");
  };
  return h("pre.code.diff", text.replace(/\n$/, "").split("\n").map(line));
}

/** A modal panel: a "dialog" in the middle or a "drawer" at the side. Its `signal` ends with it. */
export function panel(kind, title) {
  const [body, head, ended] = [h(".panel-body"), h("h2", { id: crypto.randomUUID() }, title), new AbortController()];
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
  return { body, head, show, close, signal: ended.signal };
}

/** Asks before something that can't be taken back. */
export function confirm(title, text, label, action) {
  const { show, close } = panel("dialog", title);
  const agreed = async () => {
    const said = await action();
    close();
    return said;
  };
  show(form(agreed, h("p", text), h(".actions.end", button("Cancel", close), submit(label, "destructive"))));
}

/** A place for the failure of a view's loading, and the function that reports to it. */
export function problemPlace() {
  const place = h("div", { role: "alert" });
  return [
    place,
    (error) => place.textContent === (error?.message ?? "") || fill(place, error && notice(error.message, "bad")),
  ];
}
