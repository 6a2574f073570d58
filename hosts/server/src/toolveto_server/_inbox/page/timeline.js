// One session in order: each call, its verdict and the reason, and what became of it.

import { preview } from "./arguments.js";
import { answerOf, detailsOf, labelOf, prunedNote, shadowsOf, span, timeOf, toneOf } from "./audit_record.js";
import { filterLink, number, pager, sessionLink } from "./audit_search.js";
import { counted, el } from "./dom.js";
import { empty } from "./parts.js";
import { moment } from "./time.js";

const RESULTS = { ok: "Ran", error: "Ran and failed", cancelled: "Was cancelled while it ran" };

export function timelineView({ pruned_until, counts, records, next, decisions }, { session }) {
  if (!session) return { summary: "Choose a session", content: chooser(decisions) };
  if (!records.length) {
    const content = empty("Nothing found", `No session has exactly that name.${prunedNote(pruned_until)}`);
    return { summary: "Nothing found", content };
  }
  const summary = [
    `${counted(counts.calls, "call")}: ${number(counts.allowed)} allowed, `,
    `${number(counts.denied)} denied, ${number(counts.waiting)} waiting. `,
    `${number(counts.asked)} of these ${counts.asked === 1 ? "was" : "were"} asked.`,
  ].join("");
  const content = [
    el(
      "div.card",
      el("div.overview", el("h2", session), el("p.quiet", summary)),
      el("ol.timeline", records.map(step)),
    ),
    pager(next, ["Start", "Earlier", "Later"]),
  ];
  return { summary, content };
}

function chooser(newest) {
  const sessions = [...new Set(newest.map((each) => each.session))].filter(Boolean);
  return el(
    "div.card.empty",
    el("h2", "Choose a session"),
    el("p", "Type its name above", sessions.length ? ", or open one of the latest." : "."),
    el("p.choices", sessions.map(sessionLink)),
  );
}

function step(record) {
  const { event, tool, fields, result } = record;
  const title = event === "stop" ? "The agent ends its turn" : tool;
  const row = el("details", el("summary", labelOf(record), el("strong", title), preview(fields)));
  const open = () => row.append(el("div.opened", detailsOf(record)));
  row.addEventListener("toggle", open, { once: true });
  const explanation = event === "revocation" ? revocation(record) : reasons(record);
  const body = el("div.what", row, explanation, result && resultOf(result));
  return el(`li.${toneOf(record)}`, timeOf(record), body);
}

const because = ({ rule, reason }) =>
  el("p.why", filterLink("rule", rule) || "The policy’s default", reason && `: ${reason}`);

/** Who asked, what came of it, and then the verdict's own reason if that says more. */
function reasons(record) {
  const { rule, reason, asks } = record;
  const isSaid = asks.some((ask) => ask.reason === reason) || !(reason || (rule && !asks.length));
  const isOfAsk = asks.some((ask) => ask.rule === rule);
  const answer = answerOf(record);
  return [
    record.user && el("p.why", "Called as ", filterLink("user", record.user)),
    asks.map(because),
    answer && el("p.answered", answer),
    !isSaid && (isOfAsk ? el("p.why", reason) : because(record)),
    shadowsOf(record),
  ];
}

const revocation = ({ approver, revoked_at: time }) =>
  el("p.answered", `An “always” was revoked by ${approver}`, time && ` at ${moment(time)}`);

function resultOf(result) {
  const { outcome, duration_ms: taken, error } = result;
  if (outcome === "withheld") return [el("p.answered", "Its result was withheld"), because(result)];
  const parts = [RESULTS[outcome] ?? outcome, taken !== null && span(taken / 1000), error];
  return el("p.why", parts.filter(Boolean).join(" · "));
}
