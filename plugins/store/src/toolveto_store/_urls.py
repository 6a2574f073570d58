"""Reading `[state] url`."""

import importlib.util
import re
from urllib.parse import unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

_HOST_LIST = re.compile(
    r"(?P<before>\w+://(?:[^?]*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<after>[/?].*)?"
)


def parse_url(text: str, password: str | None) -> URL:
    """The URL that SQLAlchemy is to use. Raises ValueError, which never quotes a password."""
    try:
        url = _with_hosts_in_query(text)
    except (ArgumentError, ValueError):
        raise ValueError(
            "its url cannot be read. Use sqlite:///FILE or postgresql://USER@HOST/NAME."
        ) from None
    if url.get_backend_name() == "sqlite":
        if url.host or url.query or url.database in (None, "", ":memory:"):
            raise ValueError("its url must name a file and no more, as in sqlite:///state.db.")
        return url.set(drivername="sqlite")
    if "@" in (url.host or ""):
        raise ValueError("its url has an @ in the password. Write it as %40, or use `password`.")
    if importlib.util.find_spec("psycopg") is None:
        raise ValueError("PostgreSQL needs psycopg. Install toolveto's `postgresql` extra.")
    return url.set(drivername="postgresql+psycopg", password=password)


def _with_hosts_in_query(text: str) -> URL:
    """libpq writes several hosts as `//a:5432,b:5432/`. SQLAlchemy takes them only as a query."""
    parts = _HOST_LIST.fullmatch(text)
    if parts is None:
        return make_url(text)
    hosts = [make_url(f"postgresql://{each}") for each in parts["hosts"].split(",")]
    return make_url(parts["before"] + (parts["after"] or "")).update_query_dict(
        {
            "host": ",".join(unquote(each.host or "") for each in hosts),
            "port": ",".join(str(each.port or 5432) for each in hosts),
        }
    )
