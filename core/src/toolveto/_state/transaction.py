"""Optimistic transactions, so that no lock is held while a hook runs."""

from __future__ import annotations

import contextlib
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

from toolveto._frozen import freeze, is_same_value
from toolveto._state.store import Changes, Entry, Key, Space, Store

Clock = Callable[[], float]

_PATIENCE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 0.05


class Transaction:
    """Buffers one step's writes. They land together, and only if nothing that it read changed."""

    def __init__(self, store: Store, clock: Clock, *, writable: bool = True) -> None:
        self._store = store
        self._clock = clock
        self._writable = writable
        self._changes = Changes()
        self._added: dict[Key, float] = {}
        #: Shadow rules' writes. They follow this transaction but cannot hold it up.
        self.followers: list[Transaction] = []

    def get(self, key: Key) -> Entry | None:
        changes = self._changes
        if key not in changes.seen:
            changes.seen[key] = self._store.get(key)
        entry = changes.writes.get(key, changes.seen[key])
        return entry if entry is not None and entry.is_live(self._clock()) else None

    def scan(self, space: Space) -> dict[str, Any]:
        changes = self._changes
        if space not in changes.scanned:
            changes.scanned[space] = self._store.scan(space)
        written = {name: entry for (at, name), entry in changes.writes.items() if at == space}
        now = self._clock()
        return {
            name: entry.value
            for name, entry in {**changes.scanned[space], **written}.items()
            if entry is not None and entry.is_live(now)
        }

    def put(self, key: Key, value: Any, ttl: float | None = None, *, secret: bool = False) -> None:
        self._write(key, Entry(freeze(value), None if ttl is None else self._clock() + ttl, secret))

    def delete(self, key: Key) -> None:
        self._write(key, None)

    def increment(self, key: Key, amount: float, ttl: float | None = None) -> Any:
        old = self.get(key)
        if old is None:
            self.put(key, amount, ttl)
        else:
            self._write(key, old._replace(value=old.value + amount))
        self._added[key] = self._added.get(key, 0) + amount
        return amount if old is None else old.value + amount

    def commit(self) -> bool:
        """Make the writes. False means that another transaction won, and this must be redone."""
        if self._changes.writes and not self._store.commit(self._changes, self._clock()):
            return False
        self.followers = [follower for follower in self.followers if follower._try_commit()]
        return True

    def undo(self) -> None:
        """Take back a commit. A value that has been overwritten since is left as it is."""
        for follower in self.followers:
            follower.undo()
        if not self._changes.writes:
            return
        # If the store is down, what was claimed stays spent, which is the safe side.
        with contextlib.suppress(Exception):
            for refund in attempts(self._store, self._clock):
                for key, written in self._changes.writes.items():
                    current = refund.get(key)
                    if is_same_value(current, written):
                        refund._write(key, self._changes.seen[key])
                    elif current is not None and key in self._added:
                        refund.increment(key, -self._added[key])
                if refund.commit():
                    return

    def _try_commit(self) -> bool:
        try:
            return self.commit()
        except Exception:
            return False

    def _write(self, key: Key, entry: Entry | None) -> None:
        if not self._writable:
            raise RuntimeError("state is read-only in this hook; write it in claim or post_tool")
        self.get(key)  # Undo needs what was there.
        self._changes.writes[key] = entry


def attempts(store: Store, clock: Clock) -> Iterator[Transaction]:
    """Fresh transactions, ever further apart, for a loop that leaves once one commits."""
    yield Transaction(store, clock)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    pause = 0.0001
    while time.monotonic() < deadline:
        yield Transaction(store, clock)
        time.sleep(random.uniform(0, pause))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    raise TimeoutError(f"other calls kept changing the state for {_PATIENCE_SECONDS:g} seconds")
