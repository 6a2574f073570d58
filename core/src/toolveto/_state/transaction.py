"""Optimistic transactions, so that no lock is held while a hook runs."""

from __future__ import annotations

import contextlib
import random
import time
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any, Literal

import attrs

from toolveto._kernel.frozen import freeze
from toolveto._state.store import Changes, Entry, Key, Space, Store
from toolveto._state.values import is_same_value

Clock = Callable[[], float]
Refund = Callable[[Any], Any]

_PATIENCE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 0.05


@attrs.define
class Trial:
    """Which of a block's writes to keep: all, none, or those to keys not written before it."""

    keeps: Literal["all", "new", "none"] = "new"


class Transaction:
    """Buffers one step's writes. They land together, and only if nothing that it read changed."""

    def __init__(self, store: Store, clock: Clock, *, writable: bool = True) -> None:
        self.store = store
        self._clock = clock
        self.writable = writable
        self._changes = Changes()
        #: How to take a write back out of a value that another call has changed since.
        self._refunds: dict[Key, tuple[Refund, ...]] = {}
        #: The writes that stand even if the step is vetoed or undone.
        self._lasting: set[Key] = set()
        #: Shadow rules' writes. They follow this transaction but cannot hold it up.
        self.followers: list[Transaction] = []

    def get(self, key: Key) -> Entry | None:
        changes = self._changes
        if key not in changes.seen:
            changes.seen[key] = self.store.get(key)
        entry = changes.writes.get(key, changes.seen[key])
        return entry if entry is not None and entry.is_live(self._clock()) else None

    def scan(self, space: Space) -> dict[str, Any]:
        changes = self._changes
        if space not in changes.scanned:
            changes.scanned[space] = self.store.scan(space)
        written = {name: entry for (at, name), entry in changes.writes.items() if at == space}
        now = self._clock()
        return {
            name: entry.value
            for name, entry in {**changes.scanned[space], **written}.items()
            if entry is not None and entry.is_live(now)
        }

    def put(self, key: Key, value: Any, ttl: float | None = None, *, secret: bool = False) -> None:
        self._write(key, Entry(freeze(value), None if ttl is None else self._clock() + ttl, secret))

    def put_lasting(self, key: Key, value: Any) -> None:
        self.put(key, value)
        self._lasting.add(key)

    def on_undo(self, key: Key, refund: Refund) -> None:
        self._refunds[key] = (*self._refunds.get(key, ()), refund)

    def delete(self, key: Key) -> None:
        self._write(key, None)

    def increment(self, key: Key, amount: float, ttl: float | None = None) -> Any:
        old = self.get(key)
        if old is None:
            self.put(key, amount, ttl)
        else:
            self._write(key, old._replace(value=old.value + amount))
        self.on_undo(key, lambda total: total - amount)
        return amount if old is None else old.value + amount

    def commit(self) -> bool:
        """Make the writes. False means that another transaction won, and this must be redone."""
        if self._changes.writes and not self.store.commit(self._changes, self._clock()):
            return False
        self.followers = [follower for follower in self.followers if follower._try_commit()]
        return True

    def commit_lasting(self) -> bool:
        """For a step that was vetoed: as `commit`, but make only the lasting writes."""
        for transaction in (self, *self.followers):
            writes = transaction._changes.writes
            transaction._changes.writes = {key: writes[key] for key in transaction._lasting}
        return self.commit()

    @contextlib.contextmanager
    def trial(self) -> Iterator[Trial]:
        """Hold back the writes of a block, and then keep those that the Trial says to."""
        changes, trial = self._changes, Trial()
        writes, refunds, lasting = changes.writes, self._refunds, self._lasting
        new: dict[Key, Entry | None] = {}
        changes.writes = ChainMap(new, writes)  # type: ignore[assignment]
        self._refunds, self._lasting = {}, set()
        try:
            yield trial
        finally:
            kept = [] if trial.keeps == "none" else list(new)
            for key in kept if trial.keeps == "all" else [k for k in kept if k not in writes]:
                writes[key] = new[key]
                if key in self._refunds:
                    refunds[key] = (*refunds.get(key, ()), *self._refunds[key])
                if key in self._lasting:
                    lasting.add(key)
            changes.writes, self._refunds, self._lasting = writes, refunds, lasting

    def undo(self) -> None:
        """Take back a commit. A value that was overwritten since stays, unless it has a refund."""
        for follower in self.followers:
            follower.undo()
        writes = {k: entry for k, entry in self._changes.writes.items() if k not in self._lasting}
        if not writes:
            return
        # If the store is down, what was claimed stays spent, which is the safe side.
        with contextlib.suppress(Exception):
            for refund in attempts(self.store, self._clock):
                for key, written in writes.items():
                    current = refund.get(key)
                    if is_same_value(current, written):
                        refund._write(key, self._changes.seen[key])
                    elif current is not None and key in self._refunds:
                        value = current.value
                        for take_back in reversed(self._refunds[key]):
                            value = take_back(value)
                        refund._write(key, current._replace(value=freeze(value)))
                if refund.commit():
                    return

    def _try_commit(self) -> bool:
        try:
            return self.commit()
        except Exception:
            return False

    def _write(self, key: Key, entry: Entry | None) -> None:
        if not self.writable:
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
