"""The store's connections, for a package that keeps tables of its own.

They are the drivers' own, in autocommit mode. They keep to a deadline, survive a fork, and work
through a pooler.
"""

from pathlib import Path

from toolveto_store._database import Connection, Database, Owner, StoreUnavailable
from toolveto_store._sqlite import Sqlite
from toolveto_store._url import Url, parse_url

__all__ = [
    "Connection",
    "Database",
    "Owner",
    "StoreUnavailable",
    "Url",
    "open_database",
    "parse_url",
]


def open_database(url: Url, owner: Owner, *, folder: Path, timeout: float) -> Database:
    """The database at a parsed URL, not yet connected to. A relative file starts at `folder`."""
    if url.file:
        return Sqlite((folder / Path(url.file).expanduser()).absolute(), owner, timeout)
    from toolveto_store._postgresql import Postgresql  # psycopg is an extra.

    return Postgresql(url.parameters, owner, timeout)
