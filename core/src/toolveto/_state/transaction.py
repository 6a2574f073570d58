"""Optimistic transactions, and the views of the store that rules get through them.

No lock is held while a hook runs.
"""

from __future__ import annotations

import contextlib
import itertools
import random
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeVar

import attrs

from toolveto._kernel.frozen import freeze
from toolveto._state.store import GLOBAL, Changes, Entry, Key, Space, Store, is_same_value

T = TypeVar("T")
Clock = Callable[[], float]
Refund = Callable[[Any], Any]

# A transaction is given up only after both of these, so a slow or distant store is no cause.
_PATIENCE_SECONDS = 10.0
_FEWEST_ATTEMPTS = 200
# The longest pause after each loss, in units of the attempt that lost. Later pauses are of one.
_PAUSES = (16, 32, 64, 64, 64, 32, 32, 16, 8, 4)
_LONGEST_PAUSE_SECONDS = 1.0


@attrs.define
class Trial:
    """Which of a block's writes to keep: all, none, or those to keys not written before it."""

    keeps: Literal["all", "new", "none"] = "new"


class Transaction:
    """One step's reads and writes. The writes land together, if nothing that was read changed."""

    def __init__(self, store: Store, clock: Clock, *, writable: bool = True) -> None:
        self.store = store
        self._clock = clock
        self.writable = writable
        self._changes = Changes()
        #: How to take a write back out of a value that another call has changed since.
        self._refunds: dict[Key, tuple[Refund, ...]] = {}
        #: The writes that stand even if the step is vetoed or undone.
        self._permanent: set[Key] = set()
        #: Shadow rules' writes. They follow this transaction but cannot hold it up.
        self.followers: list[Transaction] = []

    def get(self, key: Key) -> Entry | None:
        changes = self._changes
        if key not in changes.seen:
            changes.seen[key] = self.store.get(key)
        entry = changes.writes.get(key, changes.seen[key])
        return entry if entry is not None and entry.is_live(self._clock()) else None

    def read_ahead(self, space: Space, names: Sequence[str]) -> None:
        """Fetch several entries in one step, if the store can."""
        if callable(get_many := getattr(self.store, "get_many", None)):
            found = get_many(space, names)
            for name in names:
                self._changes.seen.setdefault((space, name), found.get(name))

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

    def put_permanent(self, key: Key, value: Any) -> None:
        self.put(key, value)
        self._permanent.add(key)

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
        followers, self.followers = self.followers, []
        for follower in followers:
            with contextlib.suppress(Exception):
                self.followers += [follower] if follower.commit() else []
        return True

    def commit_permanent(self) -> bool:
        """As `commit`, for a step that was vetoed: make only the writes that outlast a veto."""
        for transaction in (self, *self.followers):
            writes = transaction._changes.writes
            transaction._changes.writes = {key: writes[key] for key in transaction._permanent}
        return self.commit()

    @contextlib.contextmanager
    def trial(self) -> Iterator[Trial]:
        """Hold back the writes of a block, and then keep those that the Trial says to."""
        changes, trial = self._changes, Trial()
        writes, refunds, permanent = changes.writes, self._refunds, self._permanent
        new: dict[Key, Entry | None] = {}
        changes.writes = ChainMap(new, writes)  # type: ignore[assignment]
        self._refunds, self._permanent = {}, set()
        try:
            yield trial
        finally:
            kept = [] if trial.keeps == "none" else list(new)
            for key in kept if trial.keeps == "all" else [k for k in kept if k not in writes]:
                writes[key] = new[key]
                if key in self._refunds:
                    refunds[key] = (*refunds.get(key, ()), *self._refunds[key])
                if key in self._permanent:
                    permanent.add(key)
            changes.writes, self._refunds, self._permanent = writes, refunds, permanent

    def undo(self) -> None:
        """Take back a commit. A value that was overwritten since stays, unless it has a refund."""
        for follower in self.followers:
            follower.undo()
        writes = {k: entry for k, entry in self._changes.writes.items() if k not in self._permanent}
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

    def _write(self, key: Key, entry: Entry | None) -> None:
        if not self.writable:
            raise RuntimeError("state is read-only in this hook; write it in claim or post_tool")
        self.get(key)  # Undo needs what was there.
        self._changes.writes[key] = entry


