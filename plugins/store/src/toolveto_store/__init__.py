"""State in SQLite or PostgreSQL, shared by every process that names the same database."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import attrs
from attrs.validators import gt, min_len, optional

from toolveto import Changes, Context, Entry
from toolveto_store._activity import Activity, Busy
from toolveto_store._files import OWN_FOLDER, Cipher
from toolveto_store._key_check import KeyCheck
from toolveto_store._swap import swap_statement
from toolveto_store._tables import Key, Rows, Space, column_text, is_same, migrate
from toolveto_store.databases import (
    Connection,
    Database,
    Owner,
    StoreUnavailable,
    Url,
    open_database,
    parse_url,
)

__all__: list[str] = []

_OWNER = Owner(
    "store", migrate, 'name another file under [state], as in url = "sqlite:////data/state.db"'
)

_SWEEP_SECONDS = 60.0
_MOST_SWEPT_SESSIONS = 20

_GET_EXPIRY = "SELECT expires FROM toolveto_sessions WHERE session = ?"
_SET_EXPIRY = """INSERT INTO toolveto_sessions VALUES (?, ?)
    ON CONFLICT (session) DO UPDATE SET expires = excluded.expires"""
_DROP_SESSION = "DELETE FROM toolveto_sessions WHERE session = ?"
_DROP_ENTRIES = "DELETE FROM toolveto_entries WHERE session = ?"
_DROP_EXPIRED = "DELETE FROM toolveto_entries WHERE expires < ?"
_SOME_IDLE = "SELECT session FROM toolveto_sessions WHERE expires < ? LIMIT ?"


@attrs.define(eq=False)
class SqlStore:
    """The store for `sqlite:` and `postgresql:` URLs."""

    url: str = attrs.field(repr=False)
    password: str | None = attrs.field(default=None, repr=False)
    #: The key for secret entries. By default, one is made on first use and kept in a file.
    key: str | None = attrs.field(default=None, repr=False, validator=optional(min_len(32)))
    idle_seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
    timeout_seconds: float = attrs.field(default=3.0, validator=gt(0))

    blocking: ClassVar[bool] = True

    _url: Url = attrs.field(init=False, repr=False)
    _database: Database = attrs.field(init=False, repr=False)
    _cipher: Cipher = attrs.field(init=False, repr=False)
    _rows: Rows = attrs.field(init=False, repr=False)
    #: None for SQLite, whose key file is beside the database.
    _key_check: KeyCheck | None = attrs.field(init=False, repr=False, default=None)
    _clock: Callable[[], float] = attrs.field(init=False, repr=False)
    #: The tracker of busy sessions, which only `idle_seconds` needs.
    _activity: Activity | None = attrs.field(init=False, repr=False, default=None)
    _swept: float = attrs.field(init=False, repr=False, default=0.0)

    @_url.default
    def _parse_url(self) -> Url:
        return parse_url(self.url, self.password)

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the store writes: the key's, and SQLite's."""
        if self._url.file:
            return f"{self._url.file}.key", self._url.file
        return (f"{OWN_FOLDER}/state.key",)

    @property
    def forgets_after(self) -> float | None:
        return self.idle_seconds

    def open(self, ctx: Context) -> None:
        key_file = (ctx.folder / Path(self.files[0]).expanduser()).absolute()
        self._database = open_database(
            self._url, _OWNER, folder=ctx.folder, timeout=self.timeout_seconds
        )
        self._cipher = Cipher(self.key, key_file)
        self._rows = Rows(self._cipher)
        self._clock = ctx.clock
        if self.idle_seconds is not None:
            self._activity = Activity(self.idle_seconds, self._save_activity)
        if not self._url.file:
            self._key_check = KeyCheck(self._database, self._rows, self._cipher)
        # An outage denies only the calls that need the store.
        with contextlib.suppress(StoreUnavailable):
            self._database.check_schema()
            if self._key_check:
                self._key_check.run(self._clock(), needs_key=ctx.has_approver)

    def close(self) -> None:
        if self._activity:
            self._activity.close()
        self._database.close()

    def get(self, key: Key) -> Entry | None:
        return self._rows.get(self._database.read, key, self._alive_at(key[0][0], self._clock()))

    def get_many(self, space: Space, names: Sequence[str]) -> Mapping[str, Entry]:
        now = self._alive_at(space[0], self._clock())
        return self._rows.get_many(self._database.read, space, names, now)

    def scan(self, space: Space) -> Mapping[str, Entry]:
        return self._rows.scan(self._database.read, space, self._alive_at(space[0], self._clock()))

    def commit(self, changes: Changes, now: float) -> bool:
        if self._key_check and any(entry and entry.secret for entry in changes.writes.values()):
            self._key_check.run(now)
        is_made: bool | None = None
        locks: set[str] = set()  # SQLite has one lock, for the whole file.
        if not self._url.file:
            spaces = {*changes.scanned, *(space for space, _ in (*changes.seen, *changes.writes))}
            locks = set(map(_lock_for, spaces))
            alive_at = {session: self._alive_at(session, now) for session, _ in spaces}
            until = now + self._activity.lifetime if self._activity else None
            if statement := swap_statement(self._rows, changes, alive_at, until):
                [(is_made,)] = self._database.write(locks, *statement)
        if is_made is None:
            with self._database.transaction(locks) as connection:
                is_made = self._compare_and_write(connection, changes, now)
        if is_made:
            self._sweep(now)
        return is_made

    def keyed(self, digest: str) -> str:
        if self._key_check:
            self._key_check.run(self._clock())
        return self._cipher.sign(digest)

    def touch(self, session: str) -> None:
        if self._activity:
            self._activity.note(session, self._clock())

    def forget_session(self, session: str) -> None:
        if not self._database.is_unwritten():
            with self._database.transaction([_lock_for((session, ""))]) as connection:
                for statement in (_DROP_ENTRIES, _DROP_SESSION):
                    connection.query(statement, (column_text(str(session)),))
        if self._activity:
            self._activity.forget(session)

    def _compare_and_write(self, connection: Connection, changes: Changes, now: float) -> bool:
        rows, read = self._rows, connection.query
        for key, seen in changes.seen.items():
            if not rows.still_holds(read, key, seen, self._alive_at(key[0][0], now)):
                return False
        for space, scanned in changes.scanned.items():
            if not is_same(rows.scan(read, space, self._alive_at(space[0], now)), scanned):
                return False
        for session in {session for (session, _), _ in changes.writes if session}:
            self._keep_alive(connection, session, Busy(self._alive_at(session, now), now))
        rows.write(connection, changes.writes)
        return True

    def _alive_at(self, session: str, now: float) -> float:
        """When the database must show a session alive, for it to be alive now."""
        return self._activity.busy_since(session, now) if self._activity else now

    def _save_activity(self, session: str, busy: Busy) -> None:
        if not self._database.is_unwritten():
            with self._database.transaction([_lock_for((session, ""))]) as connection:
                self._keep_alive(connection, session, busy)

    def _keep_alive(self, connection: Connection, session: str, busy: Busy) -> None:
        name = column_text(str(session))
        [(expires,)] = connection.query(_GET_EXPIRY, (name,)) or [(None,)]
        if expires is not None and expires <= busy.since:
            connection.query(_DROP_ENTRIES, (name,))
        if self._activity:
            # A later call, here or in another process, may have been saved first.
            expires = max(expires or 0.0, busy.until + self._activity.lifetime)
            connection.query(_SET_EXPIRY, (name, expires))
        elif expires is not None:
            connection.query(_DROP_SESSION, (name,))

    def _sweep(self, now: float) -> None:
        """Delete what has expired, now and then. Readers ignore it, so this only frees room."""
        if now - self._swept < _SWEEP_SECONDS:
            return
        self._swept = now
        # The margin keeps the sweep clear of any transaction that saw these rows alive.
        long_ago = now - _SWEEP_SECONDS
        idle_before = (
            self._activity.oldest_unsaved(now) - _SWEEP_SECONDS if self._activity else long_ago
        )
        with contextlib.suppress(StoreUnavailable):
            with self._database.transaction([]) as connection:
                connection.query(_DROP_EXPIRED, (long_ago,))
                names = connection.query(_SOME_IDLE, (idle_before, _MOST_SWEPT_SESSIONS))
            for (name,) in names:
                self._drop_if_idle(name, idle_before)
            if len(names) == _MOST_SWEPT_SESSIONS:
                self._swept = 0.0  # More may be left, so the next commit sweeps again.

    def _drop_if_idle(self, name: str, before: float) -> None:
        with self._database.transaction([name]) as connection:
            if connection.query(f"{_GET_EXPIRY} AND expires < ?", (name, before)):
                for statement in (_DROP_ENTRIES, _DROP_SESSION):
                    connection.query(statement, (name,))


def _lock_for(space: Space) -> str:
    """The name of a space's lock: its session's, or its own if it belongs to no session."""
    return column_text(str(space[0])) if space[0] else f"#{column_text(space[1])}"
