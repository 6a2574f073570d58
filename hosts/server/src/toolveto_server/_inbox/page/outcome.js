// What has become of a request, in words: who answered it, and whether its call got the answer.

import { counted } from "./dom.js";
import { moment } from "./time.js";

const names = new Intl.ListFormat("en");
const approversOf = ({ approvals }) => names.format(approvals.map(({ by }) => by));
const byWhom = (request) =>
  request.status === "approved" && request.approvals.length > 1 ? approversOf(request) : request.answered_by;

/** Nobody will come for the answer. */
export const isAbandoned = (request) => request.caller === "gone" && !request.used;

/** Why this person may not approve. The server names the request, which the page need not. */
export const whyNot = ({ id, why_not: why }) =>
  why?.replace(`request ${id}`, "it").replace(/^./, (first) => first.toUpperCase());

/** One or two words, for a badge. */
export function statusOf({ status, revoked_at: revoked }) {
  if (revoked) return "revoked";
  return status === "expired" ? "timed out" : status;
}

/** Such as "1 of 2 approvals", if the request takes several. */
export const tally = ({ approvals, approvals_needed: needed }) =>
  needed > 1 && `${approvals.length} of ${needed} approvals`;

/** The tally, with who has approved. */
export const progress = (request) =>
  tally(request) && `${tally(request)}${request.approvals.length ? `, by ${approversOf(request)}` : ""}.`;

/** A few words on a closed request, for a list. */
export function summaryOf(request) {
  if (request.revoked_at) return `by ${request.revoked_by}`;
  if (!request.answered_by) return request.status === "expired" ? "no answer" : "";
  const by = `by ${byWhom(request)}`;
  if (request.always) return `always, ${by}`;
  if (request.status !== "approved" || request.sort !== "call" || request.used) return by;
  return `${isAbandoned(request) ? "nothing ran" : "not used yet"}, ${by}`;
}

/** Sentences on a closed request, in the order in which things happened. */
export function storyOf(request) {
  const { status, standing_uses: uses } = request;
  const at = moment(request.closed_at);
  const ranNothing = request.sort === "call" ? " Nothing ran." : "";
  const earlier = request.approvals
    .filter(() => request.approvals_needed > 1)
    .map(({ by, at, comment }) => `${by} approved at ${moment(at)}${comment ? `: ${comment}` : "."}`);
  const ending = {
    expired: `It timed out at ${at}, with ${earlier.length ? tally(request) : "no answer"}.${ranNothing}`,
    cancelled: `Its caller stopped waiting at ${at}.${ranNothing}`,
  }[status];
  const always = request.always ? ", always," : "";
  return [
    ...earlier,
    ending ?? `It was ${status}${always} by ${byWhom(request)} at ${at}.`,
    useOf(request),
    uses > 0 &&
      `That standing answer decided ${counted(uses, "later call")}, the last at ` +
        `${moment(request.last_used_at)}. Nobody was asked then.`,
    request.revoked_at && `It was revoked by ${request.revoked_by} at ${moment(request.revoked_at)}.`,
  ].filter(Boolean);
}

/** Whether an approval or an answer reached whoever asked for it. */
export function useOf(request) {
  if (!["approved", "answered"].includes(request.status)) return "";
  const isCall = request.sort === "call";
  if (request.used) {
    const at = request.used_at ? ` at ${moment(request.used_at)}` : "";
    return isCall ? `The approval was used${at}.` : `The agent got the answer${at}.`;
  }
  if (request.standing_uses > 0) return "";
  if (request.revoked_at) return "The approval was never used.";
  if (isAbandoned(request)) {
    return `${isCall ? "Nothing ran" : "The agent did not get the answer"}: nobody was waiting any more.`;
  }
  if (request.caller === "paused") return "Not used yet: it runs when the agent tries again.";
  return "Not used yet.";
}
