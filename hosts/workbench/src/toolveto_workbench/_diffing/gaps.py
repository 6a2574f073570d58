"""What a recording lacks, and the rules that cannot be replayed truly because of it."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from toolveto import Call, Decision, Guard
from toolveto_common import json_text
from toolveto_common.profiles import BEFORE_THE_TOOL, arguments_taken
from toolveto_common.replaying.trace import JITTER_SECONDS, RecordedClock, Step
from toolveto_workbench._diffing.differences import ANY_ARGUMENT, Differences, Part

# The policy that wrote a log may have left these, even if neither of the two compared does.
_USUAL_MARKS = ("[REDACTED:", "[TOKEN:", "[env]")

# Each of these texts completes "Rule X ...".
_MASKED = "reads an argument that is masked in the log. Use a trace that has its value."
_ABRIDGED = "reads arguments, and the log cut this call's short. Use --history."
_REWRITTEN = "may have rewritten the arguments before they were logged. Use a trace."
_NO_CONTEXT = "may read the call's context, which the log lacks. Use a trace that has it."
_NO_PROMPT = "reads what the user typed, which no audit log has. Use a trace or --history."
_NO_PLACE = "may read the call's folder or aliases, which the log lacks. Use a trace that has them."
_NO_SESSION = "needs a session, and this call has none. Give each call its session."
_NO_TIME = "reads the clock, and a call has no time. Give each call its time."
_OUT_OF_ORDER = "remembers calls that are out of order here. Put them in order of time."
_NEVER_ANSWERED = "remembers calls, and this one was never answered, so it is replayed last."
_NO_RESULT = "remembers a result that was not recorded. Use a trace that has results."
_UNSURE_CALL = "remembers an earlier call that cannot be replayed as it happened."
_NO_START = "remembers calls, and earlier records are missing. Name all the log's files, in order."
_NOT_LOGGED = "remembers calls that the audit rule leaves out. Widen its scope, or use a trace."
_FAILED = "failed, so its opinion is unknown. Run replay to see why."

_CUT = re.compile(r"…|\[[\d,]+ characters\]")


class _Flaw(NamedTuple):
    """Why a rule's memory may be wrong, and since when."""

    why: str
    since: float


