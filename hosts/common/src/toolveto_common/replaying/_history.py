"""The calls in a conversation, each with its result."""

from __future__ import annotations

from typing import Any

from toolveto import Call, Result
from toolveto_common import json_text
from toolveto_common.replaying._messages import Reply, Request, Withdrawal, parts_of
from toolveto_common.replaying._pairing import Pairing
from toolveto_common.replaying.clock import TIME_KEYS, time_in
from toolveto_common.replaying.notes import Notes
from toolveto_common.replaying.trace import Step, is_refusal, name_at, table_at

__all__ = ["History", "identity_of"]

_SESSION_KEYS = ("session", "session_id", "sessionId", "conversation_id", "thread_id")
_NO_RESULT = Result()


def identity_of(record: dict[str, Any]) -> dict[str, Any]:
    """The fields of a Call, and the `time`, that a conversation or one of its messages gives."""
    # These are other people's formats, where a key may mean something else.
    plain = {key: value for key, value in record.items() if type(value) in (str, int, float)}
    found: dict[str, Any] = {
        key: name_at(plain, key) for key in ("user", "agent", "cwd") if key in plain
    }
    for key in _SESSION_KEYS:
        if key in plain and (session := name_at(plain, key)):
            found["session"] = session
            break
    if isinstance(record.get("context"), dict):
        found["context"] = record["context"]
    if not plain.keys().isdisjoint(TIME_KEYS) and (time := time_in(plain)) is not None:
        found["time"] = time
    return found


class History:
    """One conversation, whose messages' calls go into a pairing."""

    def __init__(self, identity: dict[str, Any], pairing: Pairing, notes: Notes) -> None:
        self._identity = identity
        self._time = identity.get("time")
        self._pairing = pairing
        self._notes = notes

    def add(self, record: dict[str, Any], file: str, line: int) -> None:
        """Take the next message. Raises ValueError."""
        inner = record.get("message")
        message = inner if isinstance(inner, dict) and "role" not in record else record
        own = identity_of(record)
        wrapped = {} if message is record else identity_of(message)
        self._time = own.get("time", wrapped.get("time", self._time))
        identity = self._identity | own
        identity.pop("time", None)
        # The parallel calls of the Responses API are items of their own, one after another.
        if not str(message.get("type")).endswith("_call"):
            self._pairing.next_turn()
        for part in parts_of(message):
            if isinstance(part, Request):
                step = _step(part, identity, self._time, file, line)
                self._pairing.add((identity["session"], part.id), step)
            elif isinstance(part, Reply):
                key, denied = (identity["session"], part.id), is_refusal(part.result.error)
                if not self._pairing.answer(key, part.result, "data", denied=denied):
                    self._notes.add_unread(
                        f"{file}:{line}", "has a result of no call. It is skipped."
                    )
            elif isinstance(part, Withdrawal):
                self._pairing.withdraw((identity["session"], part.id))
            else:
                remark = f'has the unknown type "{part.type[:40]}". It is skipped.'
                note = self._notes.add_unread if part.may_be_a_call else self._notes.add
                note(f"{file}:{line}", remark)


def _step(request: Request, identity: dict[str, Any], time: object, file: str, line: int) -> Step:
    """The step for a request. Broken arguments are the call's fault, and no error in the file."""
    try:
        args, fault = table_at({"arguments": request.arguments}, "arguments"), ""
    except ValueError:
        args, fault = None, f"The arguments are malformed: {_flaw(request.arguments)}"
    call = Call(request.tool, args, id=request.id, **identity)
    return Step(line, call, _NO_RESULT, bool(fault), file, fault, False, time, "nothing")


def _flaw(arguments: Any) -> str:
    try:
        value = json_text.parse(arguments) if isinstance(arguments, str) else arguments
    except json_text.NotJson as error:
        return f"their text {error}"
    except json_text.JsonError:
        return "they repeat a key, or are past a limit."
    return f"they are {json_text.describe_type(value)}, not an object."
