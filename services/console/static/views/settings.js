// The settings of the bridge's own machine. Only what was changed is saved.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { lines, plural } from "../lib/format.js";
import { watch } from "../lib/store.js";
import { button, check, errorArea, form, heading, input, section, select, submit, textarea } from "../lib/widgets.js";

export const title = "Settings";

// Each kind of control gives its element, and a function that reads its value.
const list = (example) => (value, named) => {
  const placeholder = example && `such as ${example}`;
  const control = textarea({ ...named, placeholder, rows: Math.min(8, value.length + 1) }, value.join("\n"));
  return [control, () => lines(control.value)];
};
const choice =
  (...options) =>
  (value, named) => {
    const control = select(named, options, value);
    return [control, () => control.value];
  };
const toggle = (value, named) => {
  const control = h("input.switch", { ...named, type: "checkbox", role: "switch", checked: value });
  return [control, () => control.checked];
};
const number = (value, named) => {
  const control = input({ ...named, type: "number", step: "any", required: true, value });
  return [control, () => Number(control.value)];
};
const several =
  (...options) =>
  (value, named) => {
    const boxes = options.map((option) => check(option, { checked: value.includes(option), disabled: named.disabled }));
    const picked = () => options.filter((_, index) => boxes[index].control.checked);
    const read = () => [...new Set([...value, ...picked()])].filter((option) => picked().includes(option));
    return [h(".actions", { role: "group", "aria-label": named["aria-label"] }, boxes), read];
  };
const secret = (isSet, named) => {
  const placeholder = isSet ? "Set. Type to replace it." : "Not set";
  const control = input({ ...named, type: "password", autocomplete: "new-password", placeholder });
  const remove = isSet && check("Remove", { disabled: named.disabled });
  const read = () => (remove && remove.control.checked ? null : control.value.trim() || isSet);
  return [h(".actions.grow", control, remove), read];
};

const GROUPS = {
  Files: [
    ["files.roots", "Roots", "One folder on each line. A dot is where the bridge started.", list()],
    ["files.access", "Access", "What agents may do in the roots.", choice("read-write", "read-only", "none")],
    ["files.read_allow", "Also readable", "Globs outside the roots.", list("~/notes/**")],
    ["files.write_allow", "Also writable", "Globs outside the roots.", list("~/scratch/**")],
    ["files.sensitive", "Sensitive files", "Files to refuse whole. !name shows a secret as it is.", list("*.tfstate")],
    [
      "files.allow_sensitive",
      "Allow sensitive files",
      "Agents could then read .env files and private keys in the roots.",
      toggle,
    ],
  ],
  Shell: [
    ["shell.enabled", "Run commands", "Without this, no agent gets a shell here.", toggle],
    [
      "shell.mode",
      "Mode",
      "What happens to a command that no rule names.",
      choice(
        ["auto", "auto: run it in the sandbox"],
        ["ask", "ask: wait for me"],
        ["allowlist", "allowlist: refuse it"],
        ["blocklist", "blocklist: run it, and never ask"],
      ),
    ],
    ["shell.allow", "Allow rules", "Leading words or /regex/, one on each line.", list("npm test")],
    ["shell.deny", "Deny rules", "No approval overrides these.", list("git push --force")],
    ["shell.network", "Network", "Commands in the sandbox may use the network unasked.", toggle],
    ["shell.ssh_hosts", "SSH hosts", "Hosts that plain ssh may reach.", list("build.example.com")],
  ],
  Approvals: [
    [
      "approvals.ask_for",
      "Also ask for every",
      "Beside what always asks.",
      several("write", "delete", "command", "server"),
    ],
    ["approvals.timeout_sec", "Seconds to answer", "A request that nobody answers is denied.", number],
  ],
  Skills: [
    ["skills.enabled", "Offer skills", "Agents can list and read them.", toggle],
    ["skills.dirs", "Folders", "Where skills are looked for.", list()],
  ],
  Web: [
    ["search.enabled", "Search and fetch", "For keys with the web grant.", toggle],
    [
      "search.engine",
      "Search engine",
      "Brave needs a key.",
      choice("bing", "duckduckgo", "tavily", "brave", "endpoint"),
    ],
    ["search.api_key", "API key", "It is never shown again.", secret],
    ["search.endpoint", "Endpoint", "An address with {q} and {count}. It is never shown again.", secret],
  ],
};

export function mount(signal) {
  const place = h("div");
  const [problem, report] = errorArea();
  let changes = () => ({});
  let drawn = "";

  function draw(found) {
    const readers = [];
    const summary = h("span");
    const setting = ([name, label, hint, kind]) => {
      const fixed = found.fixed[name];
      const [control, read] = kind(found.values[name], { "aria-label": label, disabled: Boolean(fixed) });
      readers.push({ name, read, before: JSON.stringify(read()) });
      const about = h("span.hint", fixed ? `Set by a flag of hawser up, or by ${fixed}.` : hint);
      return h(".setting", h("div", h("span.label", label), about), h("div", control));
    };
    const save = async () => {
      draw(await post("save", { values: changes() }));
      return "Saved, and in force.";
    };
    const groups = Object.entries(GROUPS).map(([name, settings]) => section(name, h(".card", settings.map(setting))));
    const discard = button("Discard", () => draw(found));
    const bar = h(".savebar", { hidden: true }, summary, discard, submit("Save"));
    const rest = ", with its comments kept. The sandbox and MCP servers are set only there.";
    const element = form(save, groups, h("p.hint", "Saved in ", h("code", found.file), rest), bar);
    const isChanged = ({ read, before }) => JSON.stringify(read()) !== before;
    changes = () => Object.fromEntries(readers.filter(isChanged).map(({ name, read }) => [name, read()]));
    element.addEventListener("input", () => {
      const count = Object.keys(changes()).length;
      bar.hidden = !count;
      fill(summary, `${plural(count, "change")} not saved`);
    });
    drawn = JSON.stringify(found);
    fill(place, element);
  }

  const load = async () => {
    const found = await post("settings");
    if (JSON.stringify(found) !== drawn && !Object.keys(changes()).length) draw(found);
  };
  watch(["settings"], load, signal, report);
  return [heading("Settings", "For the bridge's own machine. A joined machine keeps its own."), problem, place];
}
