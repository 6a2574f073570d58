"""The calls in an audit log: each once, however many records it has."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from toolveto import Call, Result
from toolveto_common import json_text
from toolveto_common.replaying._pairing import Pairing
from toolveto_common.replaying.notes import Notes
from toolveto_common.replaying.trace import (
    Logged,
    ResultKnown,
    Step,
    error_of,
    is_refusal,
    name_at,
    table_at,
)

_VERSIONS = (1, 2)
_EVENTS_WITH_NO_CALL = ("decision", "stop", "revocation", "checkpoint")
_MOST_PAUSED = 10_000
_NO_RESULT = Result()
_ABRIDGED = "has arguments that the log cut short. --history has them whole."
_WHAT_IS_MISSING = (
    "is an audit log, so its arguments are masked and its results are absent, "
    "as is context. Rules that read them may decide otherwise here."
)


def is_audit_record(value: dict[str, Any]) -> bool:
    """Whether an object is a record of a call or a checkpoint, in any version."""
    is_of_call = "decision_id" in value and "tool" in value and "tool_call_id" not in value
    return "event" in value and (is_of_call or "through_hash" in value)


class AuditLog:
    """The calls in audit records. It spans files, since a log may rotate while a call is paused."""

    def __init__(self, pairing: Pairing, notes: Notes) -> None:
        self._pairing = pairing
        self._notes = notes
        self._file: str | None = None
        self._next_seq = 1
        self._breaks = 0
        # Resuming makes a new decision id, so a paused call is known by what it says,
        # and then by its host's id if it has one.
        self._paused: OrderedDict[str, dict[str | None, Step]] = OrderedDict()
        # A retry that was approved has its request's id, though its text and id may be new.
        self._requests: dict[str, list[tuple[str, str | None]]] = {}

    def add(self, record: dict[str, Any], file: str, line: int) -> None:
        """Take one record. Raises ValueError."""
        if record.get("version") not in _VERSIONS:
            raise ValueError("is not an audit record of version 1 or 2. Upgrade toolveto.")
        if file != self._file:
            self._file = file
            self._notes.add(file, _WHAT_IS_MISSING)
        self._follow_sequence(record.get("seq"))
        key = name_at(record, "decision_id")
        if record["event"] == "result":
            # What a withheld result's error says is the old policy's doing, not the tool's.
            is_withheld = record.get("outcome") == "withheld"
            error = None if is_withheld else error_of(record.get("error"))
            known: ResultKnown = "nothing" if is_withheld else "outcome"
            result = Result(error=error) if error else _NO_RESULT
            self._pairing.answer(key, result, known, denied=is_refusal(error))
        elif record["event"] == "decision" and (tool := name_at(record, "tool")):
            step = Step(
                line,
                _call(record, tool, key),
                _NO_RESULT,
                denied=record.get("outcome") != "admitted",
                file=file,
                time=record.get("time"),
                result_known="nothing",
                logged=_logged(record, self._breaks),
                was_asked=bool(record.get("asks")),
            )
            if record.get("abridged"):
                self._notes.add(f"{file}:{line}", _ABRIDGED)
            self._decide(record, key, step)
        elif record["event"] not in _EVENTS_WITH_NO_CALL:
            self._notes.add_unread(f"{file}:{line}", "has an unknown event. It is skipped.")

    def has_paused_calls(self) -> bool:
        return bool(self._paused)

    def unanswered(self) -> Iterator[Step]:
        """The calls that were paused and never ran."""
        for steps in self._paused.values():
            yield from map(_late, steps.values())

    def _follow_sequence(self, seq: object) -> None:
        """Count a break wherever a record neither follows the last one nor starts a log."""
        self._breaks += seq not in (1, self._next_seq)
        self._next_seq = seq + 1 if isinstance(seq, int) else 1

    def _decide(self, record: dict[str, Any], key: str | None, step: Step) -> None:
        if record.get("outcome") == "paused":
            self._pause(step, name_at(record, "request_id"))
            return
        if self._paused:
            self._resume(step.call, was_answered=bool(record.get("approver")))
            self._settle(name_at(record, "request_id"))
        # An admitted call is denied under the same id if its caller leaves or an observer fails.
        self._pairing.withdraw(key)
        if step.denied:
            self._pairing.add_finished(step)
        else:
            self._pairing.add(key, step)

    def _pause(self, step: Step, request_id: str | None) -> None:
        content = _content(step.call)
        alike = self._paused.setdefault(content, {})
        alike.setdefault(step.call.id, step)
        if request_id:
            self._requests.setdefault(request_id, []).append((content, step.call.id))
            if len(self._requests) > _MOST_PAUSED:
                del self._requests[next(iter(self._requests))]
        if len(alike) > _MOST_PAUSED or len(self._paused) > _MOST_PAUSED:
            oldest = content if len(alike) > _MOST_PAUSED else next(iter(self._paused))
            for unanswered in self._paused.pop(oldest).values():
                self._pairing.add_finished(_late(unanswered))

    def _settle(self, request_id: str | None) -> None:
        for content, call_id in self._requests.pop(request_id or "", ()):
            if alike := self._paused.get(content):
                alike.pop(call_id, None)
                if not alike:
                    del self._paused[content]

    def _resume(self, call: Call, *, was_answered: bool) -> None:
        content = _content(call)
        if alike := self._paused.get(content):
            if call.id in alike:
                del alike[call.id]
            elif was_answered:  # Some hosts collect an answer under a new id.
                alike.popitem()
            if not alike:
                del self._paused[content]


def _call(record: dict[str, Any], tool: str, decision_id: str | None) -> Call:
    host_id = name_at(record, "call_id")
    # A call past a limit is logged without its arguments, and any policy would deny it again.
    is_past_limit = record.get("rule") == "limit" and not record.get("args")
    context = {"other_cwds": _texts(record.get("other_cwds")), "host": name_at(record, "host")}
    return Call(
        tool,
        table_at(record, "args"),
        session=name_at(record, "session"),
        user=name_at(record, "user"),
        agent=name_at(record, "agent"),
        id=None if host_id == decision_id else host_id,
        cwd=name_at(record, "cwd"),
        root=name_at(record, "root"),
        aliases=_texts(record.get("aliases")),
        context={key: value for key, value in context.items() if value} or None,
        excess=name_at(record, "reason") if is_past_limit else None,
    )


def _logged(record: dict[str, Any], breaks: int) -> Logged:
    asks = record.get("asks")
    asks = [ask for ask in asks if isinstance(ask, dict)] if isinstance(asks, list) else []
    verdicts: tuple[str, ...]
    if record.get("verdict") != "deny":
        verdicts = ("ask",) if asks else ("allow",)
    elif asks:  # A person refused, or a claim did after their yes.
        verdicts = ("ask", "deny")
    else:
        verdicts = () if record.get("rule") == "guard" else ("deny",)
    rules = frozenset(_texts([each.get("rule") for each in (record, *asks)]))
    policies, failed = _texts(record.get("policies")), bool(record.get("failed"))
    is_abridged = bool(record.get("abridged"))
    return Logged(
        verdicts, rules, policies, failed, "aliases" in record, breaks, False, is_abridged
    )


def _texts(value: object) -> tuple[str, ...]:
    return tuple(each for each in value if isinstance(each, str)) if isinstance(value, list) else ()


def _late(step: Step) -> Step:
    return step._replace(logged=step.logged and step.logged._replace(is_late=True))


def _content(call: Call) -> str:
    return json_text.dump([call.session, call.user, call.agent, call.tool, call.args])
