// One file's patch as numbered lines. It comes in pages, and a page may end inside a line.

import { fill, h } from "./dom.js";

const KINDS = { "+": "added", "-": "removed", " ": "same" };
const HUNK = /^@@ -(\d+),\d+ \+(\d+),\d+ @@/;
const MODES = { 100644: "a plain file", 100755: "executable", 120000: "a link" };

/** What is not UTF-8 is read as Windows-1252, as the file tools do. */
export function pageText(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

/** A CR is no part of the change where every line has one. */
export const plainEndings = (text) =>
  /\n@@ [^]*?\n[-+ ](?:[^\n]*[^\r\n])?\n/.test(text) ? text : text.replaceAll("\r\n", "\n");

function headerInWords(line) {
  const [, what, mode] = line.match(/^(new|new file|deleted file) mode (\d+)$/) ?? [];
  if (what === "new") return `It became ${MODES[mode]}.`;
  if (what && mode !== "100644") return `It ${what === "new file" ? "is" : "was"} ${MODES[mode]}.`;
  return line.startsWith("Binary files ") ? "Its content is binary, and is not shown." : "";
}

export class PatchLines {
  #inHunks = false;
  #old = 0;
  #new = 0;
  #unfinished = null;

  /** Returns the elements for the next page. */
  read(text) {
    const elements = [];
    for (const piece of text.match(/[^\n]*\n|[^\n]+/g) ?? []) {
      const content = piece.replace(/\n$/, "");
      const line = this.#unfinished ?? this.#line(content);
      if (this.#unfinished) line.lastChild.append(...fill(h("span"), content).childNodes);
      else if (line) elements.push(line);
      this.#unfinished = content === piece ? line : null;
    }
    return elements;
  }

  #line(text) {
    const hunk = text.match(HUNK);
    this.#inHunks = Boolean(hunk) || (this.#inHunks && !text.startsWith("diff "));
    if (hunk) {
      [this.#old, this.#new] = hunk.slice(1).map(Number);
      return this.#old > 1 || this.#new > 1 ? h(".line.place", h("span", `From line ${this.#new || this.#old}`)) : null;
    }
    const kind = this.#inHunks && KINDS[text[0]];
    if (!kind) {
      const words = this.#inHunks ? "No line break at the end." : headerInWords(text);
      return words ? h(".line.place", h("span", words)) : null;
    }
    const numbers = [kind !== "added" && this.#old++, kind !== "removed" && this.#new++];
    const gutter = numbers.map((number) => h("i", { "data-number": number }));
    return h(`.line.${kind}`, gutter, h("span.sign", text[0]), h("span", text.slice(1)));
  }
}
