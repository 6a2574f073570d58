"""One call's way through the guard: admit, pause, resume once, finish."""

import functools
import hashlib
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import attrs

from toolveto import (
    Allow,
    Call,
    Decision,
    Denied,
    Deny,
    Opinion,
    Raised,
    Result,
    ToolError,
    ToolFailed,
    thaw,
)
from toolveto_common.mcp_tools import McpTool, strictest
from toolveto_common.pending import StoredCalls, call_record, decision_from, decision_record
from toolveto_common.results import EncodedText
from toolveto_common.text import DENIAL_PREFIX
from toolveto_frameworks._adapter import Adapter
from toolveto_frameworks._arguments import Arguments, Json, are_same

_VERSION = 1

Tool = Callable[[dict[str, Any]], Awaitable[Result]]

_CANCELLED = Result(error=ToolError("cancelled", "The call was cancelled while it ran."))
_NOT_KEPT = "The paused call could not be kept in the store."
_NOT_COVERED = (
    "A rule asks about this call, but not in the form that the tool's validation gives it, "
    "and an approval does not cover that. Write the values as the tool will read them."
)
_UNTRACEABLE = "The policy rewrites this call, and the tool's validation would not keep to that."
_CHANGED = (
    "Other middleware changed this call after it was judged, and the policy does not cover that. "
    "The agent's developer must put toolveto's last."
)
_NEVER_STARTED = "The call was cancelled before it ran."
_PAUSES = "framework-pauses"
_DAY_SECONDS = 24 * 3600.0


@attrs.frozen
class _Pause:
    """A call that waits either for an answer or, once admitted, for its own tool to go on."""

    #: The fields of the Call, as it was first judged.
    call: dict[str, Any]
    #: What a person is shown, with the guard's `request_id`.
    question: dict[str, Any] | None = None
    #: The fields of the Decision that admitted it, with the `args` that it runs with.
    admission: dict[str, Any] | None = None
    #: How many times the run has been paused for this call.
    turns: int = 0

    def record(self) -> dict[str, Any]:
        return {"version": _VERSION, **attrs.asdict(self, recurse=False)}


