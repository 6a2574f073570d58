"""The check that all the processes on a PostgreSQL database have one key.

With no `key`, each folder makes its own. Their processes could not read each other's answers.
"""

from toolveto import Entry, ToolvetoError
from toolveto_store._database import Connection, Database
from toolveto_store._files import Cipher
from toolveto_store._tables import Rows

_VERSION = 1
_PLACE = ("", "store"), "key-check"


class KeyCheck:
    """A value in the database, signed by the key that was first used there.

    A `key` in the policy replaces that value, since setting one is the cure for a lost key file.
    """

    def __init__(self, database: Database, rows: Rows, cipher: Cipher) -> None:
        self._database = database
        self._rows = rows
        self._cipher = cipher
        self._has_passed = False

    def run(self, now: float, *, needs_key: bool = True) -> None:
        """Raise ToolvetoError if the database has another key. If it has none, this is its key."""
        if self._has_passed:
            return
        with self._database.transaction(["key-check"]) as connection:
            stored = self._rows.get(connection.query, _PLACE, now)
            if stored is None and not needs_key:
                return
            if not self._cipher.is_given and not self._fits(connection, stored, now):
                raise ToolvetoError(
                    f"the database is in use with another key than {self._cipher.key_file}, so "
                    "processes would lose each other's answers. Give every process the same "
                    'key = { env = "TOOLVETO_STATE_KEY" } under [state]. To keep what is '
                    "encrypted, set it to the text of the .toolveto/state.key that was used first"
                )
            if stored is None or stored.value != self._value():
                self._rows.write(connection, {_PLACE: Entry(self._value())})
        self._has_passed = True

    def _fits(self, connection: Connection, stored: Entry | None, now: float) -> bool:
        if stored is None:  # The database is new, or older than this check.
            return self._rows.can_decrypt(connection, now)
        return self._cipher.key_file.exists() and bool(stored.value == self._value())

    def _value(self) -> dict[str, object]:
        return {"version": _VERSION, "check": self._cipher.sign("key-check")}
