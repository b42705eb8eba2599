// The files that some changes touched. Each opens to its diff, which is loaded a page at a time.

import { ask } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { pageText, PatchLines, plainEndings } from "../lib/patch.js";
import { button, notice, tag } from "../lib/widgets.js";
import { undo, undoButton } from "./undo.js";

const FILES_PER_PAGE = 100;
const PAGE_BYTES = 48_000;
const OPEN_FILES = 10;
const OPEN_LINES = 400;
const TAGS = {
  new: ["new", "good"],
  deleted: ["deleted", "bad"],
  renamed: ["renamed", "busy"],
  reverted: ["as before"],
};

/** What one comparison on one machine holds. `files` grows with each `loadMore`. */
export class Comparison {
  files = [];
  version = "";

  constructor(target, selection) {
    Object.assign(this, { target, selection });
  }

  #ask(type, fields) {
    return ask(type, { selection: this.selection, version: this.version, ...fields }, this.target);
  }

  /** Returns the files that are new to it. */
  async loadMore() {
    const start = this.files.length;
    const {
      files = [],
      calls = [],
      notes = [],
      ...page
    } = await this.#ask("ListDiff", { start, limit: FILES_PER_PAGE });
    if (!start) Object.assign(this, { calls, notes, version: page.version, total: page.total });
    this.files.push(...files.map((file, index) => ({ added: 0, removed: 0, ...file, number: start + index })));
    return this.files.slice(start);
  }

  readPage(file, offset) {
    return this.#ask("ReadDiff", { file, offset, one_file: true, size: PAGE_BYTES });
  }
}

const counts = (added, removed) =>
  h("span.counts", added > 0 && h("span.good", `+${count(added)}`), removed > 0 && h("span.bad", `−${count(removed)}`));

export function totals({ files, total }) {
  const sum = (name) => files.reduce((all, file) => all + file[name], 0);
  return [plural(total, "file"), " ", files.length === total && counts(sum("added"), sum("removed"))];
}

function drawPatch(comparison, file) {
  const reader = new PatchLines();
  const lines = h(".lines");
  const foot = h("div");
  let offset = 0;

  async function load() {
    const page = await comparison.readPage(file.number, offset);
    const ended = page.file !== file.number;
    const text = pageText(page.data);
    lines.append(...reader.read(ended && !offset ? plainEndings(text) : text));
    offset = page.offset;
    if (ended) fill(foot, !lines.firstChild && h("p.more.hint", "No line differs."));
    else if (!foot.contains(more)) fill(foot, more);
  }

  const more = h(".more", button("Show more lines", load, "small"));
  const retry = (error) => fill(foot, notice(error.message, "bad"), more);
  if (file.secret) fill(foot, h(".more", button("Show this secret file", load, "small")));
  else load().catch(retry);
  return [lines, foot];
}

function drawFile(comparison, file, isOpen, onUndone) {
  const body = h(".file-body", { hidden: true });
  const name = h("code.name", file.old_name && h("span.soft", file.old_name, " → "), file.name.replaceAll("\n", "↵"));
  const about = [
    TAGS[file.status] && tag(...TAGS[file.status]),
    file.mode && tag(file.mode, "warn"),
    file.binary ? tag("binary") : counts(file.added, file.removed),
  ];
  const toggle = h(
    "button.toggle",
    { type: "button", "aria-expanded": "false", onclick: flip },
    icon("next"),
    name,
    about,
  );

  function flip() {
    if (!body.firstChild) fill(body, drawPatch(comparison, file));
    body.hidden = !body.hidden;
    toggle.ariaExpanded = String(!body.hidden);
  }

  const undoFile = () => undo(comparison.target, { calls: file.calls, only: [file.path] }, onUndone);
  const canUndo = onUndone && file.path && file.status !== "reverted";
  const label = { "aria-label": `Undo ${file.name}` };
  if (isOpen) flip();
  return h(
    ".file",
    h(".file-head", toggle, canUndo && undoButton("Undo", undoFile, "small.quiet", label)),
    file.remark && notice(`This file ${file.remark}.`),
    body,
  );
}

/** `comparison` has its first page. Each file has an Undo if there is an `onUndone` to hear of it. */
export function fileList(comparison, onUndone) {
  const files = h("div");
  const foot = h(
    ".more",
    button("Show more files", async () => add(await comparison.loadMore())),
  );
  let room = OPEN_LINES;

  function add(page) {
    for (const file of page) {
      const lines = file.added + file.removed;
      const isOpen = file.number < OPEN_FILES && lines > 0 && (lines <= room || comparison.total === 1);
      room -= isOpen ? lines : 0;
      files.append(drawFile(comparison, file, isOpen, onUndone));
    }
    foot.hidden = comparison.files.length >= comparison.total;
  }

  add(comparison.files);
  const notes = comparison.notes.map((note) => h("p.hint", note));
  return [comparison.total > 0 && h(".card.files", files, foot), notes];
}