def _key_of(call: Call, given: Mapping[str, Any], place: str) -> str:
    """The key of a call's pause. It covers the whole call, since call ids are reused.

    It has the arguments as the model gave them, since validation may add a new value each time.
    """
    text = json.dumps([place, call_record(call) | {"args": given}], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()


def _pause_in(record: Any) -> _Pause | None:
    """The pause in a stored record, or None if there is none in this version's format."""
    fields = dict(record or {})
    return _Pause(**fields) if fields.pop("version", None) == _VERSION else None


class _Altered(ToolFailed):
    """The error that stops an admitted call which has since become objectionable."""

    @classmethod
    def because(cls, reason: str, rule: str | None = None) -> Self:
        return cls(ToolError("permission_denied", reason, details={"rule": rule}))


def readings_of(tool: str | McpTool, args: Json, **fields: Any) -> list[Call]:
    """A call under each set of aliases that it may have. Only an MCP tool has several."""
    if isinstance(tool, str):
        return [Call(tool, args, **fields)]
    aliases = fields.pop("aliases", ())
    return attrs.evolve(tool, host_names=[*tool.host_names, *aliases]).readings(args, **fields)


class GuardedCall:
    """A framework's tool call, from its admission to its result.

    A framework runs its hook afresh after a pause, and `open` finds where the call had got to.
    """

    def __init__(self, adapter: Adapter, call: Call, key: str, pause: _Pause | None) -> None:
        self._adapter = adapter
        self._key = key
        self._pauses = StoredCalls(adapter.guard, _PAUSES, call.session)
        self._pause = pause
        self._decision: Decision | None = None
        #: The arguments as they read now, and then their other forms.
        self._forms: list[Json] = []
        self._readings = [call]
        #: The rule that objects to another form than the validated one, and its reason.
        self._objection: tuple[str, str] | None = None
        self._is_preparing = False
        #: The call to judge. After a pause, it is the one that the person was shown.
        self.call = call
        if pause:
            self.call = attrs.evolve(call, args=pause.call["args"], aliases=pause.call["aliases"])
        self.turns = pause.turns if pause else 0
        #: What a person is asked, for as long as the call waits for an answer.
        self.question = pause.question if pause else None
        #: Whether the call was admitted, and then its tool paused the run.
        self.is_suspended = bool(pause and pause.admission)

    @classmethod
    async def open(
        cls, adapter: Adapter, readings: Sequence[Call], arguments: Arguments, place: str = ""
    ) -> Self:
        """The call, with any pause that it has. `place` tells equal calls apart."""
        key = _key_of(readings[0], arguments.given, place)
        stored = StoredCalls(adapter.guard, _PAUSES, readings[0].session)
        pause = _pause_in(await adapter.off_loop(stored.get, key))
        call = await strictest(readings, lambda each: adapter.step("check", each))
        guarded = cls(adapter, call, key, pause)
        guarded._forms = [arguments.judged, *arguments.others]
        guarded._readings = list(readings)
        return guarded

    @classmethod
    async def all_paused(cls, adapter: Adapter, session: str | None) -> list[Self]:
        records = await adapter.off_loop(StoredCalls(adapter.guard, _PAUSES, session).all)
        pauses = {key: _pause_in(record) for key, record in records.items()}
        return [cls(adapter, Call(**each.call), key, each) for key, each in pauses.items() if each]

    def is_for(self, name: str | None, call_id: str | None) -> bool:
        """Whether this is the call that the framework knows by that tool's name and id."""
        call = self.call
        names = call.tool, call.tool.removeprefix(f"{call.context.get('server')}:"), *call.aliases
        return call.id == call_id and name in names

    async def would_ask(self) -> bool:
        await self._judge_each_form()
        if self._objection:
            return False
        decision: Decision = await self._adapter.step("check", self.call)
        return decision.verdict == "ask"

    async def admit(self, answer: Allow | Deny | None = None) -> None:
        """Decide the call, or set `question`. An answer counts only for a question that was put."""
        adapter = self._adapter
        if self.question and answer is None and await self.is_settled() is False:
            await self.count_pause()
            return
        await self._take()
        if not isinstance(answer, Deny):
            await self._judge_each_form()
        if self._objection:
            decision = await adapter.refuse(self.call, *self._objection)
        elif self.question and answer is not None:
            decision = await adapter.step("resume", self.question["request_id"], answer)
        else:
            decision = await adapter.step("admit", self.call, wait=not adapter.pauses)
        self._decision, self.question = decision, None
        if decision.verdict == "ask":
            self.question = await adapter.off_loop(self._question_for, decision)
            if not await self.count_pause():
                await self.admit(Deny(_NOT_KEPT, how="failed"))

    async def is_settled(self) -> bool | None:
        """Whether the question no longer waits in the inbox."""
        return (
            await self._adapter.is_settled(self.question["request_id"]) if self.question else False
        )

    async def count_pause(self) -> bool:
        """Note that the question is put once more. False if the store would not keep it."""
        self.turns += 1
        return await self._keep(question=self.question)

    async def carry_on(self) -> bool:
        """Take up a suspended call under the admission that it has. That works once."""
        pause = await self._take() if self.is_suspended else None
        if pause is None or pause.admission is None:
            return False
        call = attrs.evolve(self.call, args=pause.admission["args"])
        # Version 0.1.0 left the verdict out, since only an admitted call is saved.
        self._decision = decision_from({"verdict": "allow", **pause.admission}, call)
        return True

    async def run(self, tool: Tool, suspensions: tuple[type[Exception], ...] = ()) -> Result:
        """Run the tool if it was admitted, and return what the policy leaves of its result.

        Raises Denied for a refusal or a withheld result. The tool's own exception propagates, or
        ToolFailed if the policy changed its text. `suspensions` are how a tool pauses the run.
        """
        decision = self._decision
        assert decision is not None
        raw, failure = Result(), None
        try:
            if decision.verdict == "allow":
                with self._adapter.as_parent_of(self.call):
                    raw = _require_whole(await tool(thaw(decision.call.args)))
        except suspensions:
            await self._keep(admission={"args": decision.call.args, **decision_record(decision)})
            raise
        except _Altered as altered:
            await self._adapter.step("withdraw", decision, altered.error.message)
            raise _denied(altered.error) from None
        except Exception as error:
            failure = Raised(error)
            raw = failure.result
        except BaseException:
            if self._is_preparing:
                await self._adapter.step("withdraw", decision, _NEVER_STARTED)
            else:
                await self._adapter.step("finish", decision, _CANCELLED)
            raise
        encoded = EncodedText.of(raw.data) if isinstance(raw.data, (bytes, bytearray)) else None
        if encoded:  # A model can read these bytes, even where it is given them in base64.
            raw = attrs.evolve(raw, data=encoded.text)
        result: Result = await self._adapter.step("finish", decision, raw)
        if encoded and isinstance(result.data, str):
            result = attrs.evolve(result, data=encoded.encode(result.data))
        if result.error and decision.verdict != "allow":
            raise _denied(result.error)
        if result.error and result.error.code == "permission_denied":
            raise Denied(result.error)
        if failure and result.error:
            raise failure.cleaned(result) or ToolFailed(result.error)
        return result

    async def to_send(self, arguments: Arguments, admitted: Json) -> Json:
        """The arguments to give the tool. What validation makes of a rewrite is judged too."""
        judged = thaw(self.call.args)
        sent = arguments.to_send(judged, admitted)
        if sent is None:
            raise _Altered.because(_UNTRACEABLE)
        if are_same(judged, admitted):
            return sent
        self._is_preparing = True
        got, opened = arguments.read(sent)
        for form in [got] if are_same(got, opened) else [got, opened]:
            if are_same(form, admitted):
                continue
            again: Decision = await self._adapter.step("check", attrs.evolve(self.call, args=form))
            if again.call.args == admitted:  # The difference is in what the policy itself rewrites.
                continue
            is_denied, asking = _objections(again, is_main=form is got)
            if is_denied or not self._is_approved(asking):
                reason = f"The tool's validation changes this call. {again.message}"
                raise _Altered.because(reason, again.rule)
        self._is_preparing = False
        return sent

    def may_change_result(self) -> bool:
        """Whether any `post_tool` rule in scope does more than keep a record."""
        guard = self._adapter.guard
        rules = (rule for policy in guard.policies for rule in policy.rules)
        changing = {rule.id for rule in rules if rule.traits.stage not in ("record", "trust")}
        return any(
            "post_tool" in each.hooks and (each.rule in changing or each.kind == "handler")
            for each in guard.explain(self.call)
        )

    def redact(self, value: Any) -> Any:
        """What may be shown of something that the running tool says beside its result."""
        assert self._decision is not None
        return self._adapter.guard.redact(self._decision.call, value)

    def require_covered(self, readings: Sequence[Call]) -> None:
        """Refuse a call that was changed after it had been admitted.

        It may run if it is allowed as it stands. A person's approval or a budget's claim would have
        been for the other call.
        """
        guard = self._adapter.guard
        for call in readings:
            again = guard.check(call)
            if again.verdict == "deny":
                raise _Altered.because(again.message, again.rule)
            if again.verdict == "ask" or again.call.args != call.args or self._evades_claim(call):
                raise _Altered.because(_CHANGED, again.rule)

    def _evades_claim(self, call: Call) -> bool:
        assert self._decision is not None
        admitted = self._decision.call
        if call.tool == admitted.tool and admitted.args.items() <= call.args.items():
            return False
        parts = self._adapter.guard.explain(call)
        return any(each.applies and "claim" in each.hooks and not each.shadow for each in parts)

    async def _judge_each_form(self) -> None:
        """Check every form of the arguments, and note any objection.

        A form that is denied becomes the call, so that the guard refuses it on the record. One that
        is only asked about must not, since it would run without the rewrites and quotas that select
        the validated form. It is refused, unless the same rule asks about the validated form.
        """
        if all(are_same(form, self.call.args) for form in self._forms):
            return
        covered: set[str | None] = set()
        for form, reading in itertools.product(self._forms, self._readings):
            call = attrs.evolve(reading, args=form)
            decision: Decision = await self._adapter.step("check", call)
            is_main = form is self._forms[0]
            is_denied, asking = _objections(decision, is_main=is_main)
            if is_denied:
                self.call, self.question, self._objection = call, None, None
                return
            if is_main:
                covered |= asking
                continue
            if decision.verdict == "deny":  # The default or a floor spoke before every rule had.
                opinions = await self._adapter.off_loop(self._opinions_on, call)
                asking = {each.rule for each in opinions if each.verdict == "ask"}
                if denial := next((each for each in opinions if each.verdict == "deny"), None):
                    self._objection = str(denial.rule), denial.message
            if uncovered := asking - covered:
                self._objection = self._objection or (min(map(str, uncovered)), _NOT_COVERED)

    def _opinions_on(self, call: Call) -> list[Opinion]:
        """What each rule that is in force says of a call, leaving out mere doubts."""
        said = (each.opinion for each in self._adapter.guard.explain(call) if not each.shadow)
        return [each for each in said if each and not (each.opaque and each.verdict == "ask")]

    def _is_approved(self, rules: set[str | None]) -> bool:
        return self._decision is not None and rules <= {ask.rule for ask in self._decision.asks}

    def _question_for(self, decision: Decision) -> dict[str, Any]:
        call = decision.call
        return {
            "tool": call.tool,
            "args": thaw(self._adapter.guard.mask(call.args, session=call.session)),
            "rule": decision.rule,
            "reason": decision.message,
            "request_id": decision.request_id,
        }

    async def _keep(self, **state: Any) -> bool:
        """Store the pause. It outlives its request, so that a late answer is told so."""
        self._pause = _Pause(call_record(self.call), turns=self.turns, **state)
        # A pause that is only counted again has no decision, so the call is checked for its terms.
        decision = self._decision or await self._adapter.step("check", self.call)
        seconds = 2 * max(self._adapter.guard.timeout_for(decision, wait=False), _DAY_SECONDS)
        put = functools.partial(self._pauses.put, secret=True)
        return await self._adapter.off_loop(put, self._key, self._pause.record(), seconds)

    async def _take(self) -> _Pause | None:
        pause, self._pause, self.is_suspended = self._pause, None, False
        return pause and _pause_in(await self._adapter.off_loop(self._pauses.take, self._key))


def _denied(error: ToolError) -> Denied:
    return Denied(attrs.evolve(error, message=DENIAL_PREFIX + error.message))


def _objections(decision: Decision, *, is_main: bool) -> tuple[bool, set[str | None]]:
    """Whether it denies, and which rules ask. Only the main form must be permitted and clear."""
    is_denied = decision.verdict == "deny" and (is_main or decision.rule not in (None, "floor"))
    return is_denied, {
        ask.rule for ask in decision.asks if is_main or (ask.rule and not ask.opaque)
    }


def _require_whole(result: Result) -> Result:
    """The result, unless its data is an iterator, whose items would get past `post_tool`."""
    if isinstance(result.data, (Iterator, AsyncIterator)):
        raise TypeError("The tool ran, but returned an iterator. Return its items as a list.")
    return result
