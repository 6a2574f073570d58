"""Which of a framework's calls are paused. It is in the guard's store, for any process to find."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from toolveto import Call, Guard, State, thaw

T = TypeVar("T")

_NAME = "framework-pauses"
_VERSION = 1
# Spelt out, so that a new field of Call changes no stored key.
_CALL_FIELDS = (
    "tool",
    "args",
    "session",
    "user",
    "agent",
    "id",
    "cwd",
    "root",
    "context",
    "aliases",
)
_DEFAULT_TIMEOUT_SECONDS = 24 * 3600.0

_log = logging.getLogger("toolveto.frameworks")


@attrs.frozen
class Pause:
    """A call that waits either for an answer or, once admitted, for its own tool to go on."""

    #: The fields of the Call, as it was first judged.
    call: dict[str, Any]
    #: What a person is shown, with the guard's `request_id`.
    question: dict[str, Any] | None = None
    #: The fields of the Decision that admitted it, with the `args` that it runs with.
    admission: dict[str, Any] | None = None
    #: How many times the run has been paused for this call.
    turns: int = 0


def fields_of(call: Call) -> dict[str, Any]:
    return {name: getattr(call, name) for name in _CALL_FIELDS}


def key_of(call: Call, given: Mapping[str, Any], place: str) -> str:
    """Call ids are reused, so the key covers the whole call.

    It has the arguments as the model gave them, since validation may add a new value each time.
    """
    text = json.dumps([place, fields_of(call) | {"args": given}], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()


@attrs.frozen
class Pauses:
    """One session's pauses. If the store fails there are none, and so no answer is accepted."""

    guard: Guard
    session: str | None

    def get(self, key: str) -> Pause | None:
        return _read(self._transact(lambda state: state.get(key)))

    def all(self) -> dict[str, Pause]:
        records = self._transact(State.items) or {}
        return {key: pause for key, record in records.items() if (pause := _read(record))}

    def take(self, key: str) -> Pause | None:
        """Remove a pause. Of two who try at once, one gets it."""

        def take(state: State) -> Any:
            record = state.get(key)
            state.delete(key)
            return record

        return _read(self._transact(take))

    def put(self, key: str, pause: Pause, timeout: float = 0) -> bool:
        """Whether it was kept. It outlives its request, so that a late answer is told so."""
        setting = self.guard.policies[0].root_settings.get("timeout_seconds", 0)
        lifetime = 2 * max(timeout, setting, _DEFAULT_TIMEOUT_SECONDS)

        def put(state: State) -> bool:
            record = {"version": _VERSION, **attrs.asdict(pause, recurse=False)}
            state.set(key, record, lifetime, secret=True)
            return True

        return bool(self._transact(put))

    def _transact(self, work: Callable[[State], T]) -> T | None:
        try:
            return self.guard.shared.transact(_NAME, work, session=self.session)
        except Exception as error:
            _log.warning("Paused calls cannot be read or kept: %s", error)
            return None


def _read(record: Any) -> Pause | None:
    fields = thaw(record or {})
    return Pause(**fields) if fields.pop("version", None) == _VERSION else None
