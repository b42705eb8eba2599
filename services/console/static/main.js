// Logs in, then draws the frame and the view that the address names.

import { forgetLogin, hasLogin, LoggedOut, logIn } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { follow, refreshState } from "./lib/store.js";
import { copyable, notice } from "./lib/widgets.js";
import { applyTheme, showFrame } from "./frame.js";

function showLogin(problem = "") {
  document.title = "Log in · Hawser";
  const card = h(
    ".login-card",
    h("img", { src: "/mark.svg", alt: "", width: 44, height: 44 }),
    h("h1", "Log in to Hawser"),
    h("p", "Run this on the bridge's machine, and open the link that it prints."),
    copyable("hawser console"),
    problem && notice(problem),
  );
  fill(document.body, h("main.login", card));
}

const linkCode = () => new URLSearchParams(location.hash.slice(1)).get("login");

async function start() {
  let problem = "";
  if (linkCode()) {
    const code = linkCode();
    history.replaceState(null, "", "/");
    await logIn(code).catch((error) => (problem = error.message));
  }
  if (!hasLogin()) return showLogin(problem);
  try {
    await refreshState();
  } catch (error) {
    if (!(error instanceof LoggedOut)) {
      setTimeout(start, 2000);
      return fill(document.body, h("main.login", notice(error.message)));
    }
    forgetLogin();
    return showLogin(problem);
  }
  showFrame();
  await follow();
  location.reload();
}

addEventListener("hashchange", () => linkCode() && location.reload());
applyTheme();
start();
