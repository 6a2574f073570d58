"""Recognising what each value in a file is: a call, an audit record, a message or many."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeGuard

from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.replaying._audit_log import AuditLog, is_audit_record
from toolveto_common.replaying._documents import END_OF_LIST, MESSAGE_KEYS, Damage, numbered
from toolveto_common.replaying._history import History, identity_of
from toolveto_common.replaying._pairing import Pairing
from toolveto_common.replaying.notes import Notes
from toolveto_common.replaying.trace import Step, time_in, trace_step

_DEEPEST = 8


class Reader:
    """A reader that turns the values of a command's files into steps."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._audited = Pairing()
        self._audit_log = AuditLog(self._audited, notes)
        self._conversations = itertools.count(1)
        #: How many messages and audit records have been read, with a call or without.
        self.records = 0

    def read(self, values: Iterable[tuple[int, Any]], file: str) -> Iterator[Step]:
        """The steps in one file. Raises InputError at a bad value, after the calls before it."""
        try:
            yield from self._sequence(values, file, {}, 0)
        except InputError:
            yield from self._audited.ready(at_end=True)
            raise
        yield from self._audited.ready(at_end=True)

    def has_paused_calls(self) -> bool:
        return self._audit_log.has_paused_calls()

    def finish(self) -> Iterator[Step]:
        """The steps that only the end of the last file settles."""
        return self._audit_log.unanswered()

    def _sequence(
        self, values: Iterable[tuple[int, Any]], file: str, identity: dict[str, Any], depth: int
    ) -> Iterator[Step]:
        """The steps in some values, whose messages are one conversation."""
        pairing = Pairing()
        history = None
        made_up = None  # The session of a conversation that names none.
        latest = None  # A step, held back in case it is that session's last.
        line = 0
        try:
            for line, value in itertools.chain(values, [(0, END_OF_LIST)]):
                if type(value) is dict and is_audit_record(value):
                    self.records += 1
                    self._audit_log.add(value, file, line)
                    yield from self._audited.ready()
                elif type(value) is dict and "tool" in value and "tool_call_id" not in value:
                    yield trace_step(_with(identity, value) if identity else value, file, line)
                elif value is END_OF_LIST:
                    yield from _ending(latest, pairing.ready(at_end=True), made_up)
                    history = latest = None
                elif isinstance(value, Damage):
                    raise ValueError(value.fault)
                elif _is_message(value):
                    if history is None:
                        made_up = f"{Path(file).name}#{next(self._conversations)}"
                        history = History({"session": made_up} | identity, pairing, self._notes)
                    self.records += "role" in value or "message" in value
                    history.add(value, file, line)
                    for step in pairing.ready():
                        yield from filter(None, [latest])
                        latest = step
                else:
                    yield from self._nested(value, file, line, identity, depth + 1)
        except (InputError, ValueError) as error:
            yield from _ending(latest, pairing.ready(at_end=True), made_up)
            is_placed = isinstance(error, InputError)
            raise InputError(str(error) if is_placed else f"{file}:{line}: {error}") from None

    def _nested(
        self, value: Any, file: str, line: int, identity: dict[str, Any], depth: int
    ) -> Iterator[Step]:
        if depth > _DEEPEST:
            raise ValueError(f"has lists of messages more than {_DEEPEST} deep. Flatten it.")
        if isinstance(value, list):
            return self._sequence(numbered(value, line), file, identity, depth)
        if not isinstance(value, dict):
            raise ValueError(
                f"has {json_text.describe_type(value)} where a call or a message should be. "
                "Give a trace, an audit log, or an OpenAI or Anthropic message history."
            )
        lists = [value[key] for key in MESSAGE_KEYS if isinstance(value.get(key), list)]
        if not lists or "args" in value:
            return iter([trace_step(value, file, line)])  # It says what a call must have.
        values = itertools.chain.from_iterable(numbered(items, line) for items in lists)
        return self._sequence(values, file, identity | identity_of(value), depth)


def _with(identity: dict[str, Any], call: dict[str, Any]) -> dict[str, Any]:
    """A trace's call, with what it leaves to the object around it."""
    return identity | call | {"time": time_in(call) or identity.get("time")}


def _is_message(value: object) -> TypeGuard[dict[str, Any]]:
    if not isinstance(value, dict) or isinstance(value.get("messages"), list):
        return False
    if "role" in value or isinstance(value.get("message"), dict):
        return True
    return "type" in value and "args" not in value


def _ending(first: Step | None, rest: Iterable[Step], made_up: str | None) -> list[Step]:
    steps = list(filter(None, [first, *rest]))
    if steps and steps[-1].call.session == made_up:
        steps[-1] = steps[-1]._replace(ends_session=True)
    return steps
