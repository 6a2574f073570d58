"""One call's way through the guard: admit, pause, resume once, finish."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Self

import attrs

from toolveto import Allow, Call, Decision, Denied, Deny, Result, ToolError, ToolFailed, thaw
from toolveto_cli.text import DENIAL_PREFIX
from toolveto_frameworks._arguments import Arguments, Json
from toolveto_frameworks._gate import Gate
from toolveto_frameworks._paths import are_same
from toolveto_frameworks._pauses import Pause, Pauses, fields_of, key_of

Tool = Callable[[dict[str, Any]], Awaitable[Result]]

_CANCELLED = Result(error=ToolError("cancelled", "The call was cancelled while it ran."))
_NOT_KEPT = "the paused call could not be kept in the store."
_NOT_COVERED = (
    "A rule asks about this call, but not in the form that the tool's validation gives it, "
    "and an approval does not cover that. Write the values as the tool will read them."
)
_UNTRACEABLE = "The policy rewrites this call, and the tool's validation would not keep to that."
_ADMISSION_FIELDS = ("rule", "reason", "source", "matched", "approver", "id", "time")


class _Altered(ToolFailed):
    """The tool's validation would turn an admitted call into one that the policy objects to."""

    @classmethod
    def because(cls, reason: str, rule: str | None = None) -> Self:
        return cls(ToolError("permission_denied", DENIAL_PREFIX + reason, details={"rule": rule}))


