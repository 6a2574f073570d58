"""The database that holds a knowledge base, and the way into one namespace of it."""

import contextlib
import functools
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from toolveto_knowledge._stores import tables
from toolveto_knowledge._stores.database import Database
from toolveto_knowledge._stores.index import Index, Space
from toolveto_knowledge._stores.sqlite import SqliteIndex
from toolveto_knowledge._stores.tables import namespaces, versions
from toolveto_knowledge._values import KnowledgeError
from toolveto_store.databases import parse_url

_FIND_SPACE = select(namespaces).where(namespaces.c.name == bindparam("name"))
_LONGEST_INDEXING_SECONDS = 7 * 24 * 3600


class Transaction(NamedTuple):
    """A transaction on one namespace. Nothing reaches the tables without one."""

    connection: Connection
    space: Space
    search_index: Index


class Store:
    """A database with a knowledge base's tables."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            parsed = parse_url(url, None) if url.startswith(("sqlite:", "postgres")) else None
        except ValueError as error:
            raise KnowledgeError(f"The knowledge base cannot be opened: {error}") from None
        if parsed is None:
            raise KnowledgeError("A knowledge base needs sqlite:///FILE or postgresql://HOST/NAME.")
        self._index: Index
        #: The file, if the database is SQLite.
        self.file: Path | None = None
        if parsed.file:
            self._index = SqliteIndex()
            self.file = Path(parsed.file).expanduser().absolute()
        else:
            from toolveto_knowledge._stores.postgresql import PostgresqlIndex

            self._index = PostgresqlIndex()
        self._open = functools.partial(Database, parsed, self._migrate, folder=Path.cwd())
        self._database = self._open(timeout=timeout)

    def close(self) -> None:
        self._database.close()

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Transaction]:
        """A view of a namespace. One that was never written gets a number that no row has."""
        with self._database.connect() as connection:
            if self.file:  # SQLite then shows one state to every statement. A server has begun.
                connection.exec_driver_sql("BEGIN")
            space = _find_space(connection, name) or Space(0, name, None, None, "", "")
            yield Transaction(connection, space, self._index)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Transaction]:
        """A transaction that no other writer of the namespace runs beside."""
        with self._database.transaction([f"knowledge {name}"]) as connection:
            if (space := _find_space(connection, name)) is None:
                connection.execute(
                    namespaces.insert(), {"name": name, "generation": mark(), "revision": ""}
                )
                space = Space(*connection.execute(_FIND_SPACE, {"name": name}).one())
                self._index.add_space(connection, space)
            connection.execute(namespaces.update().filter_by(name=name), {"revision": mark()})
            yield Transaction(connection, space, self._index)

    @contextlib.contextmanager
    def loading(self, name: str) -> Iterator[None]:
        """A time of many writes to a namespace, after which their vectors are indexed together."""
        with self._index.deferring(name):
            yield
        with (
            contextlib.closing(self._open(timeout=_LONGEST_INDEXING_SECONDS)) as patient,
            patient.transaction([f"knowledge {name}"]) as connection,
        ):
            if space := _find_space(connection, name):
                self._index.index_vectors(connection, space)

    def scrub(self) -> None:
        """Drop the file's dead bytes. A server does that in its own time."""
        if isinstance(self._index, SqliteIndex):
            with self._database.connect() as connection:
                self._index.scrub(connection)

    def _migrate(self, connection: Connection) -> None:
        versions.create(connection, checkfirst=True)
        version = connection.scalar(versions.select())
        if version is None:
            tables.metadata.create_all(connection)
            self._index.create_tables(connection)
            connection.execute(versions.insert(), {"version": tables.VERSION})
        elif version > tables.VERSION:
            raise KnowledgeError(
                f"The knowledge base has schema version {version}, and this toolveto knows only "
                f"up to {tables.VERSION}. Upgrade toolveto."
            )


def _find_space(connection: Connection, name: str) -> Space | None:
    row = connection.execute(_FIND_SPACE, {"name": name}).one_or_none()
    return Space(*row) if row else None


def mark() -> str:
    """A value that no earlier state of any database had."""
    return secrets.token_hex(8)
