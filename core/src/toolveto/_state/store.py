"""What a store must do, and the one that keeps state in memory."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, cast

import attrs

from toolveto._kernel import catalog
from toolveto._kernel.calls import MAX_ARGS_BYTES
from toolveto._kernel.frozen import MIB, TooBig, require_within

#: The session under which state that belongs to no session is kept.
GLOBAL = ""

# What each item takes up in memory: a pointer, and an object's header.
_HELD_ITEM_BYTES = 64

#: A session and a name within it.
Space = tuple[str, str]
#: A space and a name within it.
Key = tuple[Space, str]

_generation = 0


def generation() -> int:
    """How many forks lie behind this process. It is cheaper than asking for the process's id."""
    return _generation


def fork_safe_lock() -> threading.RLock:
    """A lock for a module, which a fork waits for, so that the child never finds it held."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)
    return lock


def _count_fork() -> None:
    global _generation
    _generation += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


class Entry(NamedTuple):
    """A stored value, and when it expires, in seconds since the epoch."""

    value: Any
    expires: float | None = None
    #: It must be encrypted wherever it is written down.
    secret: bool = False

    def is_live(self, now: float) -> bool:
        return self.expires is None or self.expires > now


@attrs.define
class Changes:
    """One transaction: what it saw and what it wants written. None means no entry."""

    seen: dict[Key, Entry | None] = attrs.Factory(dict)
    scanned: dict[Space, Mapping[str, Entry]] = attrs.Factory(dict)
    writes: dict[Key, Entry | None] = attrs.Factory(dict)


class Store(Protocol):
    """A place for entries. The guard builds values, sets, counters, expiry and undo on it.

    A store may return expired entries, and may drop them at any time. It drops nothing else.
    Set `blocking = True` on one that does I/O. `open(ctx)` and `close()` are optional. So are
    `touch(session)`, which hears of each call to keep a busy session alive, `keyed(digest)`, and
    `check_ready()`, which raises while the store cannot be used.
    """

    def get(self, key: Key) -> Entry | None:
        """The entry under a key."""

    def scan(self, space: Space) -> Mapping[str, Entry]:
        """A snapshot of the entries in a space, by name."""

    def commit(self, changes: Changes, now: float) -> bool:
        """Atomically make the writes if all that was seen and scanned still holds."""

    def forget_session(self, session: str) -> None:
        """Drop every entry of a session."""


_LOCK = fork_safe_lock()


@catalog.stores.register("memory")
@attrs.define(eq=False)
class MemoryStore:
    """State for one process. When it is full it refuses to grow, which denies the call."""

    url: str = "memory://"
    max_entries: int = attrs.field(default=1_000_000, validator=attrs.validators.gt(0))
    #: The room for secret entries, which hold whole arguments and values.
    max_bytes: int = attrs.field(default=1024 * MIB, validator=attrs.validators.gt(0))

    _FIRST_SWEEP: ClassVar[int] = 1024

    _sessions: dict[str, dict[str, dict[str, Entry]]] = attrs.field(
        init=False, factory=dict, repr=False
    )
    _count: int = attrs.field(init=False, default=0)
    _secret_sizes: dict[Key, int] = attrs.field(init=False, factory=dict, repr=False)
    _secret_bytes: int = attrs.field(init=False, default=0, repr=False)
    _sweep_at: int = attrs.field(init=False, default=_FIRST_SWEEP, repr=False)
    _generation: int = attrs.field(init=False, factory=generation, repr=False)
    #: The sessions that were in use when this process was forked.
    _inherited: set[str] = attrs.field(init=False, factory=set, repr=False)
    #: The store that has taken its entries over, and to which it passes every request.
    _successor: Any = attrs.field(init=False, default=None, repr=False)

    def hand_over(self, successor: Store, now: float) -> None:
        """Copy each entry that another store lacks, and pass all later requests on to that."""
        with _LOCK:
            # Writing proves that the store works, though there may be nothing to copy.
            entries = {((GLOBAL, "handed-over"), ""): Entry(True, now + 1), **dict(self._all())}
            while True:
                seen = {key: successor.get(key) for key in entries}
                is_held = {key for key, found in seen.items() if found and found.is_live(now)}
                writes = {k: e for k, e in entries.items() if e.is_live(now) and k not in is_held}
                if successor.commit(Changes(seen, {}, {**writes}), now):
                    break
            self._successor, self._sessions = successor, {}

    def is_copy_of_parents(self, session: str) -> bool:
        """Whether a fork has left this process with its own copy of a session's state."""
        if self._generation != generation():
            with _LOCK:
                if self._generation != generation():
                    self._inherited |= {GLOBAL, *self._sessions}
                    self._generation = generation()
        return session in self._inherited

    def note_inherited(self, session: str) -> None:
        """Count a session as in use at the fork, though it had stored nothing yet."""
        self._inherited.add(session)

    def get(self, key: Key) -> Entry | None:
        with _LOCK:
            if not self._successor:
                return self._entries(key[0]).get(key[1])
        return cast(Store, self._successor).get(key)

    def scan(self, space: Space) -> Mapping[str, Entry]:
        with _LOCK:
            if not self._successor:
                return dict(self._entries(space))
        return cast(Store, self._successor).scan(space)

    def commit(self, changes: Changes, now: float) -> bool:
        self.is_copy_of_parents(GLOBAL)  # A fork is noticed before this process adds a session.
        sizes = {key: held_bytes(e.value) for key, e in changes.writes.items() if e and e.secret}
        with _LOCK:
            if self._successor:
                return cast(Store, self._successor).commit(changes, now)
            if any(self.get(key) != entry for key, entry in changes.seen.items()) or any(
                self._entries(space) != entries for space, entries in changes.scanned.items()
            ):
                return False
            if self._count >= self._sweep_at or self._shortage(changes, sizes):
                self._drop_expired(now)
                if setting := self._shortage(changes, sizes):
                    raise MemoryError(
                        f"the store is full ({getattr(self, setting)} {setting[4:]}). Call "
                        f"forget_session when a session ends, or raise {setting} under [state]"
                    )
            for key, entry in changes.writes.items():
                self._write(key, entry, sizes.get(key, 0))
            return True

    def forget_session(self, session: str) -> None:
        with _LOCK:
            spaces = self._sessions.get(session, {})
            for key in [((session, space), name) for space in spaces for name in spaces[space]]:
                self._write(key, None)

    def _shortage(self, changes: Changes, sizes: Mapping[Key, int]) -> str | None:
        """The setting whose limit these writes would pass."""
        room = self.max_entries - self._count
        if len(changes.writes) > room and self._growth(changes) > room:
            return "max_entries"
        if not sizes:
            return None
        growth = sum(size - self._secret_sizes.get(key, 0) for key, size in sizes.items())
        return "max_bytes" if self._secret_bytes + growth > self.max_bytes else None

    def _entries(self, space: Space) -> Mapping[str, Entry]:
        return self._sessions.get(space[0], {}).get(space[1], {})

    def _growth(self, changes: Changes) -> int:
        return sum(
            (entry is not None) - (self.get(key) is not None)
            for key, entry in changes.writes.items()
        )

    def _write(self, key: Key, entry: Entry | None, secret_size: int = 0) -> None:
        self._secret_bytes += secret_size - self._secret_sizes.pop(key, 0)
        if secret_size:
            self._secret_sizes[key] = secret_size
        (session, space), name = key
        spaces = self._sessions.setdefault(session, {})
        entries = spaces.setdefault(space, {})
        self._count += (entry is not None) - (entries.pop(name, None) is not None)
        if entry is not None:
            entries[name] = entry
        if not entries:
            del spaces[space]
        if not spaces:
            del self._sessions[session]

    def _all(self) -> Iterator[tuple[Key, Entry]]:
        for session, spaces in self._sessions.items():
            for space, entries in spaces.items():
                yield from ((((session, space), name), entry) for name, entry in entries.items())

    def _drop_expired(self, now: float) -> None:
        for key in [key for key, entry in self._all() if not entry.is_live(now)]:
            self._write(key, None)
        self._sweep_at = max(self._FIRST_SWEEP, 2 * self._count)


def held_bytes(value: Any) -> int:
    """Roughly the memory that a value takes up."""
    try:
        return require_within(value, sys.maxsize, _HELD_ITEM_BYTES)
    except TooBig:  # A record around arguments that are at the limit of depth.
        return MAX_ARGS_BYTES


def is_same_value(one: object, other: object) -> bool:
    """Equality that, unlike Python's, tells 1 from true and from 1.0."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same_value(one[k], other[k]) for k in one)
    if isinstance(one, (list, tuple)) and isinstance(other, (list, tuple)):
        return len(one) == len(other) and all(map(is_same_value, one, other))
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except Exception:  # An array, say, which has no single answer.
        return False
