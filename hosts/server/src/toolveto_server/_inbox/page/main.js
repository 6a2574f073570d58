// Signing in, switching views, and the keyboard.

import { get, token } from "./api.js";
import { auditKey, showAudit } from "./audit.js";
import { byId, fill } from "./dom.js";
import { showHistory } from "./history.js";
import { pendingKey, showPending, startPending } from "./pending.js";
import { rememberRoute, restoreRoute, route } from "./route.js";

const VIEWS = {
  pending: { show: showPending, key: pendingKey },
  history: { show: showHistory },
  audit: { show: showAudit, key: auditKey },
};
let current = null;
let started = false;

async function signIn() {
  let person;
  try {
    person = await get("me");
  } catch (error) {
    return askForToken(token.get() ? error.message : undefined);
  }
  const groups = person.groups.length > 0 && ` · ${person.groups.join(", ")}`;
  fill(byId("person"), person.name, groups);
  // What is listed, and who may answer it, was read with the earlier token.
  if (started) return location.reload();
  started = true;
  byId("sign-in").hidden = true;
  document.body.classList.add("known");
  switchView();
  startPending();
}

function askForToken(why = "That token is not known. A printed one ends when its inbox stops.") {
  current = null;
  rememberRoute();
  document.body.classList.remove("known");
  for (const name in VIEWS) byId(`${name}-view`).hidden = true;
  fill(byId("sign-in-error"), why);
  byId("sign-in").hidden = false;
  byId("token").focus();
}

function switchView() {
  const { view: wanted, parameters } = route();
  rememberRoute();
  current = Object.hasOwn(VIEWS, wanted) ? wanted : "pending";
  for (const name in VIEWS) byId(`${name}-view`).hidden = name !== current;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${current}` ? "page" : null;
  }
  VIEWS[current].show(parameters);
}

/** Moves a token out of the address bar, where it could be seen or bookmarked. */
function takeTokenFromAddress() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    token.set(given);
    restoreRoute();
  }
  return Boolean(given);
}

function onKey(event) {
  if (event.key === "Escape") return event.target.blur();
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (!current || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  // A key that is held down must not answer one request after another.
  if (event.repeat && !"jk".includes(event.key)) return;
  const view = Object.keys(VIEWS)[event.key - 1];
  const action = view ? () => (location.hash = view) : VIEWS[current].key?.(event.key);
  if (action) {
    event.preventDefault();
    action();
  }
}

addEventListener("keydown", onKey);
addEventListener("hashchange", () => (takeTokenFromAddress() ? signIn() : current && switchView()));
addEventListener("token-refused", () => {
  token.forget();
  if (current) askForToken();
});
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set(byId("token").value);
  byId("token").value = "";
  signIn();
};
byId("sign-out").onclick = () => {
  token.forget();
  location.reload();
};

takeTokenFromAddress();
if (token.get()) signIn();
else askForToken("");
