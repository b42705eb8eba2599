// Taking changes back, and saying in words what stands in the way.

import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { button, confirm, notice, panel } from "../lib/widgets.js";

const COST =
  "If you go on, other work in these files is overwritten, and what can't go back stays as it is. " +
  "The undo is listed in Changes, where you can take it back.";

/** A refusal has one obstacle a line, and then lists the calls, which the page shows already. */
function obstacles(refusal) {
  const lines = refusal.split("\nThese changes go back together")[0].split("\n");
  return lines.map((line) => notice(withoutFlags(line)));
}

/** The sentences about flags are for the command line. The page has a button in their place. */
function withoutFlags(line) {
  const sentences = line.split(/(?<=\.) (?=[A-Z`])/);
  return sentences.filter((sentence) => !sentence.includes("--force")).join(" ") || line;
}

function explain(title, text) {
  const { show, close } = panel("dialog", title);
  show(obstacles(text), h(".actions.end", button("Close", close)));
}

/** `chosen` has one `call`, or several `calls`, and perhaps `only` some paths. `done` hears of any change. */
export async function undo(target, chosen, done = () => {}) {
  async function send(force) {
    const { text, problems = [] } = await ask(chosen.call ? "Undo" : "UndoSelected", { ...chosen, force }, target);
    done();
    return problems.length ? explain("Not all of it was undone", problems.join("\n")) : text;
  }
  try {
    return await send(false);
  } catch (error) {
    if (!error.message.includes("--force")) return explain("It can't be undone", error.message);
    confirm("Undo in spite of this?", [obstacles(error.message), h("p", COST)], "Undo anyway", () => send(true));
  }
}

export const undoButton = (label, action, style = "", attributes = {}) =>
  button([icon("undo"), h("span", label)], action, style, attributes);
