// Each call and event as it happens, and search through all that is on disk.

import { ask } from "../lib/api.js";
import { fill, h, redraw, sync } from "../lib/dom.js";
import { clock, count, machineOf, now, span, took } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { RowSet } from "../lib/rows.js";
import { machines, on, store, watch } from "../lib/store.js";
import { button, check, empty, errorArea, heading, input, select, setOptions, status } from "../lib/widgets.js";
import { gist, nameOf, openCall, stopButton } from "./call.js";
import { drawChart, measure } from "./chart.js";

export const title = "Activity";

const PAGE = 60;
const KEPT = 2000;
const TYPING_MS = 200;
const RUNNING_SHOWN = 8;
const HEADS = ["Time", "Agent", "Machine", "Tool", "Details", "Outcome", "Took"];

/** The rows that fit one filter: the live ones, and pages from the files. */
class Listing {
  constructor(filter) {
    this.filter = filter;
    this.loaded = new RowSet();
    this.filtered = Object.values(filter).some(Boolean);
    this.older = this.filtered ? {} : store.older;
    this.take(store.live.rows.values());
  }

  /** Returns how many rows are new. */
  take(rows) {
    const before = this.loaded.rows.size;
    for (const row of rows) {
      if (this.loaded.rows.has(row.id) || row.fits(this.filter))
        row.records.forEach((record) => this.loaded.add(record));
    }
    return this.loaded.rows.size - before;
  }

  trim(shown) {
    const oldest = this.loaded.trim(KEPT + shown);
    if (oldest) this.older = { before_entry: oldest.records[0].entry };
  }

  async loadOlder() {
    const page = await ask("SearchAudit", { ...this.filter, ...this.older, limit: 4 * PAGE, whole_calls: true });
    for (const record of page.records ?? []) this.loaded.add(record);
    this.older = page.before ? { before: page.before } : null;
  }
}

function drawRow(row) {
  const { label = "", target } = row.first;
  const duration = row.result?.duration_ms;
  return h(
    `button.row.${row.isCall ? "" : "event"}`,
    { type: "button", "data-id": row.id, onclick: () => openCall(row) },
    h("span.when", clock(row.time)),
    h("span.who", label),
    h("span.where", machineOf(target)),
    h("span.what", nameOf(row)),
    h("span.gist", gist(row)),
    h("span.how", row.outcome && status(row.outcome)),
    h("span.took", duration !== undefined && took(duration)),
  );
}

function drawRunning(row) {
  const about = [status(row.outcome), h("b", row.first.label), h("span.gist", gist(row)), h("span.hint.age")];
  const waits = row.outcome === "waiting";
  const action = waits ? h("a.button.small", { href: "#approvals" }, "Review") : stopButton(row, "small");
  const open = h("button", { type: "button", onclick: () => openCall(row) }, about);
  return h(`.job.${waits ? "warn" : "busy"}`, open, action);
}

function onArrow(event) {
  const next = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  if (!event.target[next]) return;
  event.preventDefault();
  event.target[next].focus();
}

export function mount(signal) {
  const chart = h(".tiles.card");
  const running = h(".jobs");
  const foot = h("div");
  const rows = h(".rows", { onkeydown: onArrow });
  const [problem, report] = errorArea();
  const fresh = h("button.fresh", { type: "button", hidden: true, onclick: catchUp });
  const agent = select({ name: "key", "aria-label": "Agent" }, [["", "All agents"]]);
  const machine = select({ name: "target", "aria-label": "Machine" }, []);
  const placeholder = "Search the whole record";
  const search = input({ type: "search", name: "text", placeholder, "aria-label": "Search" });
  const onlyFailed = check("Failed only", { name: "failed" });
  let listing, typing;
  let shown = PAGE;
  let visible = [];
  let unseen = 0;
  let searching = false;

  // Rows hold still while someone reads further down, or moves among them by keyboard.
  const isHeld = () => scrollY > 200 || rows.querySelector(":focus-visible");

  function drawRows(reorder = true) {
    if (reorder) {
      visible = listing.loaded.newestFirst().slice(0, shown);
      unseen = 0;
    }
    sync(rows, visible, drawRow, (row) => row.version);
    fill(fresh, `↑ ${count(unseen)} new`).hidden = !unseen;
    const more = Boolean(listing.older) || listing.loaded.rows.size > visible.length + unseen;
    redraw(foot, [visible.length > 0, visible.some((row) => row.isCall), more, searching, listing.filtered], drawFoot);
  }

  function drawFoot([any, anyCall, more, busy, filtered]) {
    if (busy) return h("p.more.hint", "Searching the audit files…");
    if (more) return h(".more", button("Show older", showOlder));
    if (filtered) return !any && empty("search", "No record fits", "Try fewer words, or clear a filter.");
    const connect = h("a.button.primary", { href: "#agents" }, "Connect an agent");
    return !anyCall && empty("activity", "No agent has called yet", "Each call shows here as it happens.", connect);
  }

  async function showOlder() {
    shown += PAGE + unseen;
    // It loads a page ahead, since the oldest rows in hand may lack their other half.
    if (listing.older && listing.loaded.rows.size < shown + PAGE) await listing.loadOlder();
    drawRows();
  }

  function catchUp() {
    scrollTo(0, 0);
    shown = PAGE;
    drawRows();
  }

  async function applyFilter() {
    const failed = onlyFailed.control.checked;
    const mine = new Listing({ text: search.value.trim(), key: agent.value, target: machine.value, failed });
    listing = mine;
    shown = PAGE;
    searching = mine.filtered;
    sync(rows, [], drawRow);
    drawRows();
    const error = mine.filtered ? await mine.loadOlder().catch((failure) => failure) : null;
    if (listing !== mine) return;
    searching = false;
    report(error);
    drawRows();
  }

  function drawCurrent() {
    redraw(chart, measure(), drawChart);
    const slow = [...store.open.values()].filter((row) => now() - row.time > 1).slice(-RUNNING_SHOWN);
    sync(running, slow, drawRunning, (row) => row.version);
    running.querySelectorAll(".age").forEach((age, index) => fill(age, span(now() - slow[index].time)));
  }

  async function loadChoices() {
    const targets = machines().map(({ target }) => [target, machineOf(target)]);
    setOptions(machine, [["", "All machines"], ...targets]);
    const { keys = [] } = await ask("ListKeys", { include_revoked: true });
    const labels = keys.map((key) => [key.id, key.revoked ? `${key.label} (ended)` : key.label]);
    setOptions(agent, [["", "All agents"], ...labels]);
  }

  function onRows(changed) {
    unseen += listing.take(changed);
    listing.trim(shown);
    drawRows(!isHeld());
    if (changed.some((row) => row.first.kind === "key")) reloadChoices();
  }

  function onTick() {
    drawCurrent();
    if (unseen && !isHeld()) drawRows();
  }

  on("rows", onRows, signal);
  on("restart", applyFilter, signal);
  on("tick", onTick, signal);
  const reloadChoices = watch(["state"], loadChoices, signal);
  applyFilter();
  drawCurrent();

  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(applyFilter, TYPING_MS);
  };
  const heads = HEADS.map((head) => h("span", head));
  return [
    heading("Activity", "Every call and change, as it happens."),
    chart,
    running,
    h(".filters", { role: "search", oninput }, h(".search", icon("search"), search), agent, machine, onlyFailed),
    problem,
    fresh,
    h(".card.log", h(".row.heads", { "aria-hidden": "true" }, heads), rows, foot),
  ];
}
