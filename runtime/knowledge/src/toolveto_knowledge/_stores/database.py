"""SQLAlchemy over the store's connections, which see to deadlines, forks and transactions."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from toolveto_store import databases


class _Lent:
    """A driver's connection on which SQLAlchemy may run statements, but change nothing else."""

    def __init__(self, connection: databases.Connection) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def _ignore(self, *_arguments: object, **_options: object) -> None:
        pass

    close = commit = rollback = add_notice_handler = create_function = _ignore


#: The connection that an engine gets when it connects.
_lent: ContextVar[_Lent] = ContextVar("lent")


class Database:
    """A knowledge base's database. It raises StoreUnavailable, as the store's does."""

    def __init__(
        self,
        url: databases.Url,
        migrate: Callable[[Connection], None],
        *,
        folder: Path,
        timeout: float,
    ) -> None:
        def migrate_through_engine(lent: databases.Connection) -> None:
            with self._wrap(lent) as connection:
                migrate(connection)

        owner = databases.Owner("knowledge base", migrate_through_engine, "name another file")
        self._database = databases.open_database(url, owner, folder=folder, timeout=timeout)
        self._is_sqlite = bool(url.file)
        #: Each process has its own, since a fork may leave an engine's locks held.
        self._engines: dict[int, Engine] = {}

    def close(self) -> None:
        self._database.close()

    @contextlib.contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection for reading."""
        with self._database.connect() as lent, self._wrap(lent) as connection:
            yield connection

    @contextlib.contextmanager
    def transaction(self, locks: Iterable[str]) -> Iterator[Connection]:
        """A transaction that waits for any other which holds one of these locks."""
        with self._database.transaction(locks) as lent, self._wrap(lent) as connection:
            yield connection

    @contextlib.contextmanager
    def _wrap(self, lent: databases.Connection) -> Iterator[Connection]:
        token = _lent.set(_Lent(lent))
        try:
            with self._engine().connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            # The store explains a driver's errors and OSError, and lets any other through.
            cause = getattr(error, "orig", None) or error
            raise (cause if isinstance(error, DBAPIError) else OSError(cause)) from None
        finally:
            _lent.reset(token)

    def _engine(self) -> Engine:
        if (process := os.getpid()) not in self._engines:
            self._engines[process] = create_engine(
                "sqlite://" if self._is_sqlite else "postgresql+psycopg://",
                creator=_lent.get,
                poolclass=NullPool,
                hide_parameters=True,
                **({} if self._is_sqlite else {"use_native_hstore": False}),
            )
        return self._engines[process]
