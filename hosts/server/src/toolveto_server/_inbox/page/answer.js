// The form that answers one request.

import { post } from "./api.js";
import { button, el, fill, set } from "./dom.js";
import { whyNot } from "./outcome.js";

// A click or key that was meant for the previous screen arrives within this time.
const ARMING_MS = 600;
// If a key was the first letter of a word, the second arrives within this time.
const NEXT_KEY_MS = 500;

export function answerForm(request, onAnswered) {
  const wantsWords = request.sort === "input";
  const takesWords = wantsWords || request.sort === "review";
  const label = takesWords ? "Your answer" : "Comment";
  const comment = set(el("textarea"), {
    rows: takesWords ? 3 : 1,
    ariaLabel: label,
    placeholder: takesWords ? label : "Comment, for the agent if you reject",
  });
  const always = set(el("input"), { type: "checkbox" });
  const mayStand = request.sort === "call" && request.session;
  const message = set(el("p.error"), { role: "alert" });
  const refusal = el("p.refusal");
  const state = { request, armed: false, sending: false, closed: false };
  let arming, pressing;

  const hint = (key) => set(el("kbd", key), { ariaHidden: "true" });
  const reject = button(".reject", ["Reject", hint("r")], () => send("rejected"));
  const approve =
    !wantsWords &&
    request.sort !== "decision" &&
    button(".approve", ["Approve", hint("a")], () => send("approved"));
  const reply = takesWords && button(".primary", "Send answer", () => send("answered"));
  const listed = request.fields.find(({ name }) => name === "options");
  const choices = request.sort === "decision" && listed ? JSON.parse(listed.text) : [];
  const options = choices.map((each) => button(".option", each, () => pick(each)));
  const buttons = [reject, reply, approve, ...options].filter(Boolean);
  const actions = el(
    "div.actions",
    mayStand && el("label", always, "Always, for this exact call in this session", hint("s")),
    el("div.buttons", reject, reply, approve),
  );
  const optionList = options.length > 0 && el("div.options", options);
  const element = el("div.answer", optionList, comment, actions, refusal, message);

  function update(change) {
    Object.assign(state, change);
    const { may_answer: mayAnswer, may_reject: mayReject } = state.request;
    const usable = state.armed && !state.sending && !state.closed;
    for (const each of buttons) each.disabled = !(usable && (each === reject ? mayReject : mayAnswer));
    fill(refusal, !state.closed && whyNot(state.request));
  }

  async function send(status, text = comment.value) {
    update({ sending: true });
    try {
      const body = { status, comment: text, always: always.checked };
      onAnswered(await post(`requests/${request.id}/answer`, body));
    } catch (error) {
      fill(message, error.message);
    }
    update({ sending: false });
  }

  function pick(option) {
    if (!comment.value.trim()) return send("answered", option);
    fill(message, "An option is sent without the comment. Clear it, or reject to send it.");
  }

  function arm() {
    update({ armed: false });
    clearTimeout(arming);
    clearTimeout(pressing);
    arming = setTimeout(() => update({ armed: true }), ARMING_MS);
  }

  /** A key answers only if it comes alone and its button is on screen. If not there, it scrolls. */
  function press(target) {
    if (!target) return;
    if (target.getBoundingClientRect().bottom > innerHeight) {
      element.scrollIntoView({ block: "end" });
      return arm();
    }
    if (target.disabled) return arm();
    addEventListener("keydown", arm, { capture: true, once: true });
    pressing = setTimeout(() => {
      removeEventListener("keydown", arm, { capture: true });
      if (target.offsetParent) target.click();
    }, NEXT_KEY_MS);
  }

  comment.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && reply) reply.click();
  };

  return {
    element,
    keys: {
      a: () => press(approve),
      r: () => press(reject),
      s() {
        if (mayStand && state.armed) always.click();
        arm();
      },
      c: () => comment.focus(),
    },
    arm,
    /** The request has changed, which may move the buttons. */
    follow(changed) {
      update({ request: changed });
      arm();
    },
    close(why) {
      update({ closed: true });
      fill(message, why);
    },
  };
}
