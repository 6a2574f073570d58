"""The store's connections, for a package that keeps tables of its own.

They keep to a deadline, survive a fork, and work through a pooler.
"""

from pathlib import Path

from sqlalchemy import URL

from toolveto_store._database import Database, Owner, StoreUnavailable, committing, parse_url
from toolveto_store._sqlite import Sqlite

__all__ = ["Database", "Owner", "StoreUnavailable", "committing", "open_database", "parse_url"]


def open_database(url: URL, owner: Owner, *, folder: Path, timeout: float) -> Database:
    """The database at a parsed URL, not yet connected to. A relative file starts at `folder`."""
    if url.drivername == "sqlite":
        return Sqlite((folder / Path(str(url.database)).expanduser()).absolute(), owner, timeout)
    from toolveto_store._postgresql import Postgresql  # psycopg is an extra.

    return Postgresql(url, owner, timeout)
