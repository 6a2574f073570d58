// One request on the pending page: its row in the list, and its full view.

import { answerForm } from "./answer.js";
import { get } from "./api.js";
import { argumentsView } from "./arguments.js";
import { decisionEntry } from "./audit_record.js";
import { button, el, fill } from "./dom.js";
import { isAbandoned, progress, statusOf, storyOf, tally, whyNot } from "./outcome.js";
import { facts, previewOf, reasons, titleOf, whoAsked } from "./parts.js";
import { outOfSightNotice } from "./sight.js";
import { duration, now } from "./time.js";

const SOON_SECONDS = 30;

export class PendingRequest {
  /** Once it is closed, how. */
  ending = "";
  #rowClock = el("span.clock");
  #clock = el("span.clock");
  #bar = el("div");
  #recent = el("section.recent");
  #rowNote = el("span.line.state");
  #state = el("div.story");
  #view;

  constructor(request, { onChosen, onAnswered }) {
    this.request = request;
    this.form = answerForm(request, (answered) => onAnswered(this, answered));
    const title = el("span.line", el("strong", titleOf(request)), this.#rowClock);
    this.row = button(".row", [title, previewOf(request), this.#rowNote], () => onChosen(this));
    this.#describe();
    if (request.status === "pending") this.tick();
    else this.#end(request);
  }

  /** It is open, this person may answer it, and someone still wants the answer. */
  get needsMe() {
    return !this.ending && this.request.may_answer && !isAbandoned(this.request);
  }

  /** Takes in what can change while it is open: its approvals, its caller and who may answer. */
  follow(request) {
    const changing = (each) => JSON.stringify([each.approvals, each.caller, each.why_not]);
    // A list that was read just before an approval still lacks it.
    const isStale = request.approvals.length < this.request.approvals.length;
    if (isStale || changing(request) === changing(this.request)) return;
    this.request = request;
    this.form.follow(request);
    this.#describe();
  }

  #describe() {
    const { request } = this;
    const blamed = request.asks.map((ask) => (ask.unreadable ? "unreadable" : (ask.rule ?? "default")));
    const rules = [...new Set(blamed)].join(", ");
    const origin = [request.user, request.agent ?? request.session, rules].filter(Boolean).join(" · ");
    const isOpen = request.status === "pending";
    const isLeft = isOpen && isAbandoned(request);
    fill(
      this.#rowNote,
      el("span.note", (isOpen && whyNot(request)) || origin),
      isLeft && el("span.badge", "nobody waits"),
      tally(request) && el("span.badge", tally(request)),
      request.priority > 0 && el("span.badge.ask", `priority ${request.priority}`),
    );
    this.row.classList.toggle("not-mine", !request.may_answer);
    const effect = request.sort === "call" ? "Nothing ran, and approving runs nothing" : "No answer reaches it";
    const left = `Nobody is waiting any more: the program that asked has gone. ${effect} unless it asks again.`;
    fill(this.#state, [isLeft && left, progress(request)].map((text) => text && el("p", text)));
  }

  /** Built once and kept, with whatever has been typed into it. */
  show() {
    this.#view ??= this.#build();
    this.form.arm();
    this.#loadRecent();
    return this.#view;
  }

  tick() {
    const { created, expires } = this.request;
    const left = this.ending ? 0 : Math.max(expires - now(), 0);
    for (const clock of [this.#rowClock, this.#clock]) {
      clock.textContent = this.ending || `${duration(left)} left`;
      clock.classList.toggle("soon", !this.ending && left < SOON_SECONDS);
    }
    this.#bar.style.width = `${(100 * left) / (expires - created)}%`;
  }

  async closedElsewhere() {
    this.#end();
    const closed = await get(`requests/${this.request.id}`).catch(() => null);
    if (closed && closed.status !== "pending") this.#end(closed);
  }

  #end(closed) {
    this.ending = closed ? statusOf(closed) : "closed";
    this.row.classList.add("closed");
    this.form.close(["This request is closed.", ...(closed ? storyOf(closed) : [])].join(" "));
    this.#state.hidden = true;
    this.tick();
  }

  #build() {
    const { request } = this;
    const isQuestion = request.sort !== "call";
    const card = el(
      "article.card",
      el("div.fuse", this.#bar),
      el(
        "div.body",
        el("div.line", el("h2", titleOf(request)), this.#clock),
        facts(whoAsked(request)),
        this.#state,
        reasons(request),
        isQuestion ? this.#question() : argumentsView(request.fields),
      ),
      this.form.element,
    );
    this.form.element.prepend(outOfSightNotice(card));
    // The calls come below the buttons, which so stay put when they load.
    return el("div", card, this.#recent);
  }

  #question() {
    const { fields } = this.request;
    const others = fields.filter(({ name }) => name !== "question" && name !== "options");
    const question = fields.find(({ name }) => name === "question");
    return [el("p.question", question?.text), others.length > 0 && argumentsView(others)];
  }

  async #loadRecent() {
    const { session } = this.request;
    if (!session) return;
    let content;
    try {
      const { log, indexing, decisions = [] } = await get("recent", { session, progress: 1 });
      const none = log ? "None in the audit log." : "Add an audit rule to the policy to see them.";
      const why = indexing ? "The audit log is still being indexed." : none;
      const rows = decisions.map(decisionEntry);
      content = rows.length ? el("div.card", rows) : el("p.quiet", why);
    } catch (error) {
      content = el("p.error", error.message);
    }
    fill(this.#recent, el("h3", "Recent calls in this session"), content);
  }
}
