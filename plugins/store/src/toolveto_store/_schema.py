"""The tables, and bringing a database up to their current version."""

from collections.abc import Callable

from sqlalchemy import Boolean, Column, Connection, Double, Integer, MetaData, Table, Text

from toolveto import ToolvetoError

_metadata = MetaData()

schema = Table("toolveto_schema", _metadata, Column("version", Integer, primary_key=True))

entries = Table(
    "toolveto_entries",
    _metadata,
    Column("session", Text, primary_key=True),
    Column("space", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    # JSON of the full name and the value; encrypted if it is secret.
    Column("content", Text, nullable=False),
    Column("secret", Boolean, nullable=False),
    Column("expires", Double, index=True),
)

#: A session has a row only while it is set to expire.
sessions = Table(
    "toolveto_sessions",
    _metadata,
    Column("session", Text, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
)

#: Each takes a database from the version of its position to the next. The first follows the tables
#: above, so give it a copy of them before they change.
MIGRATIONS: list[Callable[[Connection], None]] = [_metadata.create_all]


class NewerSchema(ToolvetoError):
    """The database was written by a later toolveto."""


def migrate(connection: Connection) -> None:
    """The caller holds a transaction that keeps other processes out."""
    schema.create(connection, checkfirst=True)
    version = connection.scalar(schema.select()) or 0
    if version > len(MIGRATIONS):
        raise NewerSchema(
            f"the store has schema version {version}, and this toolveto knows only up to "
            f"{len(MIGRATIONS)}. Upgrade toolveto, or point [state] at another database"
        )
    if version < len(MIGRATIONS):
        for step in MIGRATIONS[version:]:
            step(connection)
        connection.execute(schema.delete())
        connection.execute(schema.insert().values(version=len(MIGRATIONS)))
