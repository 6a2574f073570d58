// The present search of the audit log, and links to searches that differ from it.

import { el, set } from "./dom.js";
import { addressOf } from "./route.js";

export const NARROWING = ["q", "session", "user", "tool", "rule", "verdict", "since", "until"];
let present = {};

export function setSearch(search) {
  present = search;
}

export const filtersOf = (search) =>
  Object.fromEntries(["log", ...NARROWING].map((name) => [name, search[name]]));

export const isNarrowed = (search) => NARROWING.some((name) => search[name]);

/** The present search with some changes, from its first page unless they name another. */
export const searchWith = (changes) => ({ ...present, cursor: "", ...changes });

export const linkTo = (changes) => addressOf("audit", searchWith(changes));

export const link = (selector, text, changes, more = {}) =>
  set(el(`a${selector}`, text), { href: linkTo(changes), ...more });

/** A link to the calls that also have this rule, tool or user. */
export const filterLink = (name, value) =>
  value && link("", value, { tab: "", sort: "", [name]: value }, { title: `Calls with this ${name}` });

export const sessionLink = (session) =>
  session && link("", session, { tab: "timeline", session }, { title: "This session's timeline" });

export const number = (count) => count.toLocaleString("en");

/** For each page that was reached from another: the cursor of that other. */
const earlierPages = new Map();

/** Links to the first, the previous and the next page, under these three names. */
export function pager(next, [first, back, on]) {
  const { cursor = "" } = present;
  if (!cursor && !next) return null;
  if (next) earlierPages.set(linkTo({ cursor: next }), cursor);
  const previous = earlierPages.get(linkTo({ cursor }));
  const links = [
    cursor && link("", first, {}),
    previous !== undefined && link("", `← ${back}`, { cursor: previous }, { rel: "prev" }),
    next && link(".next", `${on} →`, { cursor: next }, { rel: "next" }),
  ];
  return set(el("div.pager", links), { role: "navigation", ariaLabel: "Pages" });
}
