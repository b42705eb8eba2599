// What the page knows, kept up to date by one loop. Views hear of changes by topic.

import { LoggedOut, post } from "./api.js";
import { now } from "./format.js";
import { failed, Row, RowSet } from "./rows.js";

const LIVE_ROWS = 2000;
export const CHART_SEC = 1800;
const GATHER_MS = 200;
const RETRY_MS = 700;

export const store = {
  state: null,
  online: true,
  live: new RowSet(), // the newest rows, without a gap
  older: null, // the query for what lies before them, if anything does
  open: new Map(), // calls that have not ended, however old
  seconds: new Map(), // for the chart: what ended in each second
  knownSince: 0,
};

const topics = new EventTarget();
const emit = (topic, detail) => topics.dispatchEvent(new CustomEvent(topic, { detail }));
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

/** The topics are state, keys, board, settings, rows (with those that changed), restart, tick (each second). */
export function on(topic, listener, signal) {
  topics.addEventListener(topic, (event) => listener(event.detail), { signal });
}

/** Runs `load` now and after each change: one at a time, and again if a change came meanwhile. */
export function watch(names, load, signal, onError = () => {}) {
  let busy = false;
  let stale = false;
  async function run() {
    stale = true;
    if (busy) return;
    for (busy = true; stale && !signal?.aborted; await sleep(GATHER_MS)) {
      stale = false;
      try {
        await load();
        onError(null);
      } catch (error) {
        onError(error);
        stale = true;
        await sleep(3 * RETRY_MS);
      }
    }
    busy = false;
  }
  for (const name of names) on(name, run, signal);
  run();
  return run;
}

export const offerOf = (target) => store.state.offers.find((offer) => offer.target === target);
export const machines = () => store.state.offers.filter((offer) => offer.presence);
export const waiting = () => store.state.approvals?.waiting ?? [];

function take(records) {
  const changed = new Set();
  for (const record of records) {
    const opened = store.open.get(record.call);
    if (opened && !store.live.rows.has(opened.id)) store.live.rows.set(opened.id, opened);
    const row = store.live.add(record);
    if (!row) continue;
    changed.add(row);
    if (row.isOpen) store.open.set(row.id, row);
    else store.open.delete(row.id);
    if (record.kind === "result" || record.kind === "refusal") tally(record);
  }
  const oldest = store.live.trim(LIVE_ROWS);
  if (oldest) store.older = { before_entry: oldest.records[0].entry };
  if (changed.size) emit("rows", [...changed]);
}

function tally(record) {
  const second = Math.floor(record.time);
  if (!store.seconds.has(second)) store.seconds.set(second, { calls: 0, errors: 0, durations: [] });
  const tallied = store.seconds.get(second);
  tallied.calls += 1;
  tallied.errors += failed(record);
  if (record.duration_ms !== undefined && tallied.durations.length < 20) tallied.durations.push(record.duration_ms);
}

async function startOver() {
  const recent = await post("recent");
  // This follows `recent`, so that the end of each of these jobs is still to come.
  const jobs = await post("running").catch(() => []);
  const first = recent.records[0];
  Object.assign(store, { live: new RowSet(), open: new Map(), seconds: new Map() });
  store.older = recent.more && first ? { before_entry: first.entry } : null;
  store.knownSince = store.older ? first.time : 0;
  take(recent.records);
  for (const { job, label } of jobs.filter(({ job }) => !store.open.has(job.id))) {
    const row = new Row(job.id);
    row.add({ ...job, kind: "call", call: job.id, time: job.sent, label, args: { title: job.title } });
    if (!store.live.rows.get(job.id)?.result) store.open.set(job.id, row);
  }
  emit("restart");
  return recent.after;
}

function setOnline(online) {
  if (store.online === online) return;
  store.online = online;
  emit("state");
}

export async function refreshState() {
  store.state = await post("state");
  emit("state");
}

/** Follows the bridge until the login ends. */
export async function follow() {
  let after = null;
  let versions = {};
  let gather = false;
  const ticking = setInterval(() => {
    for (const second of store.seconds.keys()) if (second < now() - CHART_SEC) store.seconds.delete(second);
    if (!document.hidden) emit("tick");
  }, 1000);
  for (;;) {
    try {
      after ??= await startOver();
      const news = await post("news", { after, versions, gather });
      take(news.records);
      after = news.gap ? null : (news.records.at(-1)?.entry ?? after);
      const changed = Object.keys(news.versions).filter((topic) => news.versions[topic] !== versions[topic]);
      if (changed.includes("state") || !store.state.approvals) await refreshState();
      versions = news.versions;
      changed.filter((topic) => topic !== "state").forEach((topic) => emit(topic));
      setOnline(true);
      // The worker does the waiting: a hidden tab's own timers may take a minute, too long for an approval.
      gather = !news.behind;
    } catch (error) {
      if (error instanceof LoggedOut) return clearInterval(ticking);
      setOnline(false);
      await sleep(RETRY_MS);
    }
  }
}
