// The live list. News only adds rows at its end or greys them; rows move when the person acts.

import { get } from "./api.js";
import { byId, fill } from "./dom.js";
import { toast, trouble } from "./notices.js";
import { isAbandoned, progress, useOf } from "./outcome.js";
import { titleOf } from "./parts.js";
import { PendingRequest } from "./request.js";
import { go, route } from "./route.js";
import { setClock } from "./time.js";

const POLL_MS = 700;
const TICK_MS = 250;

const view = byId("pending-view");
const answeredHere = new Set();
let items = [];
let chosen = null;
let version = "";
// On a narrow screen a request takes the list's place. This is where the list was left.
let listPlace = null;

export function startPending() {
  byId("tidy").onclick = tidy;
  byId("back").onclick = backToList;
  setInterval(() => items.forEach((item) => item.tick()), TICK_MS);
  poll();
}

/** Shows the list, or the request that the address names. */
export function showPending({ request: id }) {
  const item = items.find((each) => each.request.id === id);
  if (item) return read(item);
  if (id) return version && find(id);
  const wasReading = view.classList.contains("reading");
  view.classList.remove("reading");
  if (!chosen) chooseFirst();
  chosen?.form.arm();
  if (wasReading && listPlace !== null) {
    scrollTo(0, listPlace);
    chosen?.row.focus({ preventScroll: true });
  }
}

const wantedId = () => route().view === "pending" && route().parameters.request;

/** A link must never seem to lead to another request than the one that it names. */
async function find(id) {
  choose();
  try {
    const request = await get(`requests/${encodeURIComponent(id)}`);
    const item = items.find((each) => each.request.id === id) ?? add(request);
    recount();
    if (wantedId() === id) read(item);
  } catch (error) {
    if (wantedId() === id) toast(error.message);
  }
}

function open(item) {
  const leavesList = !byId("detail").parentElement.offsetParent;
  if (leavesList) listPlace = scrollY;
  go("pending", { request: item.request.id }, { replace: !leavesList });
  if (!leavesList) return item.row.scrollIntoView({ block: "nearest" });
  history.replaceState({ followsList: true }, "");
  byId("back").focus({ preventScroll: true });
}

function read(item) {
  view.classList.add("reading");
  choose(item);
}

function backToList() {
  const { followsList } = history.state ?? {};
  // The list shows at once, and a second call does not go back twice.
  history.replaceState(null, "");
  if (followsList) {
    showPending({});
    history.back();
  } else {
    go("pending", {}, { replace: true });
  }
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
    const isFirst = !version;
    if (news.requests) merge(news.requests);
    version = news.version;
    if (isFirst && wantedId()) showPending(route().parameters);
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
  const listed = new Map(items.map((item) => [item.request.id, item]));
  for (const item of items) {
    if (!item.ending && !waiting.has(item.request.id)) item.closedElsewhere();
  }
  for (const request of requests) {
    // A list that was read just before an answer still has its request.
    if (listed.has(request.id)) listed.get(request.id).follow(request);
    else if (!answeredHere.has(request.id)) add(request);
  }
  if (!chosen && !wantedId()) chooseFirst();
  recount();
}

function add(request) {
  const item = new PendingRequest(request, { onChosen: open, onAnswered });
  items.push(item);
  byId("queue").append(item.row);
  return item;
}

function onAnswered(item, answered) {
  const title = titleOf(answered);
  if (answered.status === "pending") {
    item.follow(answered);
    toast(`${title}: ${progress(answered)} It waits for someone else.`);
    return recount();
  }
  answeredHere.add(answered.id);
  item.ending = answered.status;
  // A caller that is waiting takes the answer in a moment, so there is nothing to add.
  const use = answered.caller === "waiting" ? "" : useOf(answered);
  toast(`${title}: ${answered.status}${answered.always ? ", always" : ""}. ${use}`);
  tidy();
  if (answered.status !== "rejected") warnIfUnused(answered);
}

/** A program that died just before the answer counts as waiting for some seconds more. */
async function warnIfUnused(request) {
  if (request.caller !== "waiting" || request.used) return;
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  const later = await get(`requests/${request.id}`).catch(() => null);
  if (later && isAbandoned(later)) toast(`${titleOf(later)}: ${later.status}. ${useOf(later)}`);
  else if (later) warnIfUnused(later);
}

function tidy() {
  items = items.filter((item) => !item.ending);
  items.sort(({ request: a }, { request: b }) => b.priority - a.priority || a.created - b.created);
  fill(byId("queue"), items.map((item) => item.row));
  recount();
  if (items.includes(chosen)) return;
  chooseFirst();
  if (wantedId()) backToList();
}

const chooseFirst = () => choose(items.find((item) => item.needsMe) ?? items[0]);

function choose(item = null) {
  chosen?.row.removeAttribute("aria-current");
  chosen = item;
  item?.row.setAttribute("aria-current", "true");
  fill(byId("detail"), item?.show());
  if (view.hidden) return;
  scrollTo(0, 0);
  byId("detail").querySelector(".signed .change")?.scrollIntoView({ block: "nearest" });
}

function recount() {
  const count = items.filter((item) => item.needsMe).length;
  const others = items.filter((item) => !item.ending).length - count;
  fill(byId("queue-title"), others ? `${count} of ${count + others} waiting for you` : "Waiting for you");
  fill(byId("count"), count > 99 ? "99+" : count).classList.toggle("some", count > 0);
  document.title = `${count ? `(${count}) ` : ""}toolveto inbox`;
  byId("tidy").hidden = count + others === items.length;
  view.classList.toggle("busy", items.length > 0);
}
