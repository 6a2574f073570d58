"""A session while a turn has it: its state and windows in memory, and saving them."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable

from toolveto_agent._turn.checkpoints import LEASE_SECONDS, Checkpoints, SessionBusy, encode
from toolveto_agent._turn.state import SessionState, StoredMessage, Thread
from toolveto_agent.events import Event, ToolCall
from toolveto_agent.models.interface import Entry, Usage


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
