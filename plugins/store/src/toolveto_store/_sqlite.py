"""A SQLite file, shared by the processes of one machine."""

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from toolveto_store._database import Database, Owner, Pool, Row, seconds_until
from toolveto_store._files import make_room_for

_UNWRITABLE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
# A wait for a lock may end this much early, so that the limit seldom has to be set again.
_SLACK_SECONDS = 0.01


class _Connection(sqlite3.Connection):
    """A connection that knows which file it opened, and how long it waits for a lock."""

    types: ClassVar[Mapping[str, str]] = {"serial": "INTEGER", "double": "DOUBLE"}
    identity: object = None
    _patience = float("inf")

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        return self.execute(sql, values).fetchall()

    def query_each(self, sql: str, rows: Sequence[Row]) -> None:
        self.executemany(sql, rows)

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def wait_for_locks_until(self, deadline: float) -> None:
        time_left = deadline - time.monotonic()
        if not 0 <= time_left - self._patience <= _SLACK_SECONDS:
            self._patience = max(0.0, time_left - _SLACK_SECONDS / 2)
            self.execute(f"PRAGMA busy_timeout = {int(self._patience * 1000)}")

    def switch_to_wal(self, deadline: float) -> None:
        """Turn on write-ahead logging, so that readers never wait.

        SQLite does not wait for a lock while it switches, so this tries until the deadline.
        """
        self.wait_for_locks_until(deadline)
        while True:
            try:
                self.query("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or not seconds_until(deadline):
                    raise
                time.sleep(0.01)
        self.execute("PRAGMA synchronous = NORMAL")


class Sqlite(Database):
    """A SQLite file. The first write makes it and its folder, and so again if they are removed."""

    name = "sqlite"
    _failures = (sqlite3.Error, OSError)

    def __init__(self, path: Path, owner: Owner, timeout: float) -> None:
        self._path = path
        self._name = str(path)
        self._owner = owner
        self._timeout = timeout
        self._new_pool()

    def read(self, sql: str, values: Sequence[object]) -> list[Row]:
        identity = self._identity()
        if identity is None and self.is_unwritten():
            return []
        try:
            if identity is None or identity != self._migrated:
                identity = self._migrate()
            with self._borrow(None, identity) as connection:
                return connection.query(sql, values)
        except self._failures as error:
            raise self._unavailable(error) from None

    def is_unwritten(self) -> bool:
        try:
            self._path.stat()
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def check_schema(self) -> None:
        # With no connection open, a server can fork after it has loaded the policy.
        with contextlib.closing(self):
            super().check_schema()

    def close(self) -> None:
        with contextlib.suppress(_InheritedConnection), _fork_gate:
            self._pool.close_idle()

    def _new_pool(self) -> None:
        self._pool, self._process = Pool[_Connection](), os.getpid()
        _fork_gate.add(self._pool)

    @contextlib.contextmanager
    def _borrow(self, locks: set[str] | None, identity: object) -> Iterator[_Connection]:
        deadline = time.monotonic() + self._timeout
        if self._process != os.getpid():  # The parent's threads may have held places in the queue.
            with _fork_gate:  # It refuses if the old pool has connections, which must stay open.
                self._new_pool()
        pool = self._pool
        pool.enter(deadline)
        try:
            with _fork_gate:
                connection = pool.take_idle()
                try:
                    if connection is None or connection.identity != identity or not identity:
                        if connection:  # Its file has been unlinked.
                            connection.close()
                        connection = self._open()
                        connection.switch_to_wal(deadline)
                    connection.wait_for_locks_until(deadline)
                    if locks is not None:
                        connection.execute("BEGIN IMMEDIATE")  # One lock, for the whole file.
                    yield connection
                    if connection.in_transaction:
                        connection.execute("COMMIT")
                except BaseException as error:
                    if connection:
                        connection.close()  # Closing rolls back, also when a ROLLBACK would fail.
                    if isinstance(error, sqlite3.Error) and "no such table" in str(error):
                        self._migrated = None  # A new file may get a removed one's inode.
                    raise
                pool.idle.append(connection)
        finally:
            pool.leave()

    def _open(self) -> _Connection:
        if self._migrated is None or self._migrated != self._identity():
            _create_private_file(self._path)
        identity = self._identity()
        connection = sqlite3.connect(
            self._name, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        connection.identity = identity
        return connection

    def _identity(self) -> object:
        try:
            status = os.stat(self._name)  # noqa: PTH116
        except OSError:
            return None
        return status.st_dev, status.st_ino

    def _explain(self, error: BaseException) -> str:
        is_refused = getattr(error, "sqlite_errorcode", 0) & 0xFF in _UNWRITABLE
        if not (is_refused or getattr(error, "filename", None)):
            return super()._explain(error)
        return (
            f"it cannot write {self._path} ({getattr(error, 'strerror', error)}). Make its folder "
            f"writable, or {self._owner.how_to_move}"
        )


class _InheritedConnection(OSError):
    """This process has a connection that its parent opened."""


class _ForkGate:
    """The gate that closes every SQLite connection of the process before it forks.

    SQLite notes once for each process which locks it holds on a file. A child inherits the note
    but not the locks, so even its new connections would write unprotected, and lose commits.
    A fork waits for each thread that is inside a `with` of the gate.
    """

    def __init__(self) -> None:
        self._pools: weakref.WeakSet[Pool[_Connection]] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        #: The threads that are using a connection.
        self._users: list[int] = []
        self._forks_waiting = 0
        self._has_inherited = False
        self._process = os.getpid()

    def add(self, pool: Pool[_Connection]) -> None:
        with self._lock:
            self._pools.add(pool)

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._lock:
            if self._process != os.getpid():  # A fork from C runs none of Python's hooks.
                self._has_inherited = self._is_any_open()
                self._process = os.getpid()
            if self._has_inherited:
                raise _InheritedConnection(
                    "this process was forked with the file open, so using it would corrupt it. "
                    "Load the application after the fork, as uWSGI's lazy-apps option does"
                )
            while self._forks_waiting and thread not in self._users:
                self._changed.wait()
            self._users.append(thread)

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._users.remove(threading.get_ident())
            if self._forks_waiting:
                self._changed.notify_all()

    def before_fork(self) -> None:
        """Close every connection, and keep the lock so that none opens until the fork is over."""
        self._changed.acquire()
        self._forks_waiting += 1
        # The forking thread is a user only if a signal handler forks, and cannot wait for itself.
        self._changed.wait_for(lambda: set(self._users) <= {threading.get_ident()})
        if self._process == os.getpid() and not self._has_inherited:
            for pool in self._pools:
                pool.close_idle()

    def after_fork_in_parent(self) -> None:
        self._forks_waiting -= 1
        self._changed.notify_all()
        self._changed.release()

    def after_fork_in_child(self) -> None:
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._has_inherited = self._is_any_open()
        self._forks_waiting = 0
        self._process = os.getpid()

    def _is_any_open(self) -> bool:
        return bool(self._users) or any(pool.idle for pool in self._pools)


_fork_gate = _ForkGate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_fork_gate.before_fork,
        after_in_parent=_fork_gate.after_fork_in_parent,
        after_in_child=_fork_gate.after_fork_in_child,
    )

# Closing any descriptor of a file drops the process's locks on it, SQLite's too. So no thread may
# connect while another is creating the file, and one that exists is never opened here.
_creating = threading.Lock()


def _create_private_file(path: Path) -> None:
    """Make the file, for its owner alone. SQLite gives its other files the same mode."""
    make_room_for(path)
    with _creating, contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    if path.is_file():
        path.chmod(0o600)
