// One record of the audit log in words: how it ended, who answered, and its details.

import { argumentsView, preview } from "./arguments.js";
import { filterLink, sessionLink } from "./audit_search.js";
import { el } from "./dom.js";
import { entry, facts } from "./parts.js";
import { moment } from "./time.js";

const TONES = {
  allowed: "allow", approved: "allow",
  denied: "deny", rejected: "deny", "timed out": "deny", cancelled: "deny", continued: "deny",
  waiting: "ask",
};

export const toneOf = ({ label }) => TONES[label] ?? "neutral";

export const labelOf = (record) => el(`span.badge.${toneOf(record)}`, record.label);

export const timeOf = ({ time }) => el("time", time === null ? "no time" : moment(time));

/** A length of time, to the precision that people speak of it. */
export function span(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** The rules that a row names: the one that decided, or else those that asked. */
export const rulesOf = ({ rule, asked_by: asking }) => (rule ? [rule] : asking);

export const listed = (parts) => parts.filter(Boolean).map((part, index) => [index > 0 && ", ", part]);

/** A sentence to add when nothing is found, since what was sought may have been pruned. */
export const prunedNote = (until) => (until ? ` Records up to ${until} were pruned, and are not searched.` : "");

/** How an ask ended. Only a person's answer at that time reads as "approved by". */
export function answerOf({ answer, is_approved, label, approver, approvers, waited }) {
  const names = approvers.join(" and ") || approver;
  const by = names ? ` by ${names}` : "";
  const after = waited ? ` after ${span(waited)}` : "";
  const sentences = {
    person: `${is_approved ? "Approved" : "Rejected"}${by}${after}`,
    answered: `Answered${by}, then or by an earlier “always”`,
    standing: `Nobody was asked: an earlier “always”${by} decided`,
    timeout: `Timed out${after}: nobody answered`,
    cancelled: "Cancelled before anyone answered",
    failed: "Asking failed",
  };
  return sentences[answer] ?? (label === "waiting" ? "Held for an answer" : "");
}

/** What shadow rules would have done. A result that adds one lists them all. */
export const shadowsOf = ({ shadow, result }) =>
  (result?.shadow.length ? result.shadow : shadow).map(({ rule, verdict, reason }) =>
    el(
      "p.shadow",
      ["Shadow rule ", filterLink("rule", rule), ` would ${verdict}`],
      reason && `: ${reason}`,
    ),
  );

export function detailsOf(record) {
  const rules = [...new Set([record.rule, ...record.asked_by])].filter(Boolean);
  return [
    facts({
      Tool: filterLink("tool", record.tool),
      Agent: record.agent,
      User: filterLink("user", record.user),
      Session: sessionLink(record.session),
      Rule: rules.length > 0 && listed(rules.map((rule) => filterLink("rule", rule))),
      Answer: answerOf(record),
      Result: record.result?.outcome,
      Record: record.seq,
    }),
    facts({ Reason: record.reason, Source: record.source }),
    shadowsOf(record),
    argumentsView(record.fields),
  ];
}

/** A short row, for the calls that came before a pending request. */
export function decisionEntry(record) {
  const { time, tool, fields, label } = record;
  const note = answerOf(record) || rulesOf(record).join(", ");
  const row = entry({ time, word: label, title: tool, summary: preview(fields), note }, () => [
    facts({ Rule: rulesOf(record).join(", "), Answer: answerOf(record), Reason: record.reason }),
    argumentsView(fields),
  ]);
  row.querySelector(".badge").replaceWith(labelOf(record));
  return row;
}
