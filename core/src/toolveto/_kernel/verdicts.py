"""What hooks answer, and what the guard concludes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import attrs

from toolveto._kernel.calls import Call, Result
from toolveto._kernel.frozen import EMPTY

Verdict = Literal["allow", "ask", "deny"]
Outcome = Literal[
    "admitted", "denied", "paused", "ok", "error", "cancelled", "withheld", "stopped", "continued",
    "revoked",
]  # fmt: skip
#: How an ask ended. "standing" is an answer that a person gave earlier, for every such call.
Ending = Literal["person", "standing", "timeout", "cancelled", "failed"]

STRICTNESS: dict[str, int] = {"allow": 0, "ask": 1, "deny": 2}
#: What stands in the place of a rule's id when the guard itself decides.
FLOOR, LIMIT, GUARD, UNREADABLE = RESERVED_IDS = ("floor", "limit", "guard", "unreadable")

_ASKS_SHOWN = 3


@attrs.frozen
class Answer:
    """The base of Allow, Ask and Deny."""

    reason: str = attrs.field(default="", converter=str)
    #: For approvers: the person who answered.
    by: str | None = attrs.field(default=None, kw_only=True)
    #: For approvers: how the ask ended, if no person answered it just now.
    how: Ending = attrs.field(default="person", kw_only=True, eq=False, repr=False)
    #: For a durable approver: the request that this answers, which the log then names.
    request_id: str | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    #: The name and text of the piece at fault, if the hook knows better than the rule's matcher.
    piece: tuple[str, str] | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Allow(Answer):
    """The call may run, unless something else objects."""

    verdict: ClassVar[Verdict] = "allow"
    #: For a durable approver: everyone who approved, if the ask took several people.
    approvers: tuple[str, ...] = attrs.field(default=(), kw_only=True, repr=False)


@attrs.frozen
class Ask(Answer):
    """The call needs a person's approval."""

    verdict: ClassVar[Verdict] = "ask"
    #: How long to wait, in place of the policy's setting.
    timeout_seconds: float | None = attrs.field(default=None, kw_only=True)
    #: Only a member of one of these groups may answer.
    approvers: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    #: How many different people must approve.
    approvals_needed: int = attrs.field(default=1, kw_only=True)
    #: Of the requests that wait for a person, a higher one is shown first.
    priority: int = attrs.field(default=0, kw_only=True)


@attrs.frozen
class Deny(Answer):
    """A veto. The reason reaches the model, so say what to do instead."""

    verdict: ClassVar[Verdict] = "deny"
    #: Follows the reason, even where the policy has put its own in that place.
    hint: str = attrs.field(default="", converter=str, kw_only=True)


#: The terms of an ask that sets no timeout, approvers or priority of its own.
NO_TERMS = Ask()


class Opinion(NamedTuple):
    """One rule's part in a decision. A shadow rule may also say that it would `change` data."""

    verdict: Verdict | Literal["change"]
    rule: str | None
    reason: str
    source: str | None = None
    matched: str = ""
    failed: bool = False
    #: It comes from `on_opaque`, and not from the rule's hook.
    opaque: bool = False
    #: For an ask: its timeout, approvers and priority.
    terms: Ask = NO_TERMS
    #: The piece at fault as a message quotes it: named, masked, clipped and on one line.
    piece: str = ""
    #: The hook's own reason, where the policy has put another in its place.
    detail: str = ""
    #: The piece could not be read, whatever the rule, so the rule is not named for it.
    unreadable: bool = False

    @property
    def message(self) -> str:
        """The reason, the rule's id and the piece at fault."""
        return _message(self, None if self.unreadable else self.rule)


def worth_telling(asks: Sequence[Opinion]) -> list[Opinion]:
    """The few asks that a message gives: the sure ones, and then a doubt about another piece."""
    sure = [ask for ask in asks if not ask.opaque][:_ASKS_SHOWN]
    # One piece can be opaque to many rules, which would all say the same.
    doubts = [
        ask
        for ask in asks
        if ask.opaque and not any(ask.piece and ask.piece in each.piece for each in sure)
    ]
    return sure + doubts[:1]


def sentences(*texts: str) -> str:
    """Texts in a row, with a full stop between two where the first has none."""
    *earlier, last = [text.rstrip() for text in texts if text] or [""]
    return " ".join([*(text + "." * text[-1:].isalnum() for text in earlier), last])


