// Closed requests, and the "always" answers that are in force.

import { get, post } from "./api.js";
import { argumentsView } from "./arguments.js";
import { button, byId, el, fill, set } from "./dom.js";
import { toast } from "./notices.js";
import { empty, entry, facts, previewOf, reasons, titleOf, whoAsked } from "./parts.js";

export async function showHistory() {
  const heading = (title, ...more) => el("div.heading", el("h1", title), more);
  const top = heading("History", button(".plain", "Refresh", showHistory));
  try {
    const { standing, requests, limit } = await get("history");
    fill(
      byId("history-view"),
      standing.length > 0 && [
        heading("“Always” answers in force"),
        el("div.card.standing", standing.map(standingRow)),
      ],
      top,
      requests.length
        ? el("div.card", requests.map(requestEntry))
        : empty("No history yet", "Requests come here once they are answered or expire."),
      requests.length === limit && el("p.quiet", `These are the newest ${limit}.`),
    );
  } catch (error) {
    fill(byId("history-view"), top, el("p.error", error.message));
  }
}

function requestEntry(request) {
  const { answered_by: by, comment, status } = request;
  const row = {
    time: request.answered_at ?? request.created,
    word: status,
    title: titleOf(request),
    summary: previewOf(request),
    note: by && `${request.always ? "always, " : ""}by ${by}`,
  };
  return entry(row, () => [
    facts({ Tool: request.tool, ...whoAsked(request), "Answered by": by, Request: request.id }),
    facts({ [status === "answered" ? "Answer" : "Comment"]: comment }),
    reasons(request),
    argumentsView(request.fields),
  ]);
}

function standingRow(request) {
  const revoke = set(button(".reject", "Revoke"), { disabled: !request.may_answer });
  revoke.onclick = async () => {
    revoke.disabled = true;
    try {
      await post(`requests/${request.id}/revoke`);
      // The row stays, so that a second click cannot land on the next one.
      fill(revoke, "Revoked");
      toast("Revoked. That call will be asked about again.");
    } catch (error) {
      revoke.disabled = false;
      toast(error.message);
    }
  };
  return el("div", requestEntry(request), revoke);
}
