"""A rule's own corner of the store."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from toolveto._state.store import GLOBAL, Key, Space, Store
from toolveto._state.transaction import Clock, Transaction, attempts

T = TypeVar("T")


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
        """For the kernel, which has namespaces of its own."""
        transactions = attempts(self._store, self.clock)
        while True:
            transaction = next(transactions)
            value = work(State(transaction, session, space))
            if transaction.commit():
                return value


def namespace(parent: str, *names: str) -> str:
    """A child namespace. Escaping keeps one rule from spelling another's."""
    return "/".join([parent, *(name.replace("%", "%25").replace("/", "%2F") for name in names)])
