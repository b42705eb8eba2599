// What agents changed in the roots, by agent and time, with undo for one file, one call or all that is shown.

import { ask } from "../lib/api.js";
import { fill, h, redraw, sync } from "../lib/dom.js";
import { clock, machineOf, now, plural } from "../lib/format.js";
import { machines, on, watch } from "../lib/store.js";
import { button, confirm, emptyCard, errorArea, heading, notice, select, setOptions, tag } from "../lib/widgets.js";
import { Comparison, fileList, totals } from "./files.js";
import { undo, undoButton } from "./undo.js";

export const title = "Changes";

const PAGE = 50;
const ALL = "all";
const PERIODS = [
  ["900", "Last 15 minutes"],
  ["3600", "Last hour"],
  ["86400", "Last 24 hours"],
  ["", "All that is kept"],
];

const inForce = (change) => !change.undone && !change.title.startsWith("undo ");

export function mount(signal) {
  const agent = select({ "aria-label": "Agent" }, [["", "All agents"]]);
  const period = select({ "aria-label": "Time" }, PERIODS, "86400");
  const machine = select({ "aria-label": "Machine" }, [["machine:local", "local"]]);
  const calls = h("div");
  const older = h(".more", button("Show older", showOlder, "small"));
  const list = h(".card.calls", { role: "group", "aria-label": "Calls", hidden: true }, calls, older);
  const news = h("div", { role: "status" });
  const detail = h(".stack");
  const [problem, report] = errorArea();
  let filter, comparison;
  let changes = [];
  let chosen = ALL;
  let limit = PAGE;
  let isStale = true;

  function drawCall({ id, change, isChosen }) {
    const lines = change
      ? [
          h("b", change.label),
          change.undone && tag("undone"),
          h("span.hint", clock(change.time)),
          h("span.gist", change.title),
        ]
      : [h("b", "Everything"), h("span.hint.whole", "All these calls as one diff")];
    return h("button.call", { type: "button", "aria-pressed": String(isChosen), onclick: () => choose(id) }, lines);
  }

  function drawList() {
    const items = [{ id: ALL }, ...changes.map((change) => ({ id: change.call, change }))];
    sync(
      calls,
      items.map((item) => ({ ...item, isChosen: item.id === chosen })),
      drawCall,
    );
    older.hidden = changes.length < limit;
    list.hidden = !changes.length;
  }

  function drawHead(change) {
    const { target, calls: shown, total } = comparison;
    const undoCall = () => undo(target, { call: change.call }, refresh);
    const question = `This takes back ${plural(shown?.length ?? 0, "call")} in ${plural(total ?? 0, "file")}, all or none.`;
    const undoAll = () =>
      confirm("Undo everything shown?", question, "Undo", () => undo(target, { calls: shown }, refresh));
    const action = change
      ? undoButton("Undo this call", undoCall)
      : shown && undoButton("Undo everything shown", undoAll);
    const about = [
      change ? `${change.label} · ` : shown && `${plural(shown.length, "call")} · `,
      shown && totals(comparison),
    ];
    const name = change ? h("code", change.title) : "Everything";
    return h("header.summary", h("div", h("h2", name), h("p.soft", about)), change?.undone ? tag("undone") : action);
  }

  async function choose(id) {
    const change = changes.find((each) => each.call === id);
    chosen = change ? id : ALL;
    const mine = new Comparison(filter.target, change ? { call: id } : { key: filter.key, since: filter.since });
    comparison = mine;
    isStale = false;
    drawList();
    redraw(news, false, () => "");
    if (!change && changes.length < limit && !changes.some(inForce)) {
      isStale = true;
      const why = changes.length ? "All of it has been undone" : "Nothing was changed";
      return fill(detail, emptyCard("changes", why, "What agents change in your files shows here, ready to undo."));
    }
    fill(detail, h("p.hint", "Comparing…"));
    const error = await mine.loadMore().then(
      () => null,
      (failure) => failure,
    );
    if (comparison !== mine) return;
    fill(detail, drawHead(change), error ? notice(error.message) : fileList(mine, !change?.undone && refresh));
  }

  // What is shown holds still while it is read, and is all that its Undo takes back.
  async function loadChanges() {
    const asked = filter;
    const { target, key, since } = asked;
    const found = await ask("ListChanges", { key, since, limit }, target);
    if (asked !== filter) return;
    changes = found.changes ?? [];
    if (isStale) return choose(chosen);
    drawList();
    const shown = comparison.calls;
    const newest = changes.find(inForce)?.call;
    const isBehind = chosen === ALL && Boolean(shown) && newest !== shown[0];
    redraw(news, isBehind, (behind) => behind && button("More has changed. Show it", refresh, "primary.small"));
  }

  async function loadChoices() {
    const online = machines().filter(({ presence }) => presence.online);
    setOptions(
      machine,
      online.map(({ target }) => [target, machineOf(target)]),
    );
    if (machine.value && machine.value !== filter.target) onchange();
    machine.hidden = online.length < 2;
    const { keys = [] } = await ask("ListKeys", { include_revoked: true });
    setOptions(agent, [
      ["", "All agents"],
      ...keys.map((key) => [key.id, key.revoked ? `${key.label} (ended)` : key.label]),
    ]);
  }

  function readFilter() {
    filter = {
      target: machine.value || "machine:local",
      key: agent.value,
      since: period.value ? now() - period.value : 0,
    };
    limit = PAGE;
    chosen = ALL;
  }

  function refresh() {
    isStale = true;
    reload();
  }

  function showOlder() {
    limit += PAGE;
    reload();
  }

  function onchange() {
    readFilter();
    fill(detail, h("p.hint", "Comparing…"));
    refresh();
  }

  readFilter();
  const reload = watch(["restart"], loadChanges, signal, report);
  watch(["state", "keys"], loadChoices, signal);
  on("rows", (rows) => rows.some((row) => row.result?.data?.undo) && reload(), signal);
  return [
    heading("Changes", "What agents did to your files. Read it, and take any of it back."),
    h(".filters", { onchange }, agent, period, machine, news),
    problem,
    h(".review", list, detail),
  ];
}
