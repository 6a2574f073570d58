// Switching views, and the keyboard.

import { auditKey, showAudit } from "./audit.js";
import { byId } from "./dom.js";
import { historyKey, showHistory } from "./history.js";
import { pendingKey, showPending, startPending } from "./pending.js";
import { rememberRoute, route } from "./route.js";
import { startSignIn } from "./signin.js";

const VIEWS = {
  pending: { show: showPending, key: pendingKey },
  history: { show: showHistory, key: historyKey },
  audit: { show: showAudit, key: auditKey },
};
let current = null;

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
addEventListener("hashchange", () => current && switchView());

startSignIn({
  entered() {
    switchView();
    startPending();
  },
  left() {
    current = null;
    for (const name in VIEWS) byId(`${name}-view`).hidden = true;
  },
});
