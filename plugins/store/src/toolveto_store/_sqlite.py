"""A SQLite file, shared by the processes of one machine."""

import contextlib
import functools
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy
from sqlalchemy import URL, Connection, QueuePool
from sqlalchemy.exc import DisconnectionError, OperationalError
from sqlalchemy.pool import ConnectionPoolEntry

from toolveto_store._database import (
    ConnectionQueue,
    Database,
    Owner,
    committing,
    create_engine,
    seconds_until,
)
from toolveto_store._files import make_room_for

_UNWRITABLE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


class Sqlite(Database):
    """A SQLite file. The first write makes it and its folder, and so again if they are removed."""

    name = "sqlite"

    def __init__(self, path: Path, owner: Owner, timeout: float) -> None:
        self._path = path
        self._owner = owner
        self._timeout = timeout
        self._engine = create_engine(URL.create("sqlite", database=str(path)))
        sqlalchemy.event.listen(self._engine, "connect", functools.partial(_switch_to_wal, timeout))
        sqlalchemy.event.listen(self._engine, "do_connect", self._note_file)
        sqlalchemy.event.listen(self._engine, "checkout", self._refuse_removed_file)
        self._queue = ConnectionQueue()
        self._process = os.getpid()
        assert isinstance(self._engine.pool, QueuePool)
        _fork_gate.add(self._engine.pool)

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
        with contextlib.suppress(_InheritedConnection), _fork_gate.holding_off_forks():
            self._engine.pool.dispose()

    @contextlib.contextmanager
    def _borrow(self, locks: set[str] | None) -> Iterator[Connection]:
        deadline = time.monotonic() + self._timeout
        if self._process != os.getpid():  # The parent's threads may have held places in the queue.
            self._queue, self._process = ConnectionQueue(), os.getpid()
        with self._queue.take(deadline), _fork_gate.holding_off_forks():
            if not self._is_migrated:
                _create_private_file(self._path)
            with self._noticing_lost_tables(), self._engine.connect() as connection:
                _wait_for_locks_until(deadline, connection.connection.dbapi_connection)
                if locks is None:
                    yield connection
                    return
                with committing(connection):
                    connection.exec_driver_sql("BEGIN IMMEDIATE")  # One lock, for the whole file.
                    yield connection

    def _identity(self) -> object:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino

    def _note_file(self, _dialect: object, entry: ConnectionPoolEntry, *_arguments: object) -> None:
        entry.info["file"] = self._identity()

    def _refuse_removed_file(
        self, _raw: object, entry: ConnectionPoolEntry, _proxy: object
    ) -> None:
        """Make the pool replace a connection whose file has been unlinked."""
        if entry.info["file"] != self._identity():
            raise DisconnectionError

    @contextlib.contextmanager
    def _noticing_lost_tables(self) -> Iterator[None]:
        """Migrate again if the tables are gone: a new file may get a removed one's inode."""
        try:
            yield
        except OperationalError as error:
            if "no such table" in str(error.orig):
                self._migrated = None
            raise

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
    """

    def __init__(self) -> None:
        self._pools: weakref.WeakSet[QueuePool] = weakref.WeakSet()
        self._changed = threading.Condition()
        #: The threads that are using a connection.
        self._users: list[int] = []
        self._forks_waiting = 0
        self._has_inherited = False
        self._process = os.getpid()

    def add(self, pool: QueuePool) -> None:
        with self._changed:
            self._pools.add(pool)

    @contextlib.contextmanager
    def holding_off_forks(self) -> Iterator[None]:
        changed, thread = self._changed, threading.get_ident()
        with changed:
            if self._process != os.getpid():  # A fork from C runs none of Python's hooks.
                self._has_inherited = self._is_any_open()
                self._process = os.getpid()
            if self._has_inherited:
                raise _InheritedConnection(
                    "this process was forked with the file open, so using it would corrupt it. "
                    "Load the application after the fork, as uWSGI's lazy-apps option does"
                )
            while self._forks_waiting and thread not in self._users:
                changed.wait()
            self._users.append(thread)
        try:
            yield
        finally:
            with changed:
                self._users.remove(thread)
                if self._forks_waiting:
                    changed.notify_all()

    def before_fork(self) -> None:
        """Close every connection, and keep the lock so that none opens until the fork is over."""
        self._changed.acquire()
        self._forks_waiting += 1
        # The forking thread is a user only if a signal handler forks, and cannot wait for itself.
        self._changed.wait_for(lambda: set(self._users) <= {threading.get_ident()})
        if self._process == os.getpid() and not self._has_inherited:
            for pool in self._pools:
                pool.dispose()

    def after_fork_in_parent(self) -> None:
        self._forks_waiting -= 1
        self._changed.notify_all()
        self._changed.release()

    def after_fork_in_child(self) -> None:
        self._changed = threading.Condition()
        self._has_inherited = self._is_any_open()
        self._forks_waiting = 0
        self._process = os.getpid()

    def _is_any_open(self) -> bool:
        return bool(self._users) or any(pool.checkedin() for pool in self._pools)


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


def _wait_for_locks_until(deadline: float, connection: object) -> None:
    assert isinstance(connection, sqlite3.Connection)
    connection.execute(f"PRAGMA busy_timeout = {int(seconds_until(deadline) * 1000)}")


def _switch_to_wal(timeout: float, connection: sqlite3.Connection, _record: object) -> None:
    """Turn on write-ahead logging, so that readers never wait.

    SQLite does not wait for a lock while it switches, so this tries until the timeout.
    """
    deadline = time.monotonic() + timeout
    _wait_for_locks_until(deadline, connection)
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = NORMAL")
