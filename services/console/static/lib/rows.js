// Audit records grouped into rows: one for each call with all its records, and one for each other event.

const FAILURE_KINDS = ["refusal", "login_failed", "rejected"];
const OPENERS = ["call", "refusal"];

export const failed = (record) =>
  FAILURE_KINDS.includes(record.kind) || (record.kind === "result" && record.outcome !== "ok");

const texts = (value) => (value && typeof value === "object" ? Object.values(value).flatMap(texts) : [value ?? ""]);

function inStreamOrder(one, other) {
  const [a, b] = [one.entry ?? "0-0", other.entry ?? "0-0"].map((entry) => entry.split("-"));
  return a[0] - b[0] || a[1] - b[1];
}

export class Row {
  constructor(id) {
    this.id = id;
    this.records = [];
    this.version = 0;
  }

  /** Returns false for a record that it has already. */
  add(record) {
    if (this.records.some((each) => each.entry === record.entry)) return false;
    // A record without an entry stands in for the call's own, until that is known.
    const kept = this.records.filter((each) => each.entry || record.kind !== "call");
    this.records = [...kept, record].sort(inStreamOrder);
    this.version += 1;
    this.words = undefined;
    this.first = this.records.findLast((each) => OPENERS.includes(each.kind)) ?? this.records[0];
    this.result = this.records.slice(this.records.indexOf(this.first)).findLast((each) => each.kind === "result");
    return true;
  }

  get time() {
    return this.first.time;
  }

  get isCall() {
    return Boolean(this.first.call) || this.first.kind === "refusal";
  }

  get isOpen() {
    return this.first.kind === "call" && !this.result;
  }

  get outcome() {
    if (this.result?.outcome === "ok" && this.result.data?.exit_code) return `exit ${this.result.data.exit_code}`;
    if (!this.isOpen) return (this.result ?? this.first).outcome ?? (failed(this.first) ? "refused" : "");
    return this.records.findLast((each) => each.kind === "approval")?.outcome === "asked" ? "waiting" : "running";
  }

  fits({ text = "", key = "", target = "", failed: onlyFailed = false, call = "" }) {
    if ((key && this.first.key !== key) || (target && this.first.target !== target)) return false;
    if ((call && this.id !== call) || (onlyFailed && !this.records.some(failed))) return false;
    if (!text) return true;
    const said = ({ time, entry, seq, version, duration_ms, ...rest }) => texts(rest);
    this.words ??= this.records.flatMap(said).join(" ").toLowerCase();
    const wanted = text.toLowerCase().split(/\s+/);
    return wanted.every((word) => this.words.includes(word));
  }
}

export class RowSet {
  rows = new Map();

  /** Returns the row, if the record was new to it. */
  add(record) {
    const id = record.call || record.entry;
    if (!this.rows.has(id)) this.rows.set(id, new Row(id));
    return this.rows.get(id).add(record) ? this.rows.get(id) : undefined;
  }

  newestFirst() {
    return [...this.rows.values()].sort((a, b) => b.time - a.time);
  }

  /** Forgets the oldest rows beyond `most`. Gives the oldest row that is left, if any went. */
  trim(most) {
    if (this.rows.size < most * 1.25) return undefined;
    const rows = this.newestFirst();
    for (const row of rows.slice(most)) this.rows.delete(row.id);
    return rows[most - 1];
  }
}
