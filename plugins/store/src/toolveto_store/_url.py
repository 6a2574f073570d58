"""The URL that names a database."""

import importlib.util
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

# urlsplit would end a password at a slash, and refuse a list of IPv6 hosts.
_URL = re.compile(
    r"(?P<scheme>\w+)(?:\+\w+)?://"
    r"(?:(?P<user>[^:/]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<hosts>[^/?]*)(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?\n?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>.+)\]|(?P<name>[^:]*))(?::(?P<port>\d*))?")
_UNREADABLE = "its url cannot be read. Use sqlite:///FILE or postgresql://USER@HOST/NAME."


class Url(NamedTuple):
    """A SQLite file, or else libpq's parameters for a PostgreSQL database."""

    file: str | None
    parameters: dict[str, str]

    def __repr__(self) -> str:
        return f"Url({self.file or 'postgresql'!r})"  # The parameters may hold a password.


def parse_url(text: str, password: str | None) -> Url:
    """The database that a URL names. Raises ValueError, which never quotes a password."""
    parts = _URL.fullmatch(text)
    if parts is None:
        raise ValueError(_UNREADABLE)
    query = parse_qsl(parts["query"] or "")
    given = {key: unquote(parts[key]) for key in ("user", "password", "dbname") if parts[key]}
    if parts["scheme"] == "sqlite":
        if parts["hosts"] or query or given.get("dbname") in (None, ":memory:"):
            raise ValueError("its url must name a file and no more, as in sqlite:///state.db.")
        return Url(given["dbname"], {})
    if "@" in parts["hosts"]:
        raise ValueError("its url has an @ in the password. Write it as %40, or use `password`.")
    if password is not None:
        given["password"] = password
    if (hosts := _split_hosts(parts["hosts"].split(","))) is None:
        raise ValueError(_UNREADABLE)
    # The query may give each host with its port, as in ?host=a:5432&host=b:5433.
    in_query = _split_hosts([value for key, value in query if key == "host"]) or {}
    if importlib.util.find_spec("psycopg") is None:
        raise ValueError("PostgreSQL needs psycopg. Install toolveto's `postgresql` extra.")
    return Url(None, {**given, **hosts, **dict(query), **in_query})


def _split_hosts(addresses: list[str]) -> dict[str, str] | None:
    """libpq's `host` and `port` for some `host:port` texts. None if one is anything else."""
    hosts, ports = [], []
    for address in addresses:
        if (parts := _HOST.fullmatch(address)) is None:
            return None
        hosts.append(unquote(parts["ipv6"] or parts["name"]))
        ports.append(parts["port"] or ("5432" if len(addresses) > 1 else ""))
    both = {"host": ",".join(hosts), "port": ",".join(ports)}
    return {key: value for key, value in both.items() if value}
