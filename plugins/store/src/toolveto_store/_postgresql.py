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
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

import psycopg
import sqlalchemy
from sqlalchemy import URL, Connection
from sqlalchemy.exc import DBAPIError

from toolveto_store._database import (
    FAILURES,
    ConnectionQueue,
    Database,
    Owner,
    committing,
    create_engine,
    seconds_until,
)

T = TypeVar("T")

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


class Postgresql(Database):
    """A PostgreSQL database, with a pool of connections for each process."""

    name = "postgresql"

    def __init__(self, url: URL, owner: Owner, timeout: float) -> None:
        self._url = url
        self._owner = owner
        self._timeout = timeout
        # A parent's pool is kept but never touched: closing it would end the parent's connections.
        self._pools: dict[int, _Pool] = {}

    def close(self) -> None:
        if pool := self._pools.get(os.getpid()):
            pool.close()

    def _borrow(self, locks: set[str] | None) -> contextlib.AbstractContextManager[Connection]:
        process = os.getpid()
        if process not in self._pools:
            self._pools.setdefault(process, _Pool(self._url, self._timeout))
        return self._pools[process].borrow(locks or set())


class _Pool:
    """One process's connections. In a stall, one thread waits for the server and calls do not."""

    def __init__(self, url: URL, timeout: float) -> None:
        self._timeout = timeout
        self._engine = create_engine(url)
        defaults = _connection_defaults(url, timeout)
        sqlalchemy.event.listen(
            self._engine,
            "do_connect",
            lambda _dialect, _record, _args, given: _connect({**defaults, **given}),
        )
        # A probe has long enough to try every host, which a call may not have.
        self._probe_seconds = timeout + defaults["connect_timeout"] * _count_hosts(url)
        self._queue = ConnectionQueue()
        self._last_answer_at = -math.inf
        self._answering = threading.Event()
        self._answering.set()
        self._probing = threading.Lock()
        self._waiting_briefly = threading.Lock()
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._engine.pool.dispose()

    @contextlib.contextmanager
    def borrow(self, locks: set[str]) -> Iterator[Connection]:
        started = time.monotonic()
        deadline = started + self._timeout * _FULL_WAIT
        self._refuse_if_stalled()
        try:
            with self._queue.take(deadline):
                deadline = max(deadline, self._last_answer_at + self._timeout * _AFTER_QUEUEING)
                with self._transaction(deadline, locks) as connection:
                    yield connection
        except FAILURES:
            if self._is_silent_since(started) and self._probing.acquire(blocking=False):
                self._answering.clear()
                threading.Thread(target=self._probe, name="toolveto-probe", daemon=True).start()
            raise

    @contextlib.contextmanager
    def _transaction(self, deadline: float, locks: set[str]) -> Iterator[Connection]:
        """A connection in a transaction that holds some locks, and ends by a deadline.

        A read gets one too, or the server would go on waiting for a lock after we had gone.
        """
        token = _deadline.set(deadline)
        try:
            with self._engine.connect() as connection, committing(connection):
                try:
                    connection.exec_driver_sql(self._begin_sql(deadline, locks))
                except DBAPIError as error:
                    if not error.connection_invalidated:
                        raise
                    connection.rollback()  # The idle connection was lost. The next use reconnects.
                    connection.exec_driver_sql(self._begin_sql(deadline, locks))
                yield connection
        except FAILURES as error:
            if getattr(getattr(error, "orig", None), "sqlstate", None):
                self._last_answer_at = time.monotonic()
            raise
        else:
            self._last_answer_at = time.monotonic()
        finally:
            _deadline.reset(token)

    def _begin_sql(self, deadline: float, locks: set[str]) -> str:
        time_left = seconds_until(deadline) * _SERVERS_SHARE
        statements = [
            # At a stricter level, reads would not see what the lock's last holder wrote.
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            f"SET LOCAL statement_timeout = {_milliseconds(time_left)}",
            f"SET LOCAL idle_in_transaction_session_timeout = {_milliseconds(self._timeout)}",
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
                with contextlib.suppress(*FAILURES), self._transaction(deadline, set()):
                    pass
                if not self._is_silent_since(started):
                    break
        finally:
            self._answering.set()
            self._probing.release()
        if self._is_closed:
            self.close()


class _DeadlineConnection(psycopg.Connection[Any]):
    """A connection that closes, rather than wait for the server past the thread's deadline."""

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


def _connect(parameters: dict[str, Any]) -> _DeadlineConnection:
    """Connect in another thread: libpq's own limit is for each host, and leaves out DNS."""
    time_left = seconds_until(_deadline.get())
    made: Future[_DeadlineConnection] = Future()

    def connect() -> None:
        try:
            made.set_result(_DeadlineConnection.connect(prepare_threshold=None, **parameters))
        except Exception as error:
            made.set_exception(error)

    if time_left:
        threading.Thread(target=connect, name="toolveto-connect", daemon=True).start()
    try:
        return made.result(time_left)
    except TimeoutError:
        made.add_done_callback(_close_unwanted)
        raise psycopg.OperationalError(_TOO_SLOW) from None


def _close_unwanted(made: Future[_DeadlineConnection]) -> None:
    if made.exception() is None:
        made.result().close()


def _connection_defaults(url: URL, timeout: float) -> dict[str, Any]:
    hosts = _count_hosts(url)
    defaults: dict[str, Any] = {
        "connect_timeout": max(_SHORTEST_CONNECT_SECONDS, int(timeout / hosts))
    }
    if hosts > 1 and "PGTARGETSESSIONATTRS" not in os.environ:
        defaults["target_session_attrs"] = "read-write"  # A standby would refuse every write.
    return defaults


def _count_hosts(url: URL) -> int:
    hosts = url.normalized_query.get("host") or [url.host or os.environ.get("PGHOST", "")]
    return ",".join(hosts).count(",") + 1


def _milliseconds(seconds: float) -> int:
    """A time limit in the range that PostgreSQL takes. It would read zero as no limit."""
    return min(max(1, int(seconds * 1000)), 2**31 - 1)


def _lock_number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"toolveto {name}".encode()).digest()[:8], signed=True)
