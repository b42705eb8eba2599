// What is always in sight: the views' names, what is exposed, and the switches that stop it.

import { ask, forgetLogin, post } from "./lib/api.js";
import { fill, h, redraw } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { offerOf, on, refreshState, store, waiting } from "./lib/store.js";
import { button, iconButton } from "./lib/widgets.js";
import * as activity from "./views/activity.js";
import * as agents from "./views/agents.js";
import * as approvals from "./views/approvals.js";
import * as board from "./views/board.js";
import * as changes from "./views/changes.js";
import * as machines from "./views/machines.js";
import * as settings from "./views/settings.js";
import * as tools from "./views/tools.js";

const VIEWS = { activity, approvals, changes, board, agents, machines, tools, settings };
const THEME = "hawser.theme";
const LOOPBACK = ["127.0.0.1", "localhost", "::1"];

const viewName = () => Object.keys(VIEWS).find((name) => location.hash === `#${name}`) ?? "activity";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((localStorage.getItem(THEME) ?? system) !== system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, system === "dark" ? "light" : "dark");
  applyTheme();
}

async function logOut() {
  const ended = post("logout");
  forgetLogin();
  await ended;
  location.reload();
}

function exposure() {
  const facts = offerOf("machine:local")?.facts ?? {};
  const tunnel = store.state.tunnel;
  const { host, url } = store.state.gateway;
  const outside = (tunnel.state === "up" && tunnel.gateway) || url || (LOOPBACK.includes(host) ? "" : host);
  const reach =
    outside.replace("https://", "") || (tunnel.state === "off" ? "this machine only" : `tunnel ${tunnel.state}`);
  const roots = facts.access === "none" ? "none" : facts.roots;
  const chips = [
    ["folder", facts.access === "read-only" ? "Read-only" : "Roots", roots, false],
    ["tools", "Shell", facts.mode ?? facts.shell, false],
    ["box", "Sandbox", facts.sandbox, /^none/.test(facts.sandbox)],
    ["globe", "Reach", reach, Boolean(outside) || tunnel.state !== "off"],
  ];
  return { chips: chips.filter(([, , value]) => value), tunnel: tunnel.state !== "off", paused: store.state.paused };
}

const pathEnd = (path) => (path.length > 20 ? path.replace(/^.+(?=\/[^/]+$)/, "…") : path);

function drawExposure({ chips }) {
  return chips.map(([name, label, value, risky]) =>
    h(
      `a.chip.${name}.${risky ? "risky" : ""}`,
      { href: "#machines", title: `${label}: ${value}` },
      icon(name),
      h("span.chip-label", label),
      h("b", name === "folder" ? value.split(", ").map(pathEnd).join(", ") : value),
    ),
  );
}

function drawSwitches({ tunnel, paused }) {
  const pause = () => ask("SetPaused", { paused: !paused }).then(refreshState);
  const drop = () => ask("SetTunnel", { running: false }).then(() => "The tunnel is down.");
  return [
    tunnel && button("Drop tunnel", drop, "danger"),
    paused
      ? button([icon("play"), "Resume"], pause, "primary")
      : button([icon("pause"), "Pause"], pause, "", { title: "Stop every running call, and refuse new ones" }),
  ];
}

function banners() {
  if (!store.online) return [["bad", "The bridge does not answer, so this page is out of date. Trying again…"]];
  const problems = store.state.problems.map((problem) => ["bad", problem]);
  const paused = ["warn", "Paused. Running calls were stopped, and new ones are refused until you resume."];
  return store.state.paused ? [paused, ...problems] : problems;
}

export function showFrame() {
  const main = h("main", { tabindex: "-1" });
  const chips = h(".chips");
  const switches = h(".actions");
  const alerts = h("div", { role: "status" });
  const badge = h("span.badge");
  const links = Object.entries(VIEWS).map(([name, view]) =>
    h("a", { href: `#${name}` }, icon(name), h("span", view.title), name === "approvals" && badge),
  );
  let mounted;

  function draw() {
    const count = waiting().length;
    document.title = `${count ? `(${count}) ` : ""}${VIEWS[viewName()].title} · Hawser`;
    fill(badge, count > 0 && [count, h("span.offscreen", " waiting")]);
    const { tunnel, paused, ...shown } = exposure();
    redraw(chips, shown, drawExposure);
    redraw(switches, { tunnel, paused }, drawSwitches);
    redraw(alerts, banners(), (all) => all.map(([tone, text]) => h(`p.banner.${tone}`, text)));
  }

  function route() {
    mounted?.abort();
    mounted = new AbortController();
    for (const link of links) link.ariaCurrent = link.hash === `#${viewName()}` ? "page" : null;
    main.className = viewName();
    fill(main, VIEWS[viewName()].mount(mounted.signal));
    scrollTo(0, 0);
    draw();
  }

  const brand = h(".brand", h("img", { src: "/mark.svg", alt: "", width: 26, height: 26 }), "Hawser");
  const extras = h(".extras", iconButton("theme", "Switch theme", switchTheme), iconButton("leave", "Log out", logOut));
  const top = h("header.top", brand, chips, switches, extras, alerts);
  fill(document.body, h(".app", top, h("nav", { "aria-label": "Views" }, links), main));
  on("state", draw);
  on("state", approvals.announce);
  addEventListener("hashchange", () => {
    route();
    main.focus({ preventScroll: true });
  });
  addEventListener("keydown", onShortcut);
  addEventListener("click", dropSecondClick, { capture: true });
  route();
}

/** The first click may be done already, and have put another button under the pointer. */
function dropSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button.button")) return;
  event.preventDefault();
  event.stopPropagation();
}

function onShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const view = Object.keys(VIEWS)[event.key - 1];
  const search = document.querySelector("input[type=search]");
  if (view) location.hash = view;
  if (event.key === "/" && search) {
    event.preventDefault();
    search.focus();
  }
}
