// Each call and event as it happens, and search through all that is on disk.

import { ask } from "../lib/api.js";
import { fill, h, redraw, sync } from "../lib/dom.js";
import { clock, count, machineOf, now, span, took } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { Ledger } from "../lib/ledger.js";
import { machines, on, store, watch } from "../lib/store.js";
import { button, check, empty, heading, input, problemPlace, select, status } from "../lib/widgets.js";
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
    this.ledger = new Ledger();
    this.filtered = Object.values(filter).some(Boolean);
    this.older = this.filtered ? {} : store.older;
    this.take(store.live.rows.values());
  }

  /** How many rows are new. */
  take(rows) {
    const before = this.ledger.rows.size;
    for (const row of rows) {
      if (this.ledger.rows.has(row.id) || row.fits(this.filter))
        row.records.forEach((record) => this.ledger.add(record));
    }
    return this.ledger.rows.size - before;
  }

  trim(shown) {
    const oldest = this.ledger.trim(KEPT + shown);
    if (oldest) this.older = { before_entry: oldest.records[0].entry };
  }

  async loadOlder() {
    const page = await ask("SearchAudit", { ...this.filter, ...this.older, limit: 4 * PAGE, whole_calls: true });
    for (const record of page.records ?? []) this.ledger.add(record);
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
  return h(
    `.job.${waits ? "warn" : "busy"}`,
    h("button", { type: "button", onclick: () => openCall(row) }, about),
    action,
  );
}

function onArrow(event) {
  const next = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  if (!event.target[next]) return;
  event.preventDefault();
  event.target[next].focus();
}

export function mount(signal) {
  const [chart, running, foot, rows] = [h(".tiles.card"), h(".jobs"), h("div"), h(".rows", { onkeydown: onArrow })];
  const [problem, report] = problemPlace();
  const fresh = h("button.fresh", { type: "button", hidden: true, onclick: catchUp });
  const [agent, machine] = [
    select({ name: "key", "aria-label": "Agent" }, []),
    select({ name: "target", "aria-label": "Machine" }, []),
  ];
  const search = input({
    type: "search",
    name: "text",
    placeholder: "Search the whole record",
    "aria-label": "Search",
  });
  const onlyFailed = check("Failed only", { name: "failed" });
  let [listing, shown, visible, unseen, searching, typing] = [null, PAGE, [], 0, false, 0];

  // Rows hold still while someone reads further down, or moves among them by keyboard.
  const isHeld = () => scrollY > 200 || rows.querySelector(":focus-visible");

  function drawRows(reorder = true) {
    if (reorder) [visible, unseen] = [listing.ledger.newestFirst().slice(0, shown), 0];
    sync(rows, visible, drawRow, (row) => row.version);
    fill(fresh, `↑ ${count(unseen)} new`).hidden = !unseen;
    const more = Boolean(listing.older) || listing.ledger.rows.size > visible.length + unseen;
    redraw(foot, [visible.length > 0, visible.some((row) => row.isCall), more, searching, listing.filtered], drawFoot);
  }

  function drawFoot([any, anyCall, more, busy, filtered]) {
    if (busy) return h("p.more.hint", "Searching the audit files…");
    if (more) return h(".more", button("Show older", showOlder));
    if (filtered) return !any && empty("search", "No record fits", "Try fewer words, or clear a filter.");
    return (
      !anyCall &&
      empty(
        "activity",
        "No agent has called yet",
        "Each call shows here as it happens.",
        h("a.button.primary", { href: "#agents" }, "Connect an agent"),
      )
    );
  }

  async function showOlder() {
    shown += PAGE + unseen;
    // A page ahead, since the oldest rows in hand may lack their other half.
    if (listing.older && listing.ledger.rows.size < shown + PAGE) await listing.loadOlder();
    drawRows();
  }

  function catchUp() {
    scrollTo(0, 0);
    shown = PAGE;
    drawRows();
  }

  async function applyFilter() {
    const filter = {
      text: search.value.trim(),
      key: agent.value,
      target: machine.value,
      failed: onlyFailed.control.checked,
    };
    const mine = (listing = new Listing(filter));
    [shown, searching] = [PAGE, mine.filtered];
    sync(rows, [], drawRow);
    drawRows();
    const error = mine.filtered ? await mine.loadOlder().catch((failure) => failure) : null;
    if (listing !== mine) return;
    searching = false;
    report(error);
    drawRows();
  }

  function drawMoment() {
    redraw(chart, measure(), drawChart);
    const slow = [...store.open.values()].filter((row) => now() - row.time > 1).slice(-RUNNING_SHOWN);
    sync(running, slow, drawRunning, (row) => row.version);
    running.querySelectorAll(".age").forEach((age, index) => fill(age, span(now() - slow[index].time)));
  }

  function offer(control, all, pairs) {
    const chosen = control.value;
    if (control.options.length !== pairs.length + 1)
      fill(control, ...select({}, [["", all], ...pairs]).options).value = chosen;
  }

  async function loadChoices() {
    offer(
      machine,
      "All machines",
      machines().map(({ target }) => [target, machineOf(target)]),
    );
    const { keys = [] } = await ask("ListKeys", { include_revoked: true });
    offer(
      agent,
      "All agents",
      keys.map((key) => [key.id, key.revoked ? `${key.label} (ended)` : key.label]),
    );
  }

  on(
    "rows",
    (changed) => {
      unseen += listing.take(changed);
      listing.trim(shown);
      drawRows(!isHeld());
      if (changed.some((row) => row.first.kind === "key")) reloadChoices();
    },
    signal,
  );
  on("restart", applyFilter, signal);
  on(
    "tick",
    () => {
      drawMoment();
      if (unseen && !isHeld()) drawRows();
    },
    signal,
  );
  offer(agent, "All agents", []);
  const reloadChoices = watch(["state"], loadChoices, signal);
  applyFilter();
  drawMoment();

  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(applyFilter, TYPING_MS);
  };
  return [
    heading("Activity", "Every call and change, as it happens."),
    chart,
    running,
    h(".filters", { role: "search", oninput }, h(".search", icon("search"), search), agent, machine, onlyFailed),
    problem,
    fresh,
    h(
      ".card.log",
      h(
        ".row.heads",
        { "aria-hidden": "true" },
        HEADS.map((head) => h("span", head)),
      ),
      rows,
      foot,
    ),
  ];
}
