// The audit view: its tabs and filters, which live in the address, and the loading of its results.

import { get } from "./api.js";
import { callsView } from "./audit_calls.js";
import { filtersOf, isNarrowed, linkTo, NARROWING, searchWith, setSearch } from "./audit_search.js";
import { byId, el, fill, set } from "./dom.js";
import { empty } from "./parts.js";
import { go } from "./route.js";
import { rulesView } from "./rules.js";
import { timelineView } from "./timeline.js";

const TABS = {
  calls: { path: "audit", view: callsView },
  timeline: { path: "audit/timeline", view: timelineView },
  rules: { path: "audit/rules", view: rulesView },
};
const TYPING_MS = 250;
const CUSTOM = "custom";

const form = byId("audit-filters");
const fields = form.elements;
const results = byId("findings");
/** What is on screen or on its way: the question, the means to drop it, and then its answer. */
let shown = null;
/** The field that is being typed in. Its keystrokes make one step of the browser's history. */
let typingIn = null;
let isKeystroke = false;

export const auditKey = (key) =>
  key === "/" && (() => (fields.q.offsetParent ? fields.q : fields.session).focus());

export function showAudit(search) {
  const tab = Object.hasOwn(TABS, search.tab ?? "") ? search.tab : "calls";
  setSearch(search);
  showTabs(tab);
  showFilters(search, tab);
  if (!isKeystroke) typingIn = null;

  const { log, session, cursor } = search;
  const query = { ...(tab === "timeline" ? { log, session } : filtersOf(search)), cursor };
  const question = JSON.stringify([tab, query]);
  const isOnlySorted = shown?.answer && shown.question === question && shown.sort !== search.sort;
  if (isOnlySorted) return present(tab, set(shown, { sort: search.sort }).answer, search);
  shown?.dropped.abort();
  shown = { question, sort: search.sort, dropped: new AbortController() };
  load(shown, tab, query, search);
}

async function load(mine, tab, query, search) {
  const { signal } = mine.dropped;
  // Rows that stayed while the answer is on its way would be read as the new filter's.
  if (results.contains(document.activeElement)) {
    results.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  wait("Searching…");
  if (isKeystroke) await new Promise((resume) => setTimeout(resume, TYPING_MS));
  const given = Object.entries({ ...query, progress: "1" }).filter(([, value]) => value);
  // With no session, the timeline offers those of the newest calls.
  const path = tab === "timeline" && !query.session ? TABS.calls.path : TABS[tab].path;
  while (!signal.aborted) {
    let answer;
    try {
      answer = await get(path, given, signal);
    } catch (error) {
      if (!signal.aborted) finish(error.message, failure(error));
      return;
    }
    if (signal.aborted) return;
    if (!answer.indexing) return present(tab, (mine.answer = answer), search);
    // The server holds each of these answers for a moment, which paces the loop.
    showProgress(answer.indexing);
  }
}

function present(tab, answer, search) {
  showLogs(answer);
  if (!answer.log) {
    const advice = "Add an audit rule that writes to a file or to the store.";
    return finish("No audit log", empty("No audit log", advice));
  }
  suggest(answer);
  const focused = results.contains(document.activeElement) && document.activeElement.id;
  const { summary, content } = TABS[tab].view(answer, search);
  finish(summary, content);
  if (focused) byId(focused)?.focus();
}

const failure = ({ message }) =>
  el("div.card.empty", el("p.error", message), set(el("a", "Start a new search"), { href: "#audit" }));

function wait(text) {
  results.ariaBusy = "true";
  fill(results, el("div.card.empty.loading", el("p", text)));
  fill(byId("audit-status"));
}

function finish(summary, content) {
  results.ariaBusy = "false";
  fill(results, content);
  fill(byId("audit-status"), summary);
}

function showProgress({ done, total }) {
  if (!results.querySelector("progress")) {
    const bar = set(el("progress"), { ariaLabel: "Indexing the log" });
    const why = "The first search reads all of it. Later ones read only what is new.";
    fill(results, el("div.card.empty", el("h2", "Indexing the log"), el("p", why), bar));
    fill(byId("audit-status"), "Indexing the log");
  }
  if (total) set(results.querySelector("progress"), { max: total, value: done });
}

function showTabs(current) {
  for (const link of byId("audit-tabs").children) {
    const { tab } = link.dataset;
    link.href = linkTo({ tab: tab === "calls" ? "" : tab });
    link.ariaCurrent = tab === current ? "page" : null;
  }
  form.classList.toggle("one-session", current === "timeline");
}

function showFilters(search, tab) {
  for (const name of ["q", "session", "user", "tool", "rule", "verdict"]) {
    // Setting the same value again would move the caret.
    if (fields[name].value !== (search[name] ?? "")) fields[name].value = search[name] ?? "";
  }
  const { since = "", until = "" } = search;
  const isPreset = !until && [...fields.period.options].some(({ value }) => value === since);
  const isBeingSet = fields.period.value === CUSTOM && form.contains(document.activeElement);
  fields.period.value = isPreset && !isBeingSet ? since : CUSTOM;
  byId("audit-times").hidden = fields.period.value !== CUSTOM;
  for (const [name, text] of Object.entries({ since, until })) {
    if (fields[name] !== document.activeElement) fields[name].value = localTime(text);
  }
  const clear = byId("audit-clear");
  clear.hidden = tab === "timeline" || !isNarrowed(search);
  clear.href = linkTo(Object.fromEntries(NARROWING.map((name) => [name, ""])));
}

/** An ISO time as a field takes it, in this browser's zone. One with no offset is in UTC. */
function localTime(text) {
  if (!/^\d{4}-\d\d-\d\d/.test(text)) return "";
  const date = new Date(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
  if (Number.isNaN(date.getTime())) return "";
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

function showLogs({ logs, log, is_hooks_log: isHooks }) {
  fill(fields.log, logs.map((id) => set(el("option", id), { value: id })));
  set(fields.log, { value: log, hidden: logs.length < 2 });
  byId("audit-source").hidden = !isHooks;
}

/** Offers the names in an answer as completions, since a filter must match a name whole. */
function suggest({ decisions = [], rules = [] }) {
  for (const name of ["session", "user", "tool", "rule"]) {
    const { list } = fields[name];
    const known = new Set([...list.options].map(({ value }) => value));
    for (const value of new Set([...decisions, ...rules].map((each) => each[name]))) {
      if (value && !known.has(value)) list.append(set(el("option"), { value }));
    }
  }
}

function changesOf({ name, type, value }) {
  if (name === "period") return value === CUSTOM ? { since: "" } : { since: value, until: "" };
  return { [name]: type === "datetime-local" && value ? new Date(value).toISOString() : value };
}

form.oninput = ({ target }) => {
  if (!target.validity.valid) return;
  isKeystroke = target.matches("input");
  const changes = changesOf(target);
  const replace = typingIn === target || linkTo(changes) === location.hash;
  go("audit", searchWith(changes), { replace });
  typingIn = isKeystroke ? target : null;
  isKeystroke = false;
};
form.onsubmit = (event) => {
  event.preventDefault();
  go("audit", searchWith({}), { replace: true });
};
