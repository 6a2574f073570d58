"""Connections and transactions. All that differs between SQLite and PostgreSQL is here."""

import contextlib
import hashlib
import math
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, func, select
from sqlalchemy.exc import SQLAlchemyError

from toolveto import ToolvetoError
from toolveto_store.schema import migrate

_MOST_CONNECTIONS = 8


class StoreUnavailable(ToolvetoError):
    """The database cannot be used just now."""


class Database:
    """Connects and migrates on first use, and again after any failure to do so."""

    def __init__(self, url: URL, timeout: float) -> None:
        self._url = url
        self._timeout = timeout
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._engine = self._create_engine()
        self._process = os.getpid()
        self._is_ready = False

    @contextlib.contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection on which each statement stands alone."""
        if self._process != os.getpid():
            self._engine.dispose(close=False)
            self._process = os.getpid()
        try:
            if not self._is_ready:
                self._prepare()
            with self._engine.connect() as connection:
                yield connection
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = " ".join(str(getattr(error, "orig", None) or error).split())
            raise StoreUnavailable(
                f"the {self._url.get_backend_name()} store failed: {cause}"
            ) from None

    @contextlib.contextmanager
    def transaction(self, locks: Iterable[str]) -> Iterator[Connection]:
        """A transaction that waits for any other which holds one of these locks."""
        with self.connect() as connection, self._locked(connection, locks):
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def _locked(self, connection: Connection, locks: Iterable[str]) -> Iterator[None]:
        # SQLite has one lock, for the whole file.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if self._is_sqlite else "BEGIN")
        try:
            for number in () if self._is_sqlite else sorted(set(map(_lock_number, locks))):
                connection.execute(select(func.pg_advisory_xact_lock(number)))
            yield
            connection.exec_driver_sql("COMMIT")
        except BaseException:
            connection.invalidate()  # Closing rolls back, also when a ROLLBACK would fail.
            raise

    def _prepare(self) -> None:
        if self._is_sqlite:
            _create_private(Path(self._url.database or ""))
        with self._engine.connect() as connection, self._locked(connection, ["schema"]):
            migrate(connection)
        self._is_ready = True

    def _create_engine(self) -> Engine:
        options: dict[str, Any] = {"timeout": self._timeout}
        if not self._is_sqlite:
            milliseconds = math.ceil(self._timeout * 1000)
            limits = ("statement_timeout", "idle_in_transaction_session_timeout")
            given = self._url.query.get("options", "")
            options = {
                "connect_timeout": math.ceil(self._timeout),
                "tcp_user_timeout": milliseconds,
                "options": " ".join(
                    [*(f"-c {name}={milliseconds}" for name in limits), str(given)]
                ),
            }
        engine = sqlalchemy.create_engine(
            self._url,
            connect_args=options,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            pool_size=_MOST_CONNECTIONS,
            max_overflow=0,
            pool_timeout=self._timeout,
            pool_pre_ping=not self._is_sqlite,
        )
        if self._is_sqlite:
            sqlalchemy.event.listen(engine, "connect", self._use_wal)
        return engine

    def _use_wal(self, connection: sqlite3.Connection, _record: object) -> None:
        """Readers then never wait. Switching to it does not wait its turn, so this does."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        connection.execute("PRAGMA synchronous = NORMAL")


def _lock_number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"toolveto {name}".encode()).digest()[:8], signed=True)


def _create_private(path: Path) -> None:
    """SQLite gives its other files the mode of this one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An existing file is not opened: closing it would drop this process's SQLite locks on it.
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    if path.is_file():
        path.chmod(0o600)
