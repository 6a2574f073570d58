// Pieces that several views share.

import { preview } from "./arguments.js";
import { el } from "./dom.js";
import { moment } from "./time.js";

const TONES = {
  approved: "allow", allowed: "allow", answered: "allow",
  rejected: "deny", denied: "deny", asked: "ask",
};
const QUESTIONS = {
  approval: "Approval wanted", decision: "Decision wanted",
  input: "Input wanted", review: "Review wanted",
};

export const badge = (word) => el(`span.badge.${TONES[word] ?? "neutral"}`, word);

export const titleOf = (request) => QUESTIONS[request.sort] ?? request.tool;

export const previewOf = (request) =>
  preview(request.fields.filter((each) => request.sort === "call" || each.name === "question"));

/** Labelled values, without the empty ones. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return el("dl.facts", given.map(([label, value]) => el("div", el("dt", label), el("dd", value))));
}

export const whoAsked = ({ agent, user, session, cwd }) =>
  ({ Agent: agent, User: user, Session: session, Folder: cwd });

/** Why a request was made. Many rules may ask about one unreadable piece, which is said once. */
export function reasons(request) {
  const distinct = new Map(request.asks.map((ask) => [`${ask.message} ${ask.approvers}`, ask]));
  return [...distinct.values()].map(({ message, approvers, unreadable, source }) => {
    const notes = [approvers.length > 0 && `For ${approvers.join(" or ")}`, !unreadable && source];
    return el("div.reason", el("p", message), el("p.quiet", notes.filter(Boolean).join(" · ")));
  });
}

/** A row that opens. Its body is built when it first does. */
export function entry({ time, word, title, summary, note }, body) {
  const cells = [el("time", moment(time)), badge(word), el("strong", title), summary];
  const row = el("details.entry", el("summary", cells, el("span.note", note)));
  row.addEventListener("toggle", () => row.append(el("div.opened", body())), { once: true });
  return row;
}

export const empty = (title, ...text) => el("div.card.empty", el("h2", title), el("p", text));
