"""A session: its checkpoints in the guard's store, and its state while a turn has it."""

import asyncio
import contextlib
import json
import os
import socket
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from toolveto import Shared, State, ToolvetoError
from toolveto_agent._turn.state import SessionState, StoredMessage, Thread
from toolveto_agent.events import Event, ToolCall
from toolveto_agent.models.interface import Entry, Usage
from toolveto_tools import ReadLog

T = TypeVar("T")

LEASE_SECONDS = 30.0

_VERSION = 1
_SPACE, _HEAD, _OWNER = "agent", "head", "owner"
_PID_NAMESPACE = Path("/proc/self/ns/pid")


class UnknownSession(ToolvetoError):
    """This agent and user have no such session."""


class SessionBusy(ToolvetoError):
    """Another turn is running in the session, here or in another process."""


class Checkpoints:
    """One session in the guard's store, and this owner's lease on it. These methods block.

    Whoever last took the session owns it. Every write checks that, so an owner that stalled past
    its lease and was replaced can neither save nor start another tool.
    """

    def __init__(self, shared: Shared, session: str, agent: str, user: str | None) -> None:
        self._shared = shared
        self._session, self._agent, self._user = session, agent, user
        self._token = os.urandom(12).hex()

    def take(self, *, may_be_new: bool) -> tuple[SessionState, dict[int, StoredMessage]]:
        """The state, and the messages of its windows. Raises UnknownSession or SessionBusy."""

        def take(state: State) -> tuple[SessionState, dict[int, StoredMessage]]:
            head = self._head(state, may_be_new)
            owner = state.get(_OWNER)
            if owner and owner["until"] > self._shared.clock() and not _has_died(owner):
                raise SessionBusy(
                    f"The session {self._session!r} is in use. Wait for its turn to end. If its "
                    f"process has died, it is free within {LEASE_SECONDS:g} seconds."
                )
            messages = _windows(state, head)
            self._own(state, LEASE_SECONDS)
            return head, messages

        return self._transact(take)

    def read(self) -> tuple[SessionState, list[StoredMessage]]:
        """The state and every message, without taking the session."""

        def read(state: State) -> tuple[SessionState, list[StoredMessage]]:
            head = self._head(state, may_be_new=False)
            return head, [_message(state, number) for number in range(head.message_count)]

        return self._transact(read)

    def write(self, texts: Mapping[str, str], lease: float = LEASE_SECONDS) -> None:
        """Store what `encode` gave and renew the lease, or end it with 0. Raises SessionBusy."""

        def write(state: State) -> None:
            if state.get(_OWNER, {}).get("token") != self._token:
                raise SessionBusy(f"The session {self._session!r} was taken over, or forgotten.")
            self._own(state, lease)
            for name, text in texts.items():
                state.set(name, text, secret=True)

        self._transact(write)

    def _head(self, state: State, may_be_new: bool) -> SessionState:
        text = state.get(_HEAD)
        if text is None and may_be_new:
            return SessionState(self._agent, self._user, read_log=ReadLog())
        head = None if text is None else _decode(text, SessionState)
        if head is None or (head.agent, head.user) != (self._agent, self._user):
            raise UnknownSession(
                f"This agent and user have no session {self._session!r}. Check the id, and that "
                "the policy's [state] names the store in which the session began."
            )
        return head

    def _own(self, state: State, seconds: float) -> None:
        until = self._shared.clock() + seconds if seconds else 0
        state.set(_OWNER, {"token": self._token, "until": until, **_this_process()})

    def _transact(self, work: Callable[[State], T]) -> T:
        return self._shared.transact(_SPACE, work, session=self._session)


def encode(head: SessionState, messages: Mapping[int, StoredMessage]) -> dict[str, str]:
    values = {_HEAD: head, **{str(number): each for number, each in messages.items()}}
    return {
        name: json.dumps({"version": _VERSION, "value": msgspec.to_builtins(value, enc_hook=str)})
        for name, value in values.items()
    }


