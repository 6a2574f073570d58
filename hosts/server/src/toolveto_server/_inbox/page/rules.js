// What each rule did: how often it fired, what people made of its asks, and what it would have done.

import { span } from "./audit_record.js";
import { filterLink, isNarrowed, number, searchWith } from "./audit_search.js";
import { button, counted, el, set } from "./dom.js";
import { empty } from "./parts.js";
import { go } from "./route.js";

/** Fewer approvals than this say little about a rule, even if nobody ever refused. */
const ENOUGH_ANSWERS = 10;
const MOST_ADVICE = 3;

const approvalRate = ({ approved, rejected }) =>
  approved + rejected ? approved / (approved + rejected) : -1;

const BUILT_IN = { "(default)": "no rule decided", unreadable: "calls that could not be read" };
const COLUMNS = {
  rule: "Rule",
  fired: "Fired",
  denied: "Denied",
  asked: "Asked",
  approved: "Approved",
  rejected: "Rejected",
  rate: "Approval rate",
  standing: "By “always”",
  timed_out: "Timed out",
  total_wait: "Time waited",
  would_deny: "Would deny",
  would_ask: "Would ask",
};
const ORDERS = {
  rule: (a, b) => a.rule.localeCompare(b.rule),
  // Of two rules that are always approved, the one that asks more wastes more.
  rate: (a, b) => approvalRate(b) - approvalRate(a) || b.approved - a.approved,
};

export function rulesView(answer, search) {
  const { sort = "" } = search;
  // Any filter but one of time may be what hides a rule's rejections.
  const hasAllAnswers = !isNarrowed({ ...search, since: "", until: "" });
  const rules = answer.rules.map((rule) => ({
    ...rule,
    would_deny: rule.shadow.deny ?? 0,
    would_ask: rule.shadow.ask ?? 0,
    isNeverRejected: hasAllAnswers && rule.approved >= ENOUGH_ANSWERS && !rule.rejected,
    notes: notesOn(rule, answer, search),
  }));
  const summary = counted(rules.length, "rule");
  if (!rules.length) {
    return { summary, content: empty("No rules", "None fired, and the policy has none.") };
  }
  const wanted = sort.replace(/^-/, "");
  const column = Object.hasOwn(COLUMNS, wanted) ? wanted : "fired";
  const isReversed = sort.startsWith("-");
  const order = ORDERS[column] ?? ((a, b) => b[column] - a[column]);
  const sorted = rules.toSorted((a, b) => (isReversed ? -1 : 1) * order(a, b) || ORDERS.rule(a, b));
  const headers = Object.keys(COLUMNS).map((name) => header(name, name === column, isReversed));
  const table = el("table", el("thead", el("tr", headers)), el("tbody", sorted.map(row)));
  const wasteful = rules.filter((rule) => rule.isNeverRejected).sort(ORDERS.rate);
  const content = [
    wasteful.slice(0, MOST_ADVICE).map(advice),
    el("div.card.rules", set(table, { ariaLabel: "Rules" })),
    el(
      "p.quiet.legend",
      "A rule fires when it decides a call, asks about it, or speaks as a shadow. Masks and rewrites ",
      "are not counted. The approval rate is of people’s answers alone.",
    ),
  ];
  return { summary, content };
}

const advice = ({ rule, approved }) =>
  el(
    "p.reason",
    ["People approved ", filterLink("rule", rule), ` ${number(approved)} times`],
    " and never rejected it. It may not need to ask.",
  );

function header(name, isSorted, isReversed) {
  const sort = isSorted && !isReversed ? `-${name}` : name;
  const sortBy = () => go("audit", searchWith({ sort }), { replace: true });
  const control = set(button(".plain", COLUMNS[name], sortBy), { id: `sort-${name}` });
  const direction = (name === "rule") === isReversed ? "descending" : "ascending";
  return set(el("th", control), { scope: "col", ariaSort: isSorted ? direction : null });
}

function notesOn(rule, { is_hooks_log: isOfAllProjects }, search) {
  const idle = isNarrowed(search) ? "did not fire" : "never fired";
  const { allow, change } = rule.shadow;
  return [
    rule.kind ?? BUILT_IN[rule.rule] ?? (!isOfAllProjects && "not in the policy now"),
    rule.is_shadow && "shadow",
    rule.withheld && `withheld ${counted(rule.withheld, "result")}`,
    !rule.fired && !rule.withheld && (rule.judges_calls ? idle : "its work is not counted"),
    allow && `would allow ${number(allow)}`,
    change && `would change ${number(change)}`,
    rule.maybe_standing && `${counted(rule.maybe_standing, "older answer")} may be by “always”`,
  ].filter(Boolean);
}

function row(rule) {
  const name = [filterLink("rule", rule.rule), el("span.quiet", rule.notes.join(" · "))];
  const title = set(el("th", name), { scope: "row" });
  const cells = Object.keys(COLUMNS).slice(1).map((column) => {
    const special = { rate: rateCell, total_wait: waitCell }[column];
    const cell = special?.(rule) ?? el(rule[column] ? "td" : "td.none", number(rule[column]));
    cell.dataset.label = COLUMNS[column];
    return cell;
  });
  return el(rule.isNeverRejected ? "tr.wasteful" : "tr", title, cells);
}

function waitCell({ total_wait: total, median_wait: median, longest_wait: longest }) {
  if (!total) return el("td.none", "–");
  return set(el("td", span(total)), { title: `Median ${span(median)}, longest ${span(longest)}` });
}

function rateCell(rule) {
  const rate = approvalRate(rule);
  if (rate < 0) return el("td.none", "–");
  // Rounding down keeps 100% for a rule that nobody ever rejected.
  const percent = Math.floor((100 * rule.approved) / (rule.approved + rule.rejected));
  const bar = el("span");
  bar.style.width = `${percent}%`;
  return el("td", el("span.rate", el("span.meter", bar), `${percent}%`));
}
