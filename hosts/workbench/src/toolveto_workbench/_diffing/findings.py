"""What two policies make of one recorded call: the same, a change, or no telling."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from toolveto import STRICTNESS, Call, Decision, Guard, Opinion
from toolveto_common.replaying.rows import Judge
from toolveto_common.replaying.trace import RecordedClock, Step
from toolveto_common.text import counted
from toolveto_workbench._diffing.differences import Differences, Involved, Part, defaults
from toolveto_workbench._diffing.edits import Edits
from toolveto_workbench._diffing.gaps import Gaps

NOT_JUDGED = "not judged"


class Cause(NamedTuple):
    """How a verdict moved, or why that is unknown, and the rule to look at (None: the default)."""

    rule: str | None
    old: str | None = None
    new: str | None = None
    why: str | None = None
    #: The change to a value, an exception or a base that is behind it, if there is one.
    edit: str | None = None
    #: For a call that is asked about either way: whether it has become easier to approve.
    is_easier: bool = False

    @property
    def direction(self) -> str:
        if self.old is None or self.new is None:
            return NOT_JUDGED
        is_looser = self.is_easier or STRICTNESS[self.new] < STRICTNESS[self.old]
        return "loosened" if is_looser else "tightened"


class Finding(NamedTuple):
    """A call that is not known to keep its verdict. Nothing in its step is masked yet."""

    step: Step
    cause: Cause
    old: Decision
    new: Decision


class _Stance(NamedTuple):
    """What the rules that can be replayed say of a call."""

    #: If two policies agree on this, the other rules lead both to the same verdict.
    summary: Hashable
    #: The ids of the rules that had an opinion.
    speakers: frozenset[str]


class Examiner:
    """A replay of calls through two guards, each with its own state.

    A gap in the recording matters only for a call that a changed rule could reach, and only if
    the rules that can be replayed do not settle it.
    """

    def __init__(self, old: Guard, new: Guard, clock: RecordedClock) -> None:
        self.differences = Differences(old, new)
        self._old_guard, self._new_guard = old, new
        self._old, self._new = Judge(old), Judge(new)
        self._old_digests = tuple(policy.digest for policy in old.policies)
        self._changed_ids = {part.id for part in self.differences.changed}
        self._edits = Edits(old.policies, new.policies)
        self._gaps = Gaps(old, self.differences, clock)

    def hear(self, step: Step) -> None:
        """Give both guards a recorded prompt. Raises ToolvetoError."""
        self._gaps.leave(step, (), ran=False)
        try:
            self._old.hear(step)
        finally:
            self._new.hear(step)

    def examine(self, step: Step) -> Finding | None:
        """The finding for a call, or None if it surely keeps its verdict."""
        call, logged = step.call, step.logged
        aliases = call.aliases if logged is None or logged.has_place else None
        involved = self.differences.involved(call.tool, aliases)
        cited = logged.rules & self._changed_ids if logged else frozenset()
        is_reached = bool(involved.changed or cited or self.differences.default_changed)
        is_reached = is_reached and not (step.fault or call.excess)
        self._gaps.arrive(step, involved.remembering)
        matters = is_reached or involved.remembering
        doubts = self._gaps.doubts(step, involved.changed + involved.shared) if matters else {}
        own_doubts = {part: doubts[part] for part in involved.changed if part in doubts}
        # The stance is taken first, since replaying the call changes what rules remember.
        stance = None
        if is_reached and doubts and not own_doubts:
            stance = self._common_stance(call, involved, doubts)

        old, new = self._old.decide(step), self._new.decide(step)
        matches_log = self._matches_log(step, old)
        self._gaps.leave(step, involved.remembering, ran=_ran(old, new, doubts, matches_log))

        if not is_reached:
            cause = _change(old, new)
        elif own_doubts:
            cause = _doubt(own_doubts)
        elif flaw := self._gaps.in_decision(step, old) or self._gaps.in_decision(step, new):
            cause = Cause(flaw[0], why=f"Rule {flaw[0]} {flaw[1]}")
        elif matches_log is False and not (stance and cited <= stance.speakers):
            cause = _doubt(doubts) if doubts else _mismatch(step, old)
        else:
            cause = _change(old, new) or (_doubt(doubts) if doubts and not stance else None)
        if cause and not (cause.why or cause.edit):
            cause = cause._replace(edit=self._edits.behind(old, new))
        return cause and Finding(step, cause, old, new)

    def _matches_log(self, step: Step, old: Decision) -> bool | None:
        """Whether the old policy repeats its logged verdict. None if that shows nothing."""
        logged = step.logged
        if logged is None or not logged.verdicts:
            return None
        if logged.policies == self._old_digests:
            return old.verdict in logged.verdicts
        # Another policy wrote the log, so its verdicts may differ for good reasons.
        is_telling = logged.failed or not logged.rules.isdisjoint(self._changed_ids)
        return False if is_telling and old.verdict not in logged.verdicts else None

    def _common_stance(
        self, call: Call, involved: Involved, doubts: Collection[Part]
    ) -> _Stance | None:
        """The old policy's stance, if the new one's is the same."""
        for part in involved.changed:
            is_vague = part.rule and part.rule.declared.profile.memory == "unknown"
            if part.has("rewrite") or (part.has("claim") and is_vague):
                return None  # `explain` does not show what such a hook would do.
        doubted = {part.content for part in doubts}
        old = _stance(self._old_guard, self.differences.old, call, doubted)
        new = _stance(self._new_guard, self.differences.new, call, doubted)
        return old if old and new and old.summary == new.summary else None


def _stance(
    guard: Guard, parts: Sequence[Part], call: Call, doubted: set[Hashable]
) -> _Stance | None:
    """None if an opinion may be that of either of two layers' differing copies of a rule."""
    copies: dict[tuple[str, str | None], dict[Hashable, Part]] = {}
    for part in parts:
        if part.rule:
            copies.setdefault((part.id, part.rule.source), {})[part.content] = part
    said = []
    for each in guard.explain(call):
        speaking = copies.get((each.rule, each.source), {})
        if each.opinion and speaking.keys() - doubted:
            if len(speaking) > 1:
                return None
            said += [(part, each.opinion) for part in speaking.values()]
    speakers = frozenset(part.id for part, _ in said)
    if any(opinion.verdict == "deny" for _, opinion in said):
        return _Stance("deny", speakers)
    call = guard.check(call).call
    floors = [
        floor.tables
        for policy in guard.policies
        for floor in policy.floors
        if not any(entry.covers(call) for entry in floor.selectors)
    ]
    fallbacks = []
    for position, default in enumerate(defaults(guard)):
        own = [(part, opinion) for part, opinion in said if part.lifts == position]
        allowing = [part for part, opinion in own if opinion.verdict == "allow"]
        is_allowed = any(part.rule and part.rule.selector.covers(call) for part in allowing)
        if not is_allowed and all(each.opaque for _, each in own if each.verdict == "ask"):
            pooling = frozenset(part.content for part in allowing)
            fallbacks.append((position, default, pooling))
    terms = (opinion.terms for _, opinion in said if opinion.verdict == "ask")
    asks = frozenset((frozenset(each.approvers), each.approvals_needed) for each in terms)
    return _Stance((asks, tuple(fallbacks), repr(floors)), speakers)


