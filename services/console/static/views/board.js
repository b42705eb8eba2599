// The tasks that agents share, by status, and their messages.

import { ask } from "../lib/api.js";
import { fill, h, redraw, sync } from "../lib/dom.js";
import { ago, capital, clock, count, moment, names, now, plural, span } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { on, store, watch } from "../lib/store.js";
import {
  button,
  code,
  emptyCard,
  errorArea,
  facts,
  field,
  form,
  heading,
  input,
  panel,
  section,
  status,
  submit,
  tag,
  textarea,
} from "../lib/widgets.js";

export const title = "Board";

const COLUMNS = { open: ["open"], running: ["running"], blocked: ["blocked"], done: ["done", "failed", "cancelled"] };
const PAGE = 20;

const lease = (task) => (task.status === "running" && task.lease_ends ? `lease ${span(task.lease_ends - now())}` : "");

/** Loads the newest `wanted` tasks of one status. */
async function tasksOf(status, wanted) {
  let page = await ask("ListTasks", { status });
  const tasks = page.tasks ?? [];
  while (page.next_offset && tasks.length < wanted) {
    page = await ask("ListTasks", { status, offset: page.next_offset });
    tasks.push(...(page.tasks ?? []));
  }
  return { tasks, total: page.counts[status] ?? 0 };
}

function drawCard(task) {
  const who = task.holder || (task.to ? `for ${task.to}` : `from ${task.sender}`);
  const notes = task.notes > 0 && ` · ${plural(task.notes, "note")}`;
  return h(
    "button.card.task",
    { type: "button", onclick: () => openTask(task.id) },
    h(
      "span.actions",
      h("code.hint", task.id),
      task.thread && tag("chat"),
      Boolean(task.priority) && tag(`priority ${task.priority}`, task.priority > 0 ? "busy" : "plain"),
      task.waits_for?.length > 0 && tag(`after ${task.waits_for.join(", ")}`),
      ["failed", "cancelled"].includes(task.status) && tag(task.status, task.status === "failed" ? "bad" : "plain"),
    ),
    h("span.task-title", task.title),
    task.reason && h("span.reason", task.reason),
    h("span.actions.spread.hint", h("span", who, notes), h("span", task.age)),
  );
}

function drawTask({ task, texts }) {
  const note = ({ author, time, text }) => h("li", h("b", author), h("span.hint", clock(time)), h("p", text));
  return [
    h("div", status(task.status)),
    facts([
      ["From", task.sender],
      ["For", task.to],
      ["Holder", task.holder],
      ["Lease ends", lease(task) && moment(task.lease_ends)],
      ["After", task.after?.join(", ")],
      ["Reason", task.reason],
      ["Added", moment(task.created)],
    ]),
    section("Instruction", h("p.prose", texts.instruction)),
    texts.context && section("Context", code(texts.context)),
    texts.result && section("Result", code(texts.result)),
    texts.notes && section("Notes", h("ul.talk", texts.notes.map(note))),
  ];
}

function openTask(id) {
  const { show, signal } = panel("drawer", `Task ${id}`);
  const details = h(".stack");
  const actions = h(".actions");
  const [problem, report] = errorArea();
  const reply = textarea({ name: "note", required: true });
  const change = async (status) => {
    await ask("ChangeTask", { id, status, note: reply.value });
    reply.value = "";
  };
  const drawActions = (status) => [
    submit("Add note"),
    ["blocked", "failed", "cancelled"].includes(status) && button("Offer again", () => change("open")),
    !COLUMNS.done.includes(status) && button("Cancel task", () => change("cancelled"), "danger"),
  ];
  const addNote = () => change(null);
  show(problem, details, form(addNote, field("Reply", reply), actions));
  const load = async () => {
    const shown = await ask("ShowTask", { id });
    redraw(details, shown, drawTask);
    redraw(actions, shown.task.status, drawActions);
  };
  watch(["board"], load, signal, report);
}

