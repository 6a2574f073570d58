"""A PostgreSQL server, reached directly or through a pooler.

Nothing is set on a connection or prepared on it, since a pooler lends it to others between
transactions. Time limits are kept here and not by the server, which may be what has stopped.
"""

import contextlib
import hashlib
import math
import os
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple, TypeVar

import psycopg

from toolveto_store._database import Database, Owner, Pool, Row, seconds_until

T = TypeVar("T")

_FAILURES = (psycopg.Error, OSError)

# Shares of `timeout_seconds`. A call may need the store several times: to claim, to undo, to log
# the denial. Only the first use waits in full, and leaves time for four brief ones.
_FULL_WAIT = 0.8
_BRIEF_WAIT = 0.04
# A use that has queued for long still gets this much, if the server is answering others.
_AFTER_QUEUEING = 0.2
# A failure after this much silence is a stall.
_SILENCE = 0.25
# The server gives up a little before we would, so that a held lock is not taken for a stall.
_SERVERS_SHARE = 0.75
# The shortest connect_timeout that libpq takes.
_SHORTEST_CONNECT_SECONDS = 2
_LONGEST_POLL_SECONDS = 0.02

_TOO_SLOW = "it did not answer in time. See that it is running, or raise timeout_seconds"
_STALLED = "it is still not answering. Calls will work again as soon as it does"

#: When the use of a connection that is under way in this thread must end.
_deadline: ContextVar[float] = ContextVar("deadline")


class _Statement(NamedTuple):
    """A statement that is a whole transaction."""

    sql: str
    values: Sequence[object]
    #: Whether it can be sent again after a lost connection, which hides whether it was run.
    may_repeat: bool


class Postgresql(Database):
    """A PostgreSQL database, with a pool of connections for each process."""

    name = "postgresql"
    _failures = _FAILURES

    def __init__(self, parameters: Mapping[str, str], owner: Owner, timeout: float) -> None:
        self._parameters = parameters
        self._owner = owner
        self._timeout = timeout
        # A parent's pool is kept but never touched: closing it would end the parent's connections.
        self._pools: dict[int, _Pool] = {}

    def close(self) -> None:
        if pool := self._pools.get(os.getpid()):
            pool.close()

    def read(self, sql: str, values: Sequence[object]) -> list[Row]:
        return self._run(set(), _Statement(sql, values, may_repeat=True))

    def write(self, locks: Iterable[str], sql: str, values: Sequence[object]) -> list[Row]:
        """Take the locks, run the statement and commit, all in one round trip."""
        return self._run(set(locks), _Statement(sql, values, may_repeat=False))

    def _run(self, locks: set[str], statement: _Statement) -> list[Row]:
        try:
            if self._migrated is None:
                self._migrate()
            with self._pool.borrow(locks, statement) as cursor:
                rows = []
                while cursor.nextset():  # The statement's rows come after the locks'.
                    if cursor.rownumber is not None:
                        rows = cursor.fetchall()
                return rows
        except _FAILURES as error:
            raise self._unavailable(error) from None

    @contextlib.contextmanager
    def _borrow(self, locks: set[str] | None, identity: object) -> Iterator["_Connection"]:
        with self._pool.borrow(locks or set(), None) as cursor:
            assert isinstance(cursor.connection, _Connection)
            yield cursor.connection

    @property
    def _pool(self) -> "_Pool":
        process = os.getpid()
        if process not in self._pools:
            self._pools.setdefault(process, _Pool(self._parameters, self._timeout))
        return self._pools[process]