def _ran(
    old: Decision, new: Decision, doubts: Collection[Part], matches_log: bool | None
) -> bool | None:
    """Whether the call runs under either policy. None if the replay may have that wrong."""
    if matches_log is False or old.failed or new.failed:
        return None
    is_denied = old.verdict == new.verdict == "deny"
    if matches_log or not doubts:
        return not is_denied
    doubted = {None, *(part.id for part in doubts)}
    return False if is_denied and doubted.isdisjoint({old.rule, new.rule}) else None


def _change(old: Decision, new: Decision) -> Cause | None:
    """How a verdict moved, if it did, with the rule behind the stricter one if any."""
    if old.verdict == new.verdict:
        return _change_of_approvers(old, new) if old.verdict == "ask" else None
    stricter, laxer = (
        (old, new) if STRICTNESS[old.verdict] > STRICTNESS[new.verdict] else (new, old)
    )
    return Cause(stricter.rule or laxer.rule, old.verdict, new.verdict)


def _change_of_approvers(old: Decision, new: Decision) -> Cause | None:
    """How the people who must approve have changed. Any term that is lost makes it looser."""
    lost = _term_missing_from(new, old)
    if not (ask := lost or _term_missing_from(old, new)):
        return None
    edit = f"It needed {_who_approves(old)}, and now needs {_who_approves(new)}."
    return Cause(ask.rule, "ask", "ask", edit=edit, is_easier=lost is not None)


def _term_missing_from(decision: Decision, other: Decision) -> Opinion | None:
    """An ask of `other` that an approval of `decision` might not satisfy."""
    groups = [set(ask.terms.approvers) for ask in decision.asks if ask.terms.approvers]
    for ask in other.asks:
        named = set(ask.terms.approvers)
        is_in_group = not named or any(each <= named for each in groups)
        if ask.terms.approvals_needed > decision.approvals_needed or not is_in_group:
            return ask
    return None


def _who_approves(decision: Decision) -> str:
    named = (" or ".join(ask.terms.approvers) for ask in decision.asks if ask.terms.approvers)
    groups = " and ".join(dict.fromkeys(named)) or "anyone"
    return f"{counted(decision.approvals_needed, 'approval')} from {groups}"


def _doubt(doubts: Mapping[Part, str]) -> Cause:
    part, why = next(iter(doubts.items()))
    return Cause(part.id, why=f"Rule {part.id} {why}")


def _mismatch(step: Step, old: Decision) -> Cause:
    assert step.logged is not None
    return Cause(
        min(step.logged.rules, default=old.rule),
        why=f"The log has {step.logged.verdicts[0]}, but the old policy now gives {old.verdict}, "
        "so the log lacks something that decided. Use a trace.",
    )
