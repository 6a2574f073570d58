// Searching the audit log.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { byId, el, fill } from "./dom.js";
import { decisionEntry, empty } from "./parts.js";

const TYPING_MS = 200;
let latest = 0;
let typing;

byId("filters").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(showAudit, TYPING_MS);
};
byId("filters").onsubmit = (event) => {
  event.preventDefault();
  showAudit();
};

export const auditKey = (key) => key === "/" && (() => byId("search").focus());

export async function showAudit() {
  const turn = ++latest;
  const query = { q: byId("search").value, verdict: byId("verdict").value, log: byId("log").value };
  const content = await get("audit", query).then(findings, (error) => el("p.error", error.message));
  // A slow answer to an earlier search must not replace this one's.
  if (turn === latest) fill(byId("findings"), content);
}

function findings(result) {
  const { logs, decisions } = result;
  if (!logs.length) {
    return empty("No audit log", "Add an audit rule that writes to a file or to the store.");
  }
  if (!byId("log").length) {
    fill(byId("log"), logs.map((id) => new Option(id, id))).hidden = logs.length < 2;
  }
  return [
    result.chart && chart(result.chart),
    el("p.quiet.extent", extent(result)),
    decisions.length
      ? el("div.card", decisions.map(decisionEntry))
      : empty("Nothing found", "No decision in these records fits."),
  ];
}

function extent({ read, most_read: most, found, decisions }) {
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
  const limit = counted(most, "record");
  return [
    counted(found, "decision"),
    read < most
      ? ` in ${counted(read, "record")}. At most the newest ${limit} are read.`
      : ` in the newest ${limit}. For older ones, run toolveto audit query.`,
    found > decisions.length && ` The newest ${decisions.length} are listed.`,
  ];
}