def _message(said: "Opinion | Decision", rule: str | None) -> str:
    """A reason, followed by whichever of the rule and the piece it does not already name."""
    text = sentences(said.reason, said.detail) if said.detail else said.reason
    is_named = text.startswith(f"Rule {rule} ") or f"(rule {rule}," in text.replace(")", ",")
    notes = [] if rule is None or rule in RESERVED_IDS or is_named else [f"rule {rule}"]
    notes += [said.piece] * (said.piece not in text)
    return f"{text} ({', '.join(notes)})".lstrip() if notes else text


@attrs.frozen(slots=False)  # attrs builds a frozen instance faster without slots.
class Decision:
    """A verdict and why it was reached. Its text is masked; its call is not."""

    verdict: Verdict
    #: The call as the tool gets it, after rewrites. For a stop, a call to no tool.
    call: Call
    #: The deciding rule's id, or one of RESERVED_IDS; None for the policy's default.
    rule: str | None = None
    reason: str = ""
    #: The file, and the line if it is known, where that rule was written.
    source: str | None = None
    #: For debugging a policy: the tests that held and on what, or how the rule failed.
    matched: str = ""
    #: True if something broke, false if the policy said so.
    failed: bool = False
    #: Every rule that asked for approval.
    asks: tuple[Opinion, ...] = ()
    #: What shadow rules would have done.
    shadow: tuple[Opinion, ...] = ()
    # These two are as in Opinion.
    piece: str = ""
    detail: str = ""
    #: Who answered the asks.
    approver: str | None = None
    #: What to pass to `resume`, if the call is paused.
    request_id: str | None = None
    #: For an approver: a digest of the call before masking, the same only for the same call.
    fingerprint: str | None = attrs.field(default=None, repr=False)
    #: Ties the events of one admission together. `check` sets neither this nor `time`.
    id: str | None = attrs.field(default=None, eq=False)
    time: float | None = attrs.field(default=None, eq=False)
    #: How the asks ended. None if nobody was asked, or the call is still paused.
    answer: Ending | None = None
    #: Everyone who approved, if it took several people. `approver` is the last of them.
    approvers: tuple[str, ...] = ()

    @property
    def approvals_needed(self) -> int:
        """How many different people must approve: the most that an asking rule wants."""
        return max((ask.terms.approvals_needed for ask in self.asks), default=1)

    def timeout(self, default: float) -> float:
        """How long to wait for an answer: the shortest time that an asking rule gives."""
        return min((ask.terms.timeout_seconds or default for ask in self.asks), default=default)

    @property
    def message(self) -> str:
        """The text for a model or a person: the reason, the rule's id and the piece at fault."""
        if self.verdict == "ask" and self.asks:
            return " ".join(dict.fromkeys(ask.message for ask in worth_telling(self.asks)))
        return _message(self, self.rule)


#: Each field of a Decision, with its default. `verdict` and `call` have yet to be filled in.
BLANK_DECISION: dict[str, Any] = {field.name: field.default for field in attrs.fields(Decision)}
_new, _set_fields = object.__new__, vars(Decision)["__dict__"].__set__


def decision_of(fields: dict[str, Any]) -> Decision:
    """The Decision that keeps this dict of all its fields. The initialiser takes twice as long."""
    decision = _new(Decision)
    _set_fields(decision, fields)
    return decision


class Revision(NamedTuple):
    """Which version of which policy one layer is."""

    name: str
    revision: str | None
    digest: str


@attrs.frozen(slots=False)
class Event:
    """What an observer sees. Arguments, context, reasons and errors are masked."""

    #: A revocation's decision has the `request_id`, who revoked it as `approver`, and the `time`.
    kind: Literal["decision", "result", "stop", "revocation"]
    outcome: Outcome
    #: Seconds since the epoch.
    time: float
    #: Seconds spent deciding, a person's time included; for a result, seconds since admission.
    duration: float
    #: For a withheld result, the decision to withhold it.
    decision: Decision
    #: The final result, with its data as the model sees it.
    result: Result | None = None
    #: The digest of each policy in force, the root's first.
    policies: tuple[str, ...] = ()
    #: The part of `duration` that was spent waiting for the approver.
    waited: float = 0.0
    #: The id of the paused request that this decision answers.
    resumes: str | None = None
    #: For a decision: the rules that changed the call's arguments.
    rewrites: tuple[str, ...] = ()
    #: For a result: what its rules reported under REDACTIONS, added up.
    redactions: Mapping[str, int] = attrs.field(default=EMPTY, hash=False)
    #: The name, revision and digest of each of `policies`, but for a fork that has no policy.
    revisions: tuple[Revision, ...] = ()

    @property
    def call(self) -> Call:
        """The masked call."""
        return self.decision.call
