// Calls that wait for the owner, each shown in full.

import { ask } from "../lib/api.js";
import { fill, h, hasUnseen, redraw, sync } from "../lib/dom.js";
import { now, span } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { on, store, waiting } from "../lib/store.js";
import {
  button,
  code,
  diff,
  emptyCard,
  form,
  heading,
  input,
  notice,
  section,
  select,
  submit,
  table,
} from "../lib/widgets.js";

export const title = "Approvals";

const LENGTHS = [
  ["0", "just this once"],
  ["900", "for 15 minutes"],
  ["3600", "for 1 hour"],
  ["28800", "for 8 hours"],
];
const ARMING_MS = 500;
const announced = new Map();

/** Raises a notification for each new request, while the owner looks elsewhere. */
export function announce() {
  for (const [id, notification] of announced) {
    if (waiting().some((each) => each.id === id)) continue;
    notification?.close();
    announced.delete(id);
  }
  for (const { id, label, tool, reason } of waiting().filter((each) => !announced.has(each.id))) {
    const unseen = !document.hasFocus() || location.hash !== "#approvals";
    const wanted = unseen && window.Notification?.permission === "granted";
    const notification = wanted
      ? new Notification(`${label} asks to use ${tool}`, { body: reason, tag: id, icon: "/mark.svg" })
      : null;
    notification?.addEventListener("click", () => {
      window.focus();
      location.hash = "approvals";
    });
    announced.set(id, notification);
  }
}

function drawRequest({ id, label, key, machine, tool, reason, preview, kind, expires }) {
  const scope = h("p.hint", { hidden: true }, `${label} could then do this unasked on ${machine}: `, h("code", kind));
  const length = select({ "aria-label": "Allow", onchange: () => (scope.hidden = length.value === "0") }, LENGTHS);
  const approve = () => ask("Approve", { id, for_sec: Number(length.value) }).then(() => "Approved.");
  const deny = (values) => ask("Deny", { id, reason: values.get("reason") }).then(() => "Denied.");
  const placeholder = "Reason for the agent (optional)";
  const why = input({ name: "reason", placeholder, "aria-label": "Reason", maxlength: 2000 });
  return h(
    "article.card.request",
    h(
      "header",
      h("h2", h("span", { title: key }, label), h("span.soft", " asks to use "), tool, h("span.soft", " on "), machine),
      h("span.hint", { "data-expires": expires }),
    ),
    h("p", reason),
    /^--- .*\n\+\+\+ .*\n@@ /.test(preview) ? diff(preview) : code(preview),
    hasUnseen(preview) && notice("This holds characters that are normally invisible. Each is shown as a mark."),
    scope,
    h(
      "footer",
      h(".actions", button("Approve", approve, "primary.approve"), length),
      form(deny, h(".actions", why, submit("Deny", "danger"))),
    ),
  );
}

function drawAllowances(allowances) {
  const withdraw = (id) => button("Withdraw", () => ask("Deny", { id }).then(() => "Withdrawn."), "small");
  const row = ({ id, label, machine, kind, expires }) =>
    h(
      "tr",
      h("td", h("b", label)),
      h("td", machine),
      h("td", h("code", kind)),
      h("td.soft", { "data-expires": expires }),
      h("td.end", withdraw(id)),
    );
  const heads = ["Agent", "Machine", "May do unasked", "Time"];
  return allowances.length > 0 && section("Allowed for a while", table(heads, h("tbody", allowances.map(row))));
}

export function mount(signal) {
  const list = h(".stack");
  const none = h("div");
  const allowed = h("div");
  let order = [];
  let arming;

  // A request that slides under the pointer must not get the click that was meant for another.
  function disarm() {
    const set = (disabled) => list.querySelectorAll(".approve").forEach((control) => (control.disabled = disabled));
    set(true);
    clearTimeout(arming);
    arming = setTimeout(set, ARMING_MS, false);
  }

  function countDown() {
    for (const place of [list, allowed].flatMap((part) => [...part.querySelectorAll("[data-expires]")])) {
      fill(place, `${span(place.dataset.expires - now())} left`);
    }
  }

  function draw() {
    sync(list, waiting(), drawRequest);
    if (order.some((id, index) => waiting()[index]?.id !== id)) disarm();
    order = waiting().map((each) => each.id);
    const next = "When an agent wants to delete, reach the network or leave the sandbox, it asks here first.";
    const rules = h("a.button", { href: "#settings" }, "Choose what asks");
    redraw(none, !order.length, (idle) => idle && emptyCard("approvals", "Nothing waits for you", next, rules));
    redraw(allowed, store.state.approvals?.allowances ?? [], drawAllowances);
    countDown();
  }

  const notify = button([icon("bell"), "Notify me"], async () => {
    if ((await Notification.requestPermission()) !== "granted")
      throw new Error("The browser blocks notifications from this page.");
    notify.remove();
    return "You will be notified while this page is open.";
  });
  on("state", draw, signal);
  on("tick", countDown, signal);
  draw();
  const mayAsk = window.Notification && Notification.permission !== "granted";
  return [heading("Approvals", "What you read here is exactly what runs.", mayAsk && notify), list, none, allowed];
}