class Passage:
    """A framework runs its hook afresh after a pause. `open` finds where the call had got to."""

    def __init__(self, gate: Gate, call: Call, key: str, pause: Pause | None) -> None:
        self._gate = gate
        self._key = key
        self._pauses = Pauses(gate.guard, call.session)
        self._pause = pause
        self._decision: Decision | None = None
        #: The arguments as they read now, and then their other forms.
        self._forms: list[Json] = []
        #: The rules that ask about any of them.
        self._asking: set[str | None] = set()
        #: After a pause, it is the call that the person was shown.
        self.call = attrs.evolve(call, args=pause.call["args"]) if pause else call
        self.turns = pause.turns if pause else 0
        #: What a person is asked, for as long as the call waits for an answer.
        self.question = pause.question if pause else None
        #: Whether the call was admitted, and then its tool paused the run.
        self.is_suspended = bool(pause and pause.admission)

    @classmethod
    async def open(cls, gate: Gate, call: Call, arguments: Arguments, place: str = "") -> Self:
        """`place` tells equal calls apart, where the framework can."""
        key = key_of(call, arguments.given, place)
        pause = await gate.off_loop(Pauses(gate.guard, call.session).get, key)
        passage = cls(gate, call, key, pause)
        passage._forms = [arguments.judged, *arguments.others]
        return passage

    @classmethod
    async def all_paused(cls, gate: Gate, session: str | None) -> list[Self]:
        pauses = await gate.off_loop(Pauses(gate.guard, session).all)
        return [cls(gate, Call(**each.call), key, each) for key, each in pauses.items()]

    async def would_ask(self) -> bool:
        await self._judge_each_form()
        decision: Decision = await self._gate.step("check", self.call)
        return decision.verdict == "ask"

    async def admit(self, answer: Allow | Deny | None = None) -> None:
        """Decide the call, or set `question`. An answer counts only for a question that was put."""
        gate = self._gate
        if self.question and answer is None and not await self.is_settled():
            await self.count_pause()
            return
        await self._take()
        if not isinstance(answer, Deny):
            await self._judge_each_form()
        if self.question and answer is not None:
            decision = await gate.step("resume", self.question["request_id"], answer)
        else:
            decision = await gate.step("admit", self.call, wait=not gate.pauses)
        self._decision, self.question = decision, None
        if decision.verdict == "ask":
            self.question = await gate.off_loop(self._question_for, decision)
            if not await self.count_pause(decision.timeout(0)):
                await self.admit(Deny(_NOT_KEPT))

    async def is_settled(self) -> bool:
        """Whether the question no longer waits in the inbox."""
        return bool(self.question and await self._gate.is_settled(self.question["request_id"]))

    async def count_pause(self, timeout: float = 0) -> bool:
        """Note that the question is put once more. False if the store would not keep it."""
        self.turns += 1
        return await self._keep(timeout, question=self.question)

    async def carry_on(self) -> bool:
        """Take up a suspended call under the admission that it has. That works once."""
        pause = await self._take() if self.is_suspended else None
        if pause is None or pause.admission is None:
            return False
        fields = dict(pause.admission)
        self._decision = Decision(
            "allow", attrs.evolve(self.call, args=fields.pop("args")), **fields
        )
        return True

    async def run(self, tool: Tool, suspensions: tuple[type[Exception], ...] = ()) -> Result | None:
        """Run the tool if it was admitted. Returns its result if the policy changed it.

        Raises Denied for a refusal or a withheld result. The tool's own exception propagates, or
        ToolFailed if the policy changed its text. `suspensions` are how a tool pauses the run.
        """
        decision = self._decision
        assert decision is not None
        raw, failure = Result(), None
        try:
            if decision.verdict == "allow":
                if not self._is_approved(self._asking):
                    raise _Altered.because(_NOT_COVERED)
                raw = _require_whole(await tool(thaw(decision.call.args)))
        except suspensions:
            admission = {name: getattr(decision, name) for name in _ADMISSION_FIELDS}
            await self._keep(admission={"args": decision.call.args, **admission})
            raise
        except _Altered as altered:
            raw = Result(error=altered.error)
        except Exception as error:
            raw, failure = Result(error=error), error
        except BaseException:
            await self._gate.step("finish", decision, _CANCELLED)
            raise
        result: Result = await self._gate.step("finish", decision, raw)
        if result.error and decision.verdict != "allow":
            raise Denied(attrs.evolve(result.error, message=DENIAL_PREFIX + result.error.message))
        if result.error and result.error.code == "permission_denied":
            raise Denied(result.error)
        if failure and result.error:
            raise failure if result.error == raw.error else ToolFailed(result.error)
        return None if _is_untouched(raw, result) else result

    async def to_send(self, arguments: Arguments, admitted: Json) -> Json:
        """For the tool in `run`. What validation makes of a rewrite is put to the policy."""
        judged = thaw(self.call.args)
        sent = arguments.to_send(judged, admitted)
        if sent is None:
            raise _Altered.because(_UNTRACEABLE)
        if are_same(judged, admitted):
            return sent
        got, opened = arguments.read(sent)
        for form in [got] if are_same(got, opened) else [got, opened]:
            if are_same(form, admitted):
                continue
            again: Decision = await self._gate.step("check", attrs.evolve(self.call, args=form))
            if again.call.args == admitted:  # The difference is in what the policy itself rewrites.
                continue
            is_denied, asking = _objections(again, is_main=form is got)
            if is_denied or not self._is_approved(asking):
                reason = f"The tool's validation changes this call. {again.message}"
                raise _Altered.because(reason, again.rule)
        return sent

    async def _judge_each_form(self) -> None:
        """A form that is denied becomes the call, so that the guard refuses it on the record.

        One that is only asked about must not: it would run without the rewrites and quotas that
        select the validated form.
        """
        if all(are_same(form, self.call.args) for form in self._forms):
            return
        self._asking = set()
        for form in self._forms:
            call = attrs.evolve(self.call, args=form)
            decision = await self._gate.step("check", call)
            is_denied, asking = _objections(decision, is_main=form is self._forms[0])
            if is_denied:
                self.call, self.question = call, None
                return
            self._asking |= asking

    def _is_approved(self, rules: set[str | None]) -> bool:
        return self._decision is not None and rules <= {ask.rule for ask in self._decision.asks}

    def _question_for(self, decision: Decision) -> dict[str, Any]:
        call = decision.call
        return {
            "tool": call.tool,
            "args": thaw(self._gate.guard.mask(call.args, session=call.session)),
            "rule": decision.rule,
            "reason": decision.message,
            "request_id": decision.request_id,
        }

    async def _keep(self, timeout: float = 0, **state: Any) -> bool:
        self._pause = Pause(fields_of(self.call), turns=self.turns, **state)
        return await self._gate.off_loop(self._pauses.put, self._key, self._pause, timeout)

    async def _take(self) -> Pause | None:
        pause, self._pause, self.is_suspended = self._pause, None, False
        return pause and await self._gate.off_loop(self._pauses.take, self._key)


def _objections(decision: Decision, *, is_main: bool) -> tuple[bool, set[str | None]]:
    """Whether it denies, and which rules ask. Only the main form must be permitted and clear."""
    is_denied = decision.verdict == "deny" and (is_main or decision.rule not in (None, "floor"))
    return is_denied, {
        ask.rule for ask in decision.asks if is_main or (ask.rule and not ask.opaque)
    }


def _require_whole(result: Result) -> Result:
    """Data that arrives later would get past `post_tool`."""
    if isinstance(result.data, (Iterator, AsyncIterator)):
        raise TypeError("The tool ran, but returned an iterator. Return its items as a list.")
    return result


def _is_untouched(raw: Result, result: Result) -> bool:
    return (
        result.data is raw.data
        and result.error == raw.error
        and result.metadata.get("envelope") is raw.metadata.get("envelope")
    )
