"""What the store needs of a database, whichever it is, and the URL that names one."""

import abc
import contextlib
import importlib.util
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from toolveto import ToolvetoError

MOST_CONNECTIONS = 8
FAILURES = (SQLAlchemyError, sqlite3.Error, OSError)

_HOST_LIST = re.compile(
    r"(?P<before>\w+://(?:[^?]*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<after>[/?].*)?"
)


class StoreUnavailable(ToolvetoError):
    """The database cannot be used just now."""


class Owner(NamedTuple):
    """Whose tables a database holds."""

    #: What errors call it, as in "store".
    noun: str
    #: Brings the tables up to date, in a transaction that keeps other processes out.
    migrate: Callable[[Connection], None]
    #: How a user names another SQLite file.
    how_to_move: str


class Database(abc.ABC):
    """A source of connections and transactions. It migrates the tables before they are used."""

    name: ClassVar[str]
    _owner: Owner
    #: The identity of the database that was last brought up to date.
    _migrated: object = None

    def connect(self) -> AbstractContextManager[Connection]:
        """A connection for reading."""
        return self._use(None)

    def transaction(self, locks: Iterable[str]) -> AbstractContextManager[Connection]:
        """A transaction that waits for any other which holds one of these locks."""
        return self._use(set(locks))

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
    def _borrow(self, locks: set[str] | None) -> AbstractContextManager[Connection]:
        """A connection, within the timeout. Given locks, it is in a transaction that holds them."""

    def _identity(self) -> object:
        """A value that changes when the database is replaced. It is None while there is none."""
        return self.name

    @property
    def _is_migrated(self) -> bool:
        if self._migrated != self._identity():
            self._migrated = None
        return self._migrated is not None

    def _explain(self, error: BaseException) -> str:
        return " ".join(str(error).split())

    @contextlib.contextmanager
    def _use(self, locks: set[str] | None) -> Iterator[Connection]:
        try:
            if not self._is_migrated:
                with self._borrow({"schema"}) as connection:
                    identity = self._identity()
                    self._owner.migrate(connection)
                self._migrated = identity
            with self._borrow(locks) as connection:
                yield connection
        except FAILURES as error:
            cause = self._explain(getattr(error, "orig", None) or error)
            raise StoreUnavailable(f"the {self.name} {self._owner.noun} failed: {cause}") from None


@contextlib.contextmanager
def committing(connection: Connection) -> Iterator[None]:
    """Commit the transaction that begins inside, unless anything is raised."""
    try:
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        connection.invalidate()  # Closing rolls back, also when a ROLLBACK would fail.
        raise


def create_engine(url: URL, **options: Any) -> Engine:
    """An engine whose pool never waits. A ConnectionQueue limits its connections."""
    return sqlalchemy.create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        pool_size=MOST_CONNECTIONS,
        max_overflow=-1,
        **options,
    )


class ConnectionQueue:
    """The queue in which threads wait, until a deadline, for one of a pool's connections."""

    def __init__(self) -> None:
        self._free = threading.Semaphore(MOST_CONNECTIONS)

    @contextlib.contextmanager
    def take(self, deadline: float) -> Iterator[None]:
        if not self._free.acquire(timeout=seconds_until(deadline)):
            raise TimeoutError("it did not answer in time, and every connection was in use")
        try:
            yield
        finally:
            self._free.release()


def seconds_until(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def parse_url(text: str, password: str | None) -> URL:
    """The URL that SQLAlchemy is to use. Raises ValueError, which never quotes a password."""
    try:
        url = _with_hosts_in_query(text)
    except (ArgumentError, ValueError):
        raise ValueError(
            "its url cannot be read. Use sqlite:///FILE or postgresql://USER@HOST/NAME."
        ) from None
    if url.get_backend_name() == "sqlite":
        if url.host or url.query or url.database in (None, "", ":memory:"):
            raise ValueError("its url must name a file and no more, as in sqlite:///state.db.")
        return url.set(drivername="sqlite")
    if "@" in (url.host or ""):
        raise ValueError("its url has an @ in the password. Write it as %40, or use `password`.")
    if importlib.util.find_spec("psycopg") is None:
        raise ValueError("PostgreSQL needs psycopg. Install toolveto's `postgresql` extra.")
    return url.set(drivername="postgresql+psycopg", password=password)


def _with_hosts_in_query(text: str) -> URL:
    """A URL with libpq's `//a:5432,b:5432/` moved to the query, where SQLAlchemy takes it."""
    parts = _HOST_LIST.fullmatch(text)
    if parts is None:
        return make_url(text)
    hosts = [make_url(f"postgresql://{each}") for each in parts["hosts"].split(",")]
    return make_url(parts["before"] + (parts["after"] or "")).update_query_dict(
        {
            "host": ",".join(unquote(each.host or "") for each in hosts),
            "port": ",".join(str(each.port or 5432) for each in hosts),
        }
    )