def attempts(store: Store, clock: Clock) -> Iterator[Transaction]:
    """Fresh transactions, for a loop that leaves once one commits.

    A loser pauses, so that few race at once. One that has lost often hardly does, and so goes
    ahead of newer ones.
    """
    yield Transaction(store, clock)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for losses, pause in enumerate(itertools.chain(_PAUSES, itertools.repeat(1))):
        began = time.monotonic()
        if began > deadline and losses >= _FEWEST_ATTEMPTS:
            break
        yield Transaction(store, clock)
        longest = min(pause * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS)
        time.sleep(random.uniform(0, longest))
    raise TimeoutError(
        f"other calls kept changing the state for over {_PATIENCE_SECONDS:g} seconds"
    )


class State:
    """Values, counters and sets. Values are JSON-like and `ttl` is in seconds.

    All that the hooks of one step do here is one transaction.
    """

    def __init__(self, transaction: Transaction, session: str, namespace: str) -> None:
        self._transaction = transaction
        self._session = session
        self._namespace = namespace

    def get(self, name: str, default: Any = None) -> Any:
        """A value or a counter, read-only."""
        entry = self._transaction.get(self._key(name))
        return default if entry is None else entry.value

    def get_many(self, names: Sequence[str], default: Any = None) -> list[Any]:
        """As `get` for each name, in one round trip where the store allows it."""
        if names:
            self._transaction.read_ahead(self._key(names[0])[0], names)
        return [self.get(name, default) for name in names]

    def set(self, name: str, value: Any, ttl: float | None = None, *, secret: bool = False) -> None:
        """Store a value. A store that writes to disk encrypts a secret one, but not its name."""
        self._transaction.put(self._key(name), value, ttl, secret=secret)

    def on_undo(self, name: str, refund: Callable[[Any], Any]) -> None:
        """Say how to take this step's `set` back if another call has changed the value since.

        `refund` gets the value as it then is, and returns the one to store.
        """
        self._transaction.on_undo(self._key(name), refund)

    def items(self) -> dict[str, Any]:
        """Every value and counter, by name."""
        return self._transaction.scan((self._session, self._namespace))

    def delete(self, name: str) -> None:
        """Drop a value or a counter."""
        self._transaction.delete(self._key(name))

    def increment(self, name: str, amount: float = 1, ttl: float | None = None) -> Any:
        """Add to a counter and return the total. `ttl` counts from the counter's creation."""
        return self._transaction.increment(self._key(name), amount, ttl)

    def add(self, name: str, member: str, ttl: float | None = None) -> None:
        """Put a member in a set."""
        self._transaction.put((self._set(name), member), True, ttl)

    def discard(self, name: str, member: str) -> None:
        """Take a member out of a set."""
        self._transaction.delete((self._set(name), member))

    def contains(self, name: str, member: str) -> bool:
        """Whether a set has this member."""
        return self._transaction.get((self._set(name), member)) is not None

    def members(self, name: str) -> frozenset[str]:
        """A whole set."""
        return frozenset(self._transaction.scan(self._set(name)))

    def in_session(self, session: str | None) -> State:
        """The same corner in a given session, within the same transaction."""
        return State(self._transaction, session or GLOBAL, self._namespace)

    def _key(self, name: str) -> Key:
        return (self._session, self._namespace), name

    def _set(self, name: str) -> Space:
        return self._session, namespace(self._namespace, name)


class Shared:
    """The store outside any call, for an approver, a log or a command. It can be kept."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self.clock = clock

    def transact(self, name: str, work: Callable[[State], T], *, session: str | None = None) -> T:
        """Do some work on the state of this name, as one transaction. It may be run again."""
        return self._transact_in(session or GLOBAL, namespace("shared", name), work)

    def keyed(self, digest: str) -> str:
        """A digest under the store's own key, if it has one, so that guesses cannot be tried."""
        sign = getattr(self._store, "keyed", None)
        return str(sign(digest)) if callable(sign) else digest

    def _transact_in(self, session: str, space: str, work: Callable[[State], T]) -> T:
        """As `transact`, in a namespace that the guard has chosen."""
        transactions = attempts(self._store, self.clock)
        while True:
            transaction = next(transactions)
            value = work(State(transaction, session, space))
            if transaction.commit():
                return value


def namespace(parent: str, *names: str) -> str:
    """A child namespace. The names are escaped, so that one rule cannot spell another's."""
    return "/".join([parent, *(name.replace("%", "%25").replace("/", "%2F") for name in names)])