class Gaps:
    """The gaps met so far in a replay. They grow with the sessions only if a rule remembers."""

    def __init__(self, old: Guard, differences: Differences, clock: RecordedClock) -> None:
        self._clock = clock
        self._remembering = [part for part in differences.parts if part.remembers]
        in_old = {part.content for part in differences.old}
        self._dropped_rewrites = {
            part for part in differences.changed if part.content in in_old and part.has("rewrite")
        }
        #: Layers may each have a rule of one id.
        self._by_id: dict[str | None, list[Part]] = {}
        for part in differences.parts:
            self._by_id.setdefault(part.id, []).append(part)
        rules = [rule for policy in old.policies for rule in policy.rules]
        marks = [rule.declared.profile.marks for rule in rules if "mask" in rule.hooks]
        self._has_unmarked_mask = not all(marks)
        # Arguments are searched as JSON, so each mark is spelt as it is there.
        spelt = (json_text.dump(mark)[1:-1] for each in (_USUAL_MARKS, *marks) for mark in each)
        self._mark = re.compile("|".join(map(re.escape, spelt)))
        logs = [rule.selector for rule in rules if rule.kind == "audit"]
        whole = [log.scope for log in logs if not log.is_conditional]
        self._partly_logged = {
            part
            for part in self._remembering
            for pattern in part.remembers.patterns
            if logs and not any(scope.includes(Call(pattern)) for scope in whole)
        }
        self._breaks = 0
        # These two are keyed by session, with None for what concerns every session.
        self._flaws: dict[str | None, dict[Part, _Flaw]] = {}
        self._latest: dict[str | None, dict[Part, float]] = {}

    def arrive(self, step: Step, remembering: Iterable[Part]) -> None:
        """Note what a call shows about the records before it."""
        if step.logged and step.logged.breaks > self._breaks:
            self._breaks = step.logged.breaks
            flaws = dict.fromkeys(self._remembering, _Flaw(_NO_START, self._clock()))
            self._flaws.setdefault(None, {}).update(flaws)
        for part in remembering:
            if "clock" in part.inputs:
                latest, now = self._latest.setdefault(_owner(part, step), {}), self._clock()
                if now < latest.get(part, now) - JITTER_SECONDS:
                    self._spoil(part, step, _OUT_OF_ORDER, latest[part])
                latest[part] = max(now, latest.get(part, now))

    def doubts(self, step: Step, parts: Iterable[Part]) -> dict[Part, str]:
        """The parts whose opinion of this call may be wrong, each with the reason."""
        return {
            part: why
            for part in parts
            if (why := self._in_call(part, step) or self._in_memory(part, step))
        }

    def in_decision(self, step: Step, decision: Decision) -> tuple[str | None, str] | None:
        """The rule and the reason, if an objection may be only the replay's doing."""
        if decision.failed:
            return decision.rule, _FAILED
        for id in (decision.rule, *(ask.rule for ask in decision.asks)):
            for part in self._by_id.get(id, ()) if decision.verdict != "allow" else ():
                lacks_session = not (step.call.session or step.logged)
                takes_ctx = part.rule and "ctx" in arguments_taken(part.rule, BEFORE_THE_TOOL)
                if lacks_session and takes_ctx and "session" in decision.reason:
                    return id, _NO_SESSION
                if part.profile.window_seconds and step.time is None:
                    return id, _NO_TIME
        return None

    def leave(self, step: Step, remembering: Collection[Part], *, ran: bool | None) -> None:
        """Note what rules cannot have learned from a call. `ran` is None if that is unknown."""
        for part in remembering if ran is not False else ():
            needed = ("data",) if _reads_result(part, step.call) else ("data", "outcome")
            if ran is None:
                self._spoil(part, step, _UNSURE_CALL, self._clock())
            elif why := self._in_call(part, step):
                self._spoil(part, step, why, self._clock())
            elif part.has("post_tool") and step.result_known not in needed:
                self._spoil(part, step, _NO_RESULT, self._clock())
        if step.ends_session and step.call.session:
            self._flaws.pop(step.call.session, None)
            self._latest.pop(step.call.session, None)

    def _spoil(self, part: Part, step: Step, why: str, since: float) -> None:
        flaws = self._flaws.setdefault(_owner(part, step), {})
        # The first cause is the one that a person can fix.
        earlier = flaws.get(part, _Flaw(why, since))
        flaws[part] = _Flaw(earlier.why, max(since, earlier.since))

    def _in_call(self, part: Part, step: Step) -> str | None:
        # Calls at one instant are a quota's worst case, so only its objection is then in doubt.
        is_timeless = "clock" in part.inputs and step.time is None
        if is_timeless and (self._clock.is_set or not part.profile.window_seconds):
            return _NO_TIME
        if "time" in part.inputs and step.time is None:
            return _NO_TIME
        if step.logged is None:
            return None
        if "prompt" in part.inputs:
            return _NO_PROMPT
        if part in self._dropped_rewrites:
            return _REWRITTEN
        if "context" in part.inputs:
            return _NO_CONTEXT
        if step.logged.is_abridged and _may_be_cut(part, step.call):
            return _ABRIDGED
        if not step.logged.has_place:
            is_named = part.scope.includes(step.call) or part.remembers.includes(step.call)
            if not is_named or part.inputs & {"cwd", "root", "aliases"}:
                return _NO_PLACE
        elif "cwd" in part.inputs and not self._has_folders(step.call):
            return _NO_PLACE
        return _MASKED if self._is_masked(part, step.call) else None

    def _is_masked(self, part: Part, call: Call) -> bool:
        if not part.arguments:
            return False
        if self._has_unmarked_mask:
            # Such a mask may have changed any text, but a number that is there was not hidden.
            values = [call.args.get(name) for name in part.arguments & call.args.keys()]
            is_plain = values and all(isinstance(value, int | float) for value in values)
            return ANY_ARGUMENT in part.arguments or not is_plain
        reads_all = ANY_ARGUMENT in part.arguments
        read = [value for name, value in call.args.items() if reads_all or name in part.arguments]
        return bool(self._mark.search(json_text.dump([list(call.args), read])))

    def _in_memory(self, part: Part, step: Step) -> str | None:
        if not part.remembers:
            return None
        if step.logged and step.logged.is_late:
            return _NEVER_ANSWERED
        if step.logged and part in self._partly_logged:
            return _NOT_LOGGED
        for owner in (step.call.session, None):
            flaw = self._flaws.get(owner, {}).get(part)
            window = part.profile.window_seconds
            if flaw and not (window and self._clock() >= flaw.since + window):
                return flaw.why
        return None

    def _has_folders(self, call: Call) -> bool:
        """Whether a log shows where a relative path began, which is at `cwd` or `other_cwds`."""
        others = json_text.dump(list(call.context.get("other_cwds", ())))
        return call.cwd is not None and not self._mark.search(others)


def _may_be_cut(part: Part, call: Call) -> bool:
    """Whether a rule reads an argument that a bounded log dropped, cut or replaced by its size."""
    if ANY_ARGUMENT in part.arguments or not part.arguments <= call.args.keys():
        return bool(part.arguments)
    return bool(_CUT.search(json_text.dump_readable([call.args[name] for name in part.arguments])))


def _reads_result(part: Part, call: Call) -> bool:
    """Whether a call's data may change a rule's verdicts. One with sources reads only theirs."""
    scopes = [scope for _, scope, _, _ in part.profile.sources]
    return "result" in part.inputs and (not scopes or any(each.includes(call) for each in scopes))


def _owner(part: Part, step: Step) -> str | None:
    return step.call.session if part.profile.memory == "session" else None
