// Closed requests, and the "always" answers that are in force. The search is in the address.

import { get, post } from "./api.js";
import { argumentsView } from "./arguments.js";
import { button, byId, el, fill, set } from "./dom.js";
import { toast } from "./notices.js";
import { statusOf, storyOf, summaryOf } from "./outcome.js";
import { empty, entry, facts, previewOf, reasons, titleOf, whoAsked } from "./parts.js";
import { addressOf, go, route } from "./route.js";
import { moment } from "./time.js";

const PAGE_SIZE = 50;
const TYPING_MS = 200;

const [search, results] = ["history-search", "history-results"].map(byId);
let latest = 0;
let typing;

search.oninput = () => {
  clearRows();
  typing = setTimeout(searchNow, TYPING_MS);
};
byId("history-filter").onsubmit = (event) => {
  event.preventDefault();
  searchNow();
};

export const historyKey = (key) => key === "/" && (() => search.focus());

function searchNow() {
  if (route().view === "history") go("history", { q: search.value }, { replace: true });
}

/** Rows never stay under a search that did not find them, and a late answer brings none back. */
function clearRows() {
  clearTimeout(typing);
  fill(results, set(el("p.quiet", "Loading…"), { role: "status" }));
  return ++latest;
}

export async function showHistory({ q = "", before = "" }) {
  const turn = clearRows();
  if (search.value !== q) search.value = q;
  const content = await get("history", { q, before, limit: PAGE_SIZE })
    .then((found) => page(found, q, before))
    .catch((error) => [el("p.error", error.message), pages(q, before)]);
  if (turn === latest) fill(results, content);
}

function page({ standing, requests, next }, q, before) {
  const showsStanding = standing.length > 0 && !q && !before;
  const nothing =
    q || before
      ? empty("Nothing found", "No closed request fits.")
      : empty("No history yet", "Requests come here once they are answered or time out.");
  return [
    showsStanding && [
      el("h2.section", "“Always” answers in force"),
      el("div.card.standing", standing.map(standingRow)),
      el("h2.section", "Closed requests"),
    ],
    requests.length ? el("div.card.closed-requests", requests.map(requestEntry)) : nothing,
    pages(q, before, next),
  ];
}

function pages(q, before, next) {
  const link = (label, parameters) => set(el("a", label), { href: addressOf("history", parameters) });
  return el("p.history-pages", before && link("← Newest", { q }), next && link("Older →", { q, before: next }));
}

function requestEntry(request) {
  const row = {
    time: request.revoked_at ?? request.closed_at,
    word: statusOf(request),
    title: titleOf(request),
    summary: previewOf(request),
    note: summaryOf(request),
  };
  const element = entry(row, () => [
    el("div.story", storyOf(request).map((sentence) => el("p", sentence))),
    facts({ [request.status === "answered" ? "Answer" : "Comment"]: request.comment }),
    facts({ Tool: request.tool, ...whoAsked(request), Asked: moment(request.created), Request: request.id }),
    reasons(request),
    argumentsView(request.fields),
  ]);
  element.dataset.request = request.id;
  return element;
}

function standingRow(request) {
  const revoke = set(button(".reject", "Revoke"), { disabled: !request.may_revoke });
  revoke.onclick = async () => {
    revoke.disabled = true;
    try {
      const { request: revoked } = await post(`requests/${request.id}/revoke`);
      // The row stays, so that a second click cannot land on the next one.
      fill(revoke, "Revoked");
      for (const each of results.querySelectorAll(`[data-request="${request.id}"]`)) {
        each.replaceWith(set(requestEntry(revoked), { open: each.open }));
      }
      toast("Revoked. That call will be asked about again.");
    } catch (error) {
      revoke.disabled = false;
      toast(error.message);
    }
  };
  return el("div", requestEntry(request), revoke);
}
