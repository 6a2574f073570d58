"""The tables: their schema and its migrations, and entries as their rows."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence

from toolveto import Entry, ToolvetoError, UnreadableEntry
from toolveto_store._database import Connection, Row
from toolveto_store._files import Cipher

Space = tuple[str, str]
Key = tuple[Space, str]
#: Gives the rows of a query with some parameters.
Read = Callable[[str, Sequence[object]], list[Row]]

_VERSION_TABLE = "CREATE TABLE toolveto_schema (version {serial} NOT NULL, PRIMARY KEY (version))"
_FIRST_TABLES = (
    # `content` is JSON of the full name and the value, encrypted if it is secret.
    """CREATE TABLE IF NOT EXISTS toolveto_entries (
        session TEXT NOT NULL, space TEXT NOT NULL, name TEXT NOT NULL,
        content TEXT NOT NULL, secret BOOLEAN NOT NULL, expires {double},
        PRIMARY KEY (session, space, name))""",
    "CREATE INDEX IF NOT EXISTS ix_toolveto_entries_expires ON toolveto_entries (expires)",
    # A session has a row only while it is set to expire.
    """CREATE TABLE IF NOT EXISTS toolveto_sessions (
        session TEXT NOT NULL, expires {double} NOT NULL, PRIMARY KEY (session))""",
    "CREATE INDEX IF NOT EXISTS ix_toolveto_sessions_expires ON toolveto_sessions (expires)",
)

_LONGEST_KEY = 200
_MOST_TRIED = 100

_SELECT = "SELECT session, space, name, content, secret, expires FROM toolveto_entries"
_SCAN = f"""{_SELECT} WHERE session = ? AND space = ?
    AND NOT EXISTS (SELECT 1 FROM toolveto_sessions WHERE session = ? AND expires <= ?)"""
GET = f"{_SCAN} AND name = ?"
_SOME_SECRETS = f"{_SELECT} WHERE secret AND (expires IS NULL OR expires > ?) LIMIT {_MOST_TRIED}"
DELETE = "DELETE FROM toolveto_entries WHERE session = ? AND space = ? AND name = ?"
OR_OVERWRITE = """ON CONFLICT (session, space, name) DO UPDATE
    SET content = excluded.content, secret = excluded.secret, expires = excluded.expires"""
_PUT = f"INSERT INTO toolveto_entries VALUES (?, ?, ?, ?, ?, ?) {OR_OVERWRITE}"


def _create_tables(connection: Connection) -> None:
    for statement in _FIRST_TABLES:
        connection.query(statement.format_map(connection.types))


#: Each takes a database from the version of its position to the next.
MIGRATIONS: list[Callable[[Connection], None]] = [_create_tables]


class NewerSchema(ToolvetoError):
    """The database was written by a later toolveto."""


def migrate(connection: Connection) -> None:
    """Bring the tables up to date, in a transaction that keeps other processes out."""
    if not connection.has_table("toolveto_schema"):  # IF NOT EXISTS needs the right to create.
        connection.query(_VERSION_TABLE.format_map(connection.types))
    [(version,)] = connection.query("SELECT coalesce(max(version), 0) FROM toolveto_schema")
    if version > len(MIGRATIONS):
        raise NewerSchema(
            f"the store has schema version {version}, and this toolveto knows only up to "
            f"{len(MIGRATIONS)}. Upgrade toolveto, or point [state] at another database"
        )
    if version < len(MIGRATIONS):
        for step in MIGRATIONS[version:]:
            step(connection)
        connection.query("DELETE FROM toolveto_schema")
        connection.query("INSERT INTO toolveto_schema VALUES (?)", (len(MIGRATIONS),))


class Stored(Entry):
    """An entry as it was read. Its row shows whether it has changed, without decoding it again."""

    row: Row | None = None


class Rows:
    """The reader and writer of entries, which encrypts those that are secret.

    A read finds nothing in a session that was idle at `now`.
    """

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def get(self, read: Read, key: Key, now: float) -> Entry | None:
        session, space, name = place_of(key)
        return self._decode(read(GET, (session, space, session, now, name))).get(key[1])

    def get_many(
        self, read: Read, space: Space, names: Sequence[str], now: float
    ) -> dict[str, Entry]:
        session, within, _ = place_of((space, ""))
        query = f"{_SCAN} AND name IN ({', '.join('?' * len(names)) or 'NULL'})"
        return self._decode(read(query, (session, within, session, now, *map(column_text, names))))

    def scan(self, read: Read, space: Space, now: float) -> dict[str, Entry]:
        session, within, _ = place_of((space, ""))
        return self._decode(read(_SCAN, (session, within, session, now)))

    def still_holds(self, read: Read, key: Key, seen: Entry | None, now: float) -> bool:
        """Whether a key has the entry that was seen."""
        session, space, name = place_of(key)
        rows = read(GET, (session, space, session, now, name))
        if not rows or seen is None:
            return not rows and seen is None
        if isinstance(seen, Stored) and seen.row == rows[0]:
            return True
        return is_same(self._decode(rows).get(key[1]), seen)

    def can_decrypt(self, connection: Connection, now: float) -> bool:
        """Whether the key opens any of a sample of the secret entries. True if there are none."""
        rows = connection.query(_SOME_SECRETS, (now,))
        for *place, content, _, _ in rows:
            with contextlib.suppress(UnreadableEntry, ValueError):
                self._cipher.decrypt(content, json.dumps(place))
                return True
        return not rows

    def write(self, connection: Connection, writes: Mapping[Key, Entry | None]) -> None:
        dropped, rows = self.encode(writes)
        if dropped:
            connection.query_each(DELETE, dropped)
        if rows:
            connection.query_each(_PUT, rows)

    def encode(self, writes: Mapping[Key, Entry | None]) -> tuple[list[Row], list[Row]]:
        """The places to empty, and the rows to write."""
        dropped: list[Row] = []
        rows: list[Row] = []
        for key, entry in writes.items():
            place = place_of(key)
            if entry is None:
                dropped.append(place)
                continue
            content = json.dumps([key[1], entry.value])
            if entry.secret:
                content = self._cipher.encrypt(content, json.dumps(place))
            expires = None if entry.expires is None else float(entry.expires)
            rows.append((*place, content, bool(entry.secret), expires))
        return dropped, rows

    def _decode(self, rows: list[Row]) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for row in rows:
            place, (content, secret, expires) = row[:3], row[3:]
            try:
                text = self._cipher.decrypt(content, json.dumps(place)) if secret else content
                name, value = json.loads(text)
            except (TypeError, ValueError):
                raise UnreadableEntry(
                    f"the entry {'/'.join(place)} was changed outside toolveto. "
                    "Restore or delete its row"
                ) from None
            found[name] = entry = Stored(value, expires, bool(secret))
            entry.row = row
        return found


def is_same(one: object, other: object) -> bool:
    """Whether two values are equal as JSON, where NaN equals itself and 1 is not true."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def column_text(text: str) -> str:
    """Text that any database can index: as it is if it is short and plain, or else its digest."""
    if len(text) <= _LONGEST_KEY and text.isascii() and text.isprintable() and text[:1] != "#":
        return text
    return "#" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def place_of(key: Key) -> tuple[str, str, str]:
    """A key's columns: its session, space and name."""
    (session, space), name = key
    return column_text(str(session)), column_text(space), column_text(name)
