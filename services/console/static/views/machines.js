// The machines behind the bridge, their MCP servers, and the way in.

import { ask, post } from "../lib/api.js";
import { h, redraw, sync } from "../lib/dom.js";
import { capital, clock, machineOf, plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { machines, on, store } from "../lib/store.js";
import {
  button,
  code,
  confirm,
  copyable,
  emptyCard,
  facts,
  heading,
  notice,
  section,
  status,
  table,
} from "../lib/widgets.js";

export const title = "Machines";

function drawMachine({ id, facts: known = {}, warnings = [], presence }) {
  const reconnect = () => ask("ReconnectMachine", { name: id }).then((reply) => reply.text);
  const text = "It leaves this list and its name is free again. Its key stays good until you revoke it.";
  const forget = () =>
    confirm(`Forget ${id}?`, text, "Forget", () => ask("ForgetMachine", { name: id }).then((reply) => reply.text));
  const since = clock(presence.since) + (presence.address ? ` from ${presence.address}` : "");
  return h(
    "article.card.padded.stack",
    h(
      "header.actions",
      icon("machines"),
      h("h3", id),
      status(presence.online ? "online" : "away"),
      h("span.gap"),
      presence.online ? button("Reconnect", reconnect, "small") : id !== "local" && button("Forget", forget, "small"),
    ),
    facts([
      ...Object.entries(known).map(([name, fact]) => [name === "os" ? "System" : capital(name), fact]),
      [presence.online ? "Connected" : "Last seen", since],
    ]),
    warnings.map((warning) => notice(warning)),
  );
}

function drawServer({ target, name, state, detail, runs, tools = 0 }) {
  const restart = async () => {
    const { servers = [] } = await ask("RefreshServers", { server: name, restart: true }, target);
    if (servers.find((each) => each.name === name)?.state !== "ready")
      throw new Error(`${name} did not start. Its last error is in the list.`);
    return `${name} is ready.`;
  };
  return h(
    "tr",
    h("td.lead", h("b", name), h("code.hint", runs), detail && code(detail)),
    h("td.tight", { "data-name": "Machine" }, machineOf(target) || "local"),
    h("td.tight", { "data-name": "State" }, status(state)),
    h("td.tight", { "data-name": "Offers" }, plural(tools, "tool")),
    h("td.end", button("Restart", restart, "small", { "aria-label": `Restart ${name}` })),
  );
}

function openTunnel() {
  const text =
    "Anyone on the internet can then reach the gateway through Cloudflare, and still needs a key. This console stays private.";
  confirm("Open a tunnel?", text, "Open tunnel", async () => {
    const { problem } = await post("tunnel");
    if (problem) throw new Error(problem);
  });
}

function drawAddress({ gateway: { host, port, url }, tunnel }) {
  const open = tunnel.state === "off" && button("Open a tunnel", openTunnel, "small");
  return [
    facts([
      ["Gateway", h("code", `http://${host}:${port}/mcp`)],
      ["Public", (url || tunnel.gateway) && h("code", `${url || tunnel.gateway}/mcp`)],
      ["Tunnel", h(".actions", status(tunnel.state), open)],
    ]),
    tunnel.problem && notice(tunnel.problem, "bad"),
    tunnel.stranded?.length > 0 &&
      notice(`These still have an earlier address, so connect them again: ${tunnel.stranded.join(", ")}.`),
  ];
}

export function mount(signal) {
  const cards = h(".machine-cards");
  const address = h(".card.padded.stack");
  const body = h("tbody");
  const warnings = h(".stack");
  const listing = table(["Server", "Machine", "State", "Offers"], body);
  const next = "Bring over those that your other tools already know:";
  const none = emptyCard("box", "No MCP servers", next, copyable("hawser servers import"));

  function draw() {
    const { offers, gateway, servers, tunnel } = store.state;
    const named = machines().map((offer) => ({ ...offer, id: machineOf(offer.target) }));
    named.sort((a, b) => (b.id === "local") - (a.id === "local") || a.id.localeCompare(b.id));
    sync(cards, named, drawMachine);
    const rows = servers.map((server) => ({ ...server, id: `${server.target} ${server.name}` }));
    sync(body, rows, drawServer);
    none.hidden = servers.length > 0;
    listing.hidden = !none.hidden;
    redraw(address, { gateway, tunnel }, drawAddress);
    const workers = offers.filter((offer) => !offer.presence && offer.target !== "tunnel");
    const texts = workers.flatMap((offer) => offer.warnings ?? []);
    redraw(warnings, texts, (all) => all.map((text) => notice(text)));
  }

  on("state", draw, signal);
  draw();
  const join = h(
    "p.hint",
    "To add a machine, ",
    h("a", { href: "#agents" }, "create a key"),
    " that may offer its shell or files, and run its login line there.",
  );
  return [
    heading("Machines and servers", "What stands behind the bridge, and how it is reached."),
    section("Machines", cards, join),
    section("MCP servers", listing, none),
    section("Addresses", address),
    warnings,
  ];
}
