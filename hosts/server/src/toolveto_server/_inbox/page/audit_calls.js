// The calls that a search finds: their counts, their chart, a page of rows, and the export.

import { download } from "./api.js";
import { preview } from "./arguments.js";
import { answerOf, detailsOf, labelOf, listed, prunedNote, rulesOf, timeOf } from "./audit_record.js";
import { filterLink, filtersOf, isNarrowed, pager, sessionLink } from "./audit_search.js";
import { chart } from "./chart.js";
import { button, counted, el, fill, set } from "./dom.js";
import { toast } from "./notices.js";
import { empty } from "./parts.js";

const FORMATS = { csv: "CSV", jsonl: "JSON Lines" };

export function callsView({ counts, chart: bars, decisions, next, pruned_until }, search) {
  const summary = counted(counts.calls, "call");
  if (!counts.calls) {
    const content = isNarrowed(search)
      ? empty("Nothing found", `No call in the log fits. A name must match exactly.${prunedNote(pruned_until)}`)
      : empty("No calls yet", `They appear here once an agent has made some.${prunedNote(pruned_until)}`);
    return { summary, content };
  }
  const exports = Object.keys(FORMATS).map((format) => exportButton(format, search));
  const content = [
    chart(counts, bars),
    el("div.extent", el("p.quiet", `${summary}, newest first`), el("span.quiet", "Export"), exports),
    el("ol.card.calls", decisions.map(row)),
    pager(next, ["Newest", "Newer", "Older"]),
  ];
  return { summary, content };
}

function row(call) {
  const details = set(el("div.opened"), { hidden: true });
  const cells = [timeOf(call), labelOf(call), el("strong", call.tool), preview(call.fields)];
  const opener = button(".opener", cells, () => {
    if (!details.hasChildNodes()) fill(details, detailsOf(call));
    details.hidden = !details.hidden;
    opener.ariaExpanded = String(!details.hidden);
  });
  set(opener, { ariaExpanded: "false", title: answerOf(call) });
  const rules = listed(rulesOf(call).map((rule) => filterLink("rule", rule)));
  const standing = call.answer === "standing" && el("span.tag", "always");
  const session = el("span.session", sessionLink(call.session));
  return el("li", opener, el("span.rule", standing, rules), session, details);
}

function exportButton(format, search) {
  const query = Object.entries({ ...filtersOf(search), format }).filter(([, value]) => value);
  const control = button(".plain", FORMATS[format], async () => {
    // Disabling the button would take the keyboard's focus from it.
    if (control.ariaDisabled) return;
    fill(control, "Exporting…").ariaDisabled = "true";
    try {
      const href = URL.createObjectURL(await download("audit/export", query));
      set(el("a"), { href, download: `audit.${format}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      toast(error.message);
    }
    fill(control, FORMATS[format]).ariaDisabled = null;
  });
  return set(control, { ariaLabel: `Export as ${FORMATS[format]}` });
}