def _decode(text: str, cls: type[T]) -> T:
    record = json.loads(text)
    if record["version"] != _VERSION:
        raise ToolvetoError(f"The checkpoint has version {record['version']}. Upgrade toolveto.")
    return msgspec.convert(record["value"], cls)


def _message(state: State, number: int) -> StoredMessage:
    return _decode(state.get(str(number)), StoredMessage)


def _windows(state: State, head: SessionState) -> dict[int, StoredMessage]:
    found = {}
    workers = [call.worker for call in head.thread.open_calls() if call.worker]
    for thread in (head.thread, *workers):
        number = thread.last
        while number is not None:
            found[number] = _message(state, number)
            number = found[number].previous
    return found


def _this_process() -> dict[str, Any]:
    """This process's id and its machine, told by PID namespace since host names may repeat."""
    namespace = _PID_NAMESPACE.stat().st_ino if _PID_NAMESPACE.exists() else 0
    return {"machine": f"{socket.gethostname()}/{namespace}", "pid": os.getpid()}


def _has_died(owner: Mapping[str, Any]) -> bool:
    if sys.platform == "win32" or owner["machine"] != _this_process()["machine"]:
        return False
    try:
        os.kill(owner["pid"], 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


class Session:
    """A session that a turn has taken."""

    def __init__(
        self,
        id: str,
        checkpoints: Checkpoints,
        state: SessionState,
        messages: dict[int, StoredMessage],
    ) -> None:
        self.id = id
        self.state = state
        #: The usage of this turn, its workers and summaries included.
        self.usage = Usage()
        self.emit: Callable[[Event], None] = lambda _: None
        self._checkpoints = checkpoints
        self._messages = messages
        self._saved_count = state.message_count
        self._saving = asyncio.Lock()

    def window(self, thread: Thread) -> list[Entry]:
        entries, number = [], thread.last
        while number is not None:
            entries.append(self._messages[number].entry)
            number = self._messages[number].previous
        return entries[::-1]

    def append(
        self,
        thread: Thread,
        entry: Entry,
        views: Iterable[ToolCall] = (),
        error_code: str | None = None,
    ) -> None:
        is_shown = thread.worker is None and not entry.is_note
        self._log(thread, StoredMessage(entry, thread.last, is_shown, tuple(views), error_code))

    def replace_window(self, thread: Thread, entries: Iterable[Entry]) -> None:
        thread.last, thread.counted_tokens, thread.counted_entries = None, 0, 0
        for entry in entries:
            self._log(thread, StoredMessage(entry, thread.last, is_shown=False))

    async def save(self, lease: float = LEASE_SECONDS) -> None:
        """Save the session. A save that has begun finishes, so no older one lands on a newer."""
        await asyncio.shield(self._save(lease))

    async def release(self) -> None:
        """Give the session up as it was last saved."""
        async with self._saving:
            with contextlib.suppress(Exception):  # The lease then runs out by itself.
                await asyncio.to_thread(self._checkpoints.write, {}, 0)

    async def hold(self) -> None:
        """Renew the lease for as long as this runs. Raises SessionBusy if it is lost."""
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            try:
                await asyncio.shield(self._renew())
            except SessionBusy:
                raise
            except Exception:  # The store may be back before the next save needs it.
                continue

    async def _renew(self) -> None:
        async with self._saving:
            await asyncio.to_thread(self._checkpoints.write, {})

    async def _save(self, lease: float) -> None:
        async with self._saving:
            count = self.state.message_count
            new = {number: self._messages[number] for number in range(self._saved_count, count)}
            await asyncio.to_thread(self._checkpoints.write, encode(self.state, new), lease)
            self._saved_count = count

    def _log(self, thread: Thread, stored: StoredMessage) -> None:
        thread.last = self.state.message_count
        self._messages[thread.last] = stored
        self.state.message_count += 1
