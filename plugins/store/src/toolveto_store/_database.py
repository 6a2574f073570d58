"""What the store needs of a database, whichever it is."""

import abc
import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from toolveto import ToolvetoError

MOST_CONNECTIONS = 8

Row = tuple[Any, ...]


class StoreUnavailable(ToolvetoError):
    """The database cannot be used just now."""


class Connection(Protocol):
    """A connection of `sqlite3` or psycopg, with what both can do. A `?` marks a parameter."""

    #: The names of the column types `serial` and `double`.
    types: ClassVar[Mapping[str, str]]

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        """Run a statement, and return its rows, if it has any."""

    def query_each(self, sql: str, rows: Sequence[Row]) -> None:
        """Run a statement once for each row of parameters."""

    def has_table(self, name: str) -> bool: ...

    def close(self) -> None: ...


C = TypeVar("C", bound=Connection)


class Owner(NamedTuple):
    """Whose tables a database holds."""

    #: What errors call it, as in "store".
    noun: str
    #: Brings the tables up to date, in a transaction that keeps other processes out.
    migrate: Callable[[Connection], None]
    #: How a user names another SQLite file.
    how_to_move: str


class Database(abc.ABC):
    """A source of connections and transactions. It migrates the tables before they are used.

    If anything is raised while a connection is lent, it is closed, which rolls back.
    """

    name: ClassVar[str]
    #: What the driver raises.
    _failures: ClassVar[tuple[type[Exception], ...]]
    _owner: Owner
    #: The identity of the database that was last brought up to date.
    _migrated: object = None

    def connect(self) -> AbstractContextManager[Connection]:
        """A connection for reading. A transaction that is begun on it is committed at the end."""
        return self._use(None)

    def transaction(self, locks: Iterable[str]) -> AbstractContextManager[Connection]:
        """A transaction that waits for any other which holds one of these locks."""
        return self._use(set(locks))

    @abc.abstractmethod
    def read(self, sql: str, values: Sequence[object]) -> list[Row]:
        """The rows of one query, in one round trip. It does not create the database."""

    def write(self, locks: Iterable[str], sql: str, values: Sequence[object]) -> list[Row]:
        """The rows of one statement, which is run under some locks."""
        with self.transaction(locks) as connection:
            return connection.query(sql, values)

    def is_unwritten(self) -> bool:
        """Whether it is known to hold nothing, so that a reader need not create it."""
        return False

    def check_schema(self) -> None:
        """Refuse a newer schema now. Raises StoreUnavailable in an outage."""
        if not self.is_unwritten():
            with self.connect():
                pass

    @abc.abstractmethod
    def close(self) -> None:
        """Close the connections that are not in use."""

    @abc.abstractmethod
    def _borrow(
        self, locks: set[str] | None, identity: object
    ) -> AbstractContextManager[Connection]:
        """A connection, within the timeout. Given locks, it is in a transaction that holds them."""

    def _identity(self) -> object:
        """A value that changes when the database is replaced. It is None while there is none."""
        return self.name

    def _migrate(self) -> object:
        """Bring the tables up to date, and return the identity of the database that has them."""
        self._migrated = None
        with self._borrow({"schema"}, self._identity()) as connection:
            identity = self._identity()
            self._owner.migrate(connection)
        self._migrated = identity
        return identity

    def _explain(self, error: BaseException) -> str:
        return " ".join(str(error).split())

    def _unavailable(self, error: BaseException) -> StoreUnavailable:
        cause = self._explain(error)
        return StoreUnavailable(f"the {self.name} {self._owner.noun} failed: {cause}")

    @contextlib.contextmanager
    def _use(self, locks: set[str] | None) -> Iterator[Connection]:
        try:
            identity = self._identity()
            if identity is None or identity != self._migrated:
                identity = self._migrate()
            with self._borrow(locks, identity) as connection:
                yield connection
        except self._failures as error:
            raise self._unavailable(error) from None


class Pool(Generic[C]):
    """One process's idle connections, and the queue in which threads wait for a turn at one."""

    def __init__(self) -> None:
        self.idle: list[C] = []
        self._places = threading.Semaphore(MOST_CONNECTIONS)

    def enter(self, deadline: float) -> None:
        """Wait for the right to use a connection. `leave` must follow."""
        if not self._places.acquire(timeout=seconds_until(deadline)):
            raise TimeoutError("it did not answer in time, and every connection was in use")

    def leave(self) -> None:
        self._places.release()

    def take_idle(self) -> C | None:
        """The connection that was used last, or None."""
        try:
            return self.idle.pop()
        except IndexError:
            return None

    def close_idle(self) -> None:
        while connection := self.take_idle():
            connection.close()


def seconds_until(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())
