// The live list. News only adds rows at its end or greys them; rows move when the person acts.

import { get } from "./api.js";
import { byId, fill } from "./dom.js";
import { toast, trouble } from "./notices.js";
import { titleOf } from "./parts.js";
import { PendingRequest } from "./request.js";
import { setClock } from "./time.js";

const POLL_MS = 700;
const TICK_MS = 250;

const view = byId("pending-view");
const answeredHere = new Set();
let items = [];
let chosen = null;
let version = "";

export function startPending() {
  byId("tidy").onclick = tidy;
  byId("back").onclick = () => view.classList.remove("reading");
  setInterval(() => items.forEach((item) => item.tick()), TICK_MS);
  poll();
}

export function showPending() {
  chosen?.form.arm();
}

/** What a key does here, if anything. */
export function pendingKey(key) {
  const step = { j: 1, k: -1 }[key];
  const next = step && items[items.indexOf(chosen) + step];
  if (next) return () => open(next);
  // On a narrow screen, the list can be showing instead of the request.
  if (!chosen || !byId("detail").offsetParent) return null;
  // Someone is typing outside the comment box. The "a" in their next word must not approve.
  if (!chosen.form.keys[key] && /^\p{L}$/u.test(key)) chosen.form.arm();
  return chosen.form.keys[key];
}

async function poll() {
  try {
    const news = await get("pending", { version });
    setClock(news.now);
    if (news.requests) merge(news.requests);
    version = news.version;
    byId("nothing").hidden = false;
    trouble();
  } catch (error) {
    byId("nothing").hidden = true; // Nobody knows that now.
    trouble(`${error.message} Trying again…`);
  }
  setTimeout(poll, POLL_MS);
}

function merge(requests) {
  const waiting = new Set(requests.map((each) => each.id));
  const listed = new Set(items.map((item) => item.request.id));
  for (const item of items) {
    if (!item.ending && !waiting.has(item.request.id)) item.closedElsewhere();
  }
  for (const request of requests) {
    // A list that was read just before an answer still has its request.
    if (listed.has(request.id) || answeredHere.has(request.id)) continue;
    const item = new PendingRequest(request, { onChosen: open, onAnswered });
    items.push(item);
    byId("queue").append(item.row);
  }
  if (!chosen) choose(items[0]);
  recount();
}

function onAnswered(item, answered) {
  answeredHere.add(answered.id);
  item.ending = answered.status;
  toast(`${titleOf(answered)}: ${answered.status}${answered.always ? ", always" : ""}.`);
  tidy();
}

function tidy() {
  items = items.filter((item) => !item.ending);
  items.sort(({ request: a }, { request: b }) => b.priority - a.priority || a.created - b.created);
  fill(byId("queue"), items.map((item) => item.row));
  if (!items.includes(chosen)) {
    view.classList.remove("reading");
    choose(items.find((item) => item.request.may_answer) ?? items[0]);
  }
  recount();
}

function open(item) {
  view.classList.add("reading");
  choose(item);
  item.row.scrollIntoView({ block: "nearest" });
}

function choose(item = null) {
  chosen?.row.removeAttribute("aria-current");
  chosen = item;
  item?.row.setAttribute("aria-current", "true");
  fill(byId("detail"), item?.show());
  if (!view.hidden) scrollTo(0, 0);
}

function recount() {
  const count = items.filter((item) => !item.ending).length;
  fill(byId("count"), count > 99 ? "99+" : count).classList.toggle("some", count > 0);
  document.title = `${count ? `(${count}) ` : ""}toolveto inbox`;
  byId("tidy").hidden = count === items.length;
  view.classList.toggle("busy", items.length > 0);
}