class _Pool(Pool["_Connection"]):
    """One process's connections. In a stall, one thread waits for the server and calls do not."""

    def __init__(self, parameters: Mapping[str, str], timeout: float) -> None:
        super().__init__()
        self._timeout = timeout
        hosts = parameters.get("host", os.environ.get("PGHOST", "")).count(",") + 1
        defaults = _connection_defaults(hosts, timeout)
        self._parameters = {**defaults, **parameters}
        # A probe has long enough to try every host, which a call may not have.
        self._probe_seconds = timeout + defaults["connect_timeout"] * hosts
        self._last_answer_at = -math.inf
        self._answering = threading.Event()
        self._answering.set()
        self._probing = threading.Lock()
        self._waiting_briefly = threading.Lock()
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self.close_idle()

    @contextlib.contextmanager
    def borrow(self, locks: set[str], only: _Statement | None) -> Iterator[psycopg.Cursor[Row]]:
        started = time.monotonic()
        deadline = started + self._timeout * _FULL_WAIT
        self._refuse_if_stalled()
        try:
            self.enter(deadline)
            try:
                deadline = max(deadline, self._last_answer_at + self._timeout * _AFTER_QUEUEING)
                with self._transaction(deadline, locks, only) as cursor:
                    yield cursor
            finally:
                self.leave()
        except _FAILURES:
            if self._is_silent_since(started) and self._probing.acquire(blocking=False):
                self._answering.clear()
                threading.Thread(target=self._probe, name="toolveto-probe", daemon=True).start()
            raise

    @contextlib.contextmanager
    def _transaction(
        self, deadline: float, locks: set[str], only: _Statement | None
    ) -> Iterator[psycopg.Cursor[Row]]:
        """A cursor in a transaction that holds some locks, and ends by a deadline.

        A read gets one too, or the server would go on waiting for a lock after we had gone.
        Given its only statement, the transaction is over already, and the cursor has the results.
        """
        token = _deadline.set(deadline)
        connection = None
        try:
            connection = self._take_live() or _connect(self._parameters)
            try:
                cursor = connection.begin(self._begin_sql(deadline, locks), only)
            except psycopg.Error:
                if not connection.broken:
                    raise
                self.close_idle()  # They were most likely lost with this one.
                if only and not only.may_repeat:
                    raise
                connection.close()
                connection = _connect(self._parameters)
                cursor = connection.begin(self._begin_sql(deadline, locks), only)
            yield cursor
            if only is None:
                connection.execute("COMMIT")
        except BaseException as error:
            if connection:
                connection.close()  # Closing rolls back, also when a ROLLBACK would fail.
            if getattr(error, "sqlstate", None):
                self._last_answer_at = time.monotonic()
            raise
        else:
            self._last_answer_at = time.monotonic()
            self.idle.append(connection)
        finally:
            _deadline.reset(token)

    def _take_live(self) -> "_Connection | None":
        """An idle connection that the server is not known to have closed."""
        while connection := self.take_idle():
            try:
                # Neither read waits. The first may get only the server's last words.
                connection.pgconn.consume_input()
                connection.pgconn.consume_input()
            except psycopg.OperationalError:
                connection.close()
            else:
                break
        return connection

    def _begin_sql(self, deadline: float, locks: set[str]) -> str:
        time_left = seconds_until(deadline) * _SERVERS_SHARE
        statements = [
            # At a stricter level, reads would not see what the lock's last holder wrote.
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            f"SET LOCAL statement_timeout = {_milliseconds(time_left)}",
            f"SET LOCAL idle_in_transaction_session_timeout = {_milliseconds(self._timeout)}",
            "SET LOCAL extra_float_digits = 3",  # A time that is read is compared exactly later.
            *(f"SELECT pg_advisory_xact_lock({n})" for n in sorted(map(_lock_number, locks))),
        ]
        return "; ".join(statements)

    def _is_silent_since(self, started: float) -> bool:
        return time.monotonic() - max(started, self._last_answer_at) > self._timeout * _SILENCE

    def _refuse_if_stalled(self) -> None:
        """Raise TimeoutError in a stall. One caller first waits briefly, in case it has ended."""
        if not self._answering.is_set() and self._waiting_briefly.acquire(blocking=False):
            try:
                self._answering.wait(self._timeout * _BRIEF_WAIT)
            finally:
                self._waiting_briefly.release()
        if not self._answering.is_set():
            raise TimeoutError(_STALLED)

    def _probe(self) -> None:
        """End the stall once the server answers, or refuses without making anyone wait."""
        try:
            while not self._is_closed:
                started = time.monotonic()
                deadline = started + self._probe_seconds
                with contextlib.suppress(*_FAILURES), self._transaction(deadline, set(), None):
                    pass
                if not self._is_silent_since(started):
                    break
        finally:
            self._answering.set()
            self._probing.release()
        if self._is_closed:
            self.close()


class _Connection(psycopg.Connection[Any]):
    """A connection that closes, rather than wait for the server past the thread's deadline."""

    types: ClassVar[Mapping[str, str]] = {"serial": "SERIAL", "double": "DOUBLE PRECISION"}

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        cursor = self.execute(sql.replace("?", "%s"), values)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def query_each(self, sql: str, rows: Sequence[Row]) -> None:
        self.cursor().executemany(sql.replace("?", "%s"), rows)

    def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_catalog.pg_class WHERE relname = ? AND pg_table_is_visible(oid)"
        return bool(self.query(sql, (name,)))

    def begin(self, opening: str, only: _Statement | None) -> psycopg.Cursor[Row]:
        """Send a transaction's opening, and with it any only statement and its COMMIT."""
        if only is None:
            return self.execute(opening)
        # The server takes several statements at once only if they have no parameters.
        bound = psycopg.ClientCursor(self).mogrify(only.sql.replace("?", "%s"), only.values)
        return self.execute(f"{opening}; {bound}; COMMIT")

    def wait(self, gen: Generator[Any, Any, T], *_args: Any, **options: Any) -> T:
        options["interval"] = _LONGEST_POLL_SECONDS
        return super().wait(self._until(_deadline.get(math.inf), gen), **options)

    def _until(self, deadline: float, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """The same steps, cut off at a deadline. psycopg resumes them after each interval."""
        ready = None
        while time.monotonic() < deadline:
            try:
                ready = yield steps.send(ready)
            except StopIteration as end:
                answer: T = end.value
                return answer
        self.close()
        raise psycopg.OperationalError(_TOO_SLOW)


def _connect(parameters: dict[str, Any]) -> _Connection:
    """Connect in another thread: libpq's own limit is for each host, and leaves out DNS."""
    time_left = seconds_until(_deadline.get())
    made: Future[_Connection] = Future()

    def connect() -> None:
        try:
            made.set_result(
                _Connection.connect(autocommit=True, prepare_threshold=None, **parameters)
            )
        except Exception as error:
            made.set_exception(error)

    if time_left:
        threading.Thread(target=connect, name="toolveto-connect", daemon=True).start()
    try:
        return made.result(time_left)
    except TimeoutError:
        made.add_done_callback(_close_unwanted)
        raise psycopg.OperationalError(_TOO_SLOW) from None


def _close_unwanted(made: Future[_Connection]) -> None:
    if made.exception() is None:
        made.result().close()


def _connection_defaults(hosts: int, timeout: float) -> dict[str, Any]:
    defaults: dict[str, Any] = {
        "connect_timeout": max(_SHORTEST_CONNECT_SECONDS, int(timeout / hosts))
    }
    if hosts > 1 and "PGTARGETSESSIONATTRS" not in os.environ:
        defaults["target_session_attrs"] = "read-write"  # A standby would refuse every write.
    return defaults


def _milliseconds(seconds: float) -> int:
    """A time limit in the range that PostgreSQL takes. It would read zero as no limit."""
    return min(max(1, int(seconds * 1000)), 2**31 - 1)


def _lock_number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"toolveto {name}".encode()).digest()[:8], signed=True)