function addTask() {
  const { show, close, buttons } = panel("dialog", "Add a task");
  const add = async (values) => {
    const parsed = { priority: Number(values.get("priority")), after: names(values.get("after")) };
    const { task } = await ask("AddTask", { ...Object.fromEntries(values), ...parsed });
    close();
    return `Added ${task.id}.`;
  };
  const where = h(
    ".columns",
    field("For", input({ name: "to", placeholder: "anyone" })),
    field("After", input({ name: "after", placeholder: "T1, T2" })),
    field("Priority", input({ name: "priority", type: "number", placeholder: "0" })),
  );
  const what = field("Instruction", textarea({ name: "instruction", required: true, autofocus: true, rows: 4 }));
  const hint = "What the agent needs to know, such as files or earlier findings.";
  show(form(add, what, field("Context", textarea({ name: "context" }), hint), where, buttons("Add task")));
}

function column(name, reload) {
  const total = h("span.hint");
  const cards = h(".cards");
  const foot = h("div");
  let wanted = PAGE;
  let tasks = [];
  const withAge = (task) => ({ ...task, age: lease(task) || ago(task.updated) });
  const draw = () => sync(cards, tasks.map(withAge), drawCard);
  const showMore = () => {
    wanted += PAGE;
    reload();
  };
  async function load() {
    const parts = await Promise.all(COLUMNS[name].map((status) => tasksOf(status, wanted)));
    const all = parts.reduce((sum, part) => sum + part.total, 0);
    tasks = parts
      .flatMap((part) => part.tasks)
      .sort((a, b) => b.created - a.created)
      .slice(0, wanted);
    fill(total, count(all));
    redraw(foot, all > tasks.length, (more) => more && button("Show more", showMore, "quiet.small"));
    draw();
    return all;
  }
  const tone = { running: "busy", blocked: "warn", done: "good" }[name] ?? "plain";
  const head = h("h2", h(`span.status.${tone}`, name === "done" ? "Finished" : capital(name)), total);
  return { load, draw, element: h("section.column", head, cards, foot) };
}

function messages() {
  const list = h("ul.talk");
  const to = input({ name: "to", value: "all", required: true, "aria-label": "To", title: "An agent's name, or all" });
  const text = input({ name: "text", required: true, "aria-label": "Message", placeholder: "Write to your agents" });
  const replyTo = (sender) => {
    to.value = sender;
    text.focus();
  };
  const drawMail = (mail) =>
    h(
      "li",
      h("b", mail.sender),
      h("span.hint", `to ${mail.to} · ${clock(mail.time)}`),
      mail.task && tag(`${mail.task} ${mail.status}`),
      mail.sender !== "owner" && button("Reply", () => replyTo(mail.sender), "quiet.small"),
      h("p", mail.text),
    );
  const send = async (values) => {
    await ask("PostMail", Object.fromEntries(values));
    text.value = "";
  };
  const load = async () => sync(list, ((await ask("ListMail")).messages ?? []).reverse(), drawMail);
  const compose = form(send, h(".actions.compose", h("span.hint", "To"), to, text, submit("Send", "")));
  return { load, element: section("Messages", h(".card.padded.stack", compose, list)) };
}

export function mount(signal) {
  const about = "Tasks that your agents hand to each other, and to you.";
  if (!store.state.board) {
    const off = emptyCard("board", "The board is off", "Set board.enabled to true in the config file.");
    return [heading("Board", about), off];
  }
  const columns = Object.keys(COLUMNS).map((name) => column(name, () => reload()));
  const mail = messages();
  const [problem, report] = errorArea();
  const lanes = h(".lanes", ...columns.map((each) => each.element));
  const none = emptyCard("board", "No tasks yet", "Add one, and any agent with the board grant can take it.");
  lanes.hidden = none.hidden = true;
  const load = async () => {
    const [totals] = await Promise.all([Promise.all(columns.map((each) => each.load())), mail.load()]);
    none.hidden = totals.some(Boolean);
    lanes.hidden = !none.hidden;
  };
  const reload = watch(["board"], load, signal, report);
  on("tick", () => columns.forEach((each) => each.draw()), signal);
  const add = button([icon("plus"), "Add task"], addTask, "primary");
  return [heading("Board", about, add), problem, lanes, none, mail.element];
}
