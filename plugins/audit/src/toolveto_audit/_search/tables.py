"""The index's tables: how a record enters and leaves them, and how records are joined into calls.

A call can have several decisions: a pause, its retries, and the answer. Only the last has an
`ending`, so a call is counted once, and listed where it was last decided.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable
from typing import Any, Self

from toolveto_audit._search import facts
from toolveto_audit._search.facts import Origin, Record, Shape

#: Raise this with any change to the tables, or to what `facts` takes from a record.
VERSION = 2

WORDS = "CREATE VIRTUAL TABLE words USING fts5 (text, content='', columnsize=0)"
_SCHEMA = f"""
BEGIN;
CREATE TABLE origins (id INTEGER PRIMARY KEY, session TEXT, user TEXT, host TEXT, root TEXT);
CREATE INDEX origins_by_value ON origins (session, user, host, root);
CREATE TABLE shapes (
    id INTEGER PRIMARY KEY, json TEXT UNIQUE, event TEXT, outcome TEXT, verdict TEXT, tool TEXT
);
CREATE TABLE shape_rules (rule TEXT, shape INT, PRIMARY KEY (rule, shape)) WITHOUT ROWID;
-- These rows are narrow, so that a million can be scanned. Times are in microseconds.
CREATE TABLE records (
    id INTEGER PRIMARY KEY, shape INT, origin INT, time INT, ending TEXT, asked INT, waited INT
);
CREATE INDEX records_by_shape ON records (shape, ending, asked, time, origin);
CREATE INDEX calls_by_time ON records (ending, asked, time, shape, origin) WHERE ending NOTNULL;
CREATE INDEX waits ON records (shape, waited) WHERE waited NOTNULL;
CREATE TABLE lines (id INTEGER PRIMARY KEY, checksum INT, decision TEXT, line BLOB);
CREATE INDEX lines_by_decision ON lines (decision);
CREATE TABLE pauses (request TEXT PRIMARY KEY, record INT, began INT, call BLOB) WITHOUT ROWID;
CREATE INDEX pauses_by_call ON pauses (call, record);
{WORDS};
CREATE TABLE parts (json TEXT);
PRAGMA user_version = {VERSION};
COMMIT;
"""

# Lines are compressed one by one, against the text that most of them have.
_COMMON_TEXT = (
    b'"event":"result","outcome":"ok","error":null,"metadata":{},"verdict":"deny",'
    b'"outcome":"denied"{"seq":,"prev":"","version":2,"time":"20","event":"decision","call_id":"",'
    b'"decision_id":"","request_id":null,"session":"","user":null,"agent":null,"tool":"",'
    b'"aliases":[],"cwd":null,"root":null,"args":{"command":""},"verdict":"allow","rule":null,'
    b'"reason":"No rule objects, and the policy\'s default is allow.","source":null,"matched":"",'
    b'"failed":false,"asks":[],"shadow":[],"approver":null,"answer":null,"duration_ms":0.,'
    b'"outcome":"admitted","policies":[""],"policy":{"name":"","revision":null,"digest":""},'
    b'"bases":[], "hash":"'
)
_WINDOW_BITS = -11
_LARGEST_NUMBER = 10**18
_ANSWERS_WAITED_FOR = ("person", "timeout", facts.ANSWERED)


class Tables:
    """An open index. Its caller holds the index's lock, and commits."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.execute = connection.execute
        self._origin_ids: dict[Origin, int] = {}
        self._shape_ids: dict[Shape, int] = {}
        self._shapes: dict[int, Shape] = {}
        if self.value("PRAGMA user_version") == 0:
            connection.executescript(_SCHEMA)

    @classmethod
    def in_memory(cls) -> Self:
        return cls(sqlite3.connect(":memory:"))

    def value(self, statement: str, *parameters: object) -> Any:
        """The first value that a statement gives, or None."""
        row = self.execute(statement, parameters).fetchone()
        return row and row[0]

    def shape(self, id: int) -> Shape:
        if id not in self._shapes:
            fields = json.loads(self.value("SELECT json FROM shapes WHERE id = ?", id))
            self._shapes[id] = Shape(*map(_frozen, fields))
        return self._shapes[id]

    def add(self, id: int, record: Record, line: bytes = b"", *, has_words: bool = True) -> None:
        """Add a record after all the others."""
        shape, time = facts.shape_of(record), facts.time_of(record)
        decision = facts.text(record.get("decision_id"))
        ending = waited = None
        if shape.event == "decision":
            ending = facts.ENDINGS.get(shape.verdict or "")
            shape, began = self._take_over(id, record, shape, time)
            if shape.answer in _ANSWERS_WAITED_FOR:
                waited = _duration(record) if time is None or began is None else time - began
        elif shape.event == "result" and shape.shadow:
            earlier = self._call_decided_in(decision)
            known = self.shape(earlier[1]).shadow if earlier else ()
            shape = shape._replace(added_shadow=tuple(o for o in shape.shadow if o not in known))
        origin, asked = self._origin_id(facts.origin_of(record)), 1 if shape.asked_by else 0
        row = id, self._shape_id(shape), origin, time, ending, asked, waited
        self.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        kept = id, zlib.crc32(line), decision, line and _compress(line)
        self.execute("INSERT INTO lines VALUES (?, ?, ?, ?)", kept)
        if has_words:
            words = id, facts.words_of(record)
            self.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", words)

    def add_all(self, records: Iterable[Record]) -> None:
        """Add records that need not be read back, under the ids 0, 1, 2 and so on."""
        for id, record in enumerate(records):
            self.add(id, record, has_words=False)

    def record(self, id: int) -> dict[str, Any]:
        kept = self.execute("SELECT line, checksum FROM lines WHERE id = ?", (id,)).fetchone()
        packed, checksum = kept or (b"", None)
        line = zlib.decompressobj(_WINDOW_BITS, _COMMON_TEXT).decompress(packed)
        if zlib.crc32(line) != checksum:
            raise sqlite3.DatabaseError(f"its copy of record {id} is damaged")
        record: dict[str, Any] = json.loads(line.decode(errors="replace"))
        return record

    def remove_before(self, id: int) -> None:
        """Remove the oldest records, and all that was taken from them."""
        gone = self.execute("SELECT id FROM records WHERE id < ?", (id,)).fetchall()
        if not gone:
            return
        self.connection.executemany(
            "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)",
            ((each, facts.words_of(self.record(each))) for (each,) in gone),
        )
        for statement in (
            "DELETE FROM records WHERE id < ?",
            "DELETE FROM lines WHERE id < ?",
            "DELETE FROM pauses WHERE record < ?",
        ):
            self.execute(statement, (id,))
        for statement in (
            "DELETE FROM origins WHERE id NOT IN (SELECT origin FROM records)",
            "DELETE FROM shapes WHERE NOT EXISTS (SELECT 1 FROM records WHERE shape = shapes.id)",
            "DELETE FROM shape_rules WHERE shape NOT IN (SELECT id FROM shapes)",
            # Until its segments are merged, FTS5 keeps deleted words.
            "INSERT INTO words (words) VALUES ('optimize')",
        ):
            self.execute(statement)

    def _take_over(
        self, id: int, record: Record, shape: Shape, time: int | None
    ) -> tuple[Shape, int | None]:
        """Make a decision its call's last. Returns its shape, and when the call first paused."""
        began, earlier = None, []
        request = facts.text(record.get("request_id"))
        resumed = facts.text(record.get("resumes"))
        digest = facts.version_1_digest(record) if shape.asked_by else None
        if digest and not request:
            # Version 1 names no request in the call that is repeated to collect its answer.
            latest = "SELECT request FROM pauses WHERE call = ? ORDER BY record DESC"
            resumed = self.value(latest, digest)
        for each in filter(None, (request, resumed)):
            found = "SELECT id, shape, began FROM pauses JOIN records ON id = record"
            if pause := self.execute(f"{found} WHERE request = ?", (each,)).fetchone():
                self.execute("DELETE FROM pauses WHERE request = ?", (each,))
                earlier.append(pause[:2])
                began = pause[2]
        # A call that was admitted or paused is denied after all if another log cannot record it.
        if shape.verdict == "deny" and (call := self._call_decided_in(record.get("decision_id"))):
            earlier.append(call)
        for earlier_id, earlier_shape in earlier:
            reset = "UPDATE records SET ending = NULL, waited = NULL WHERE id = ?"
            self.execute(reset, (earlier_id,))
            shape = shape._replace(asked_by=shape.asked_by or self.shape(earlier_shape).asked_by)
        if request and shape.verdict == "ask":
            row = request, id, began or time, digest
            self.execute("INSERT INTO pauses VALUES (?, ?, ?, ?)", row)
        return shape, began

    def _call_decided_in(self, decision: object) -> tuple[int, int] | None:
        """The id and the shape of the call with this `decision_id`, unless it was denied."""
        found: tuple[int, int] | None = self.execute(
            "SELECT id, shape FROM lines CROSS JOIN records USING (id) "
            "WHERE decision = ? AND ending IN ('allowed', 'waiting') ORDER BY id DESC",
            (facts.text(decision),),
        ).fetchone()
        return found

    def _origin_id(self, origin: Origin) -> int:
        if origin not in self._origin_ids:
            same = "session IS ? AND user IS ? AND host IS ? AND root IS ?"
            self._origin_ids[origin] = (
                self.value(f"SELECT id FROM origins WHERE {same}", *origin)
                or self.execute("INSERT INTO origins VALUES (NULL, ?, ?, ?, ?)", origin).lastrowid
                or 0
            )
        return self._origin_ids[origin]

    def _shape_id(self, shape: Shape) -> int:
        if shape not in self._shape_ids:
            key = json.dumps(shape)
            if (id := self.value("SELECT id FROM shapes WHERE json = ?", key)) is None:
                row = key, shape.event, shape.outcome, shape.verdict, shape.tool
                id = self.execute("INSERT INTO shapes VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
                for rule in shape.rules:
                    self.execute("INSERT INTO shape_rules VALUES (?, ?)", (rule, id))
            self._shape_ids[shape] = id
        return self._shape_ids[shape]


def next_id(record: Record, last: int) -> int:
    """A record's id: its number if that is in order, so that a cursor outlasts a rebuild."""
    seq = record.get("seq")
    return seq if type(seq) is int and last < seq < _LARGEST_NUMBER else last + 1


def _duration(record: Record) -> int | None:
    taken = record.get("duration_ms")
    is_usable = isinstance(taken, int | float) and 0 <= taken < _LARGEST_NUMBER / 1000
    return round(record["duration_ms"] * 1000) if is_usable else None


def _compress(line: bytes) -> bytes:
    packer = zlib.compressobj(1, wbits=_WINDOW_BITS, memLevel=4, zdict=_COMMON_TEXT)
    return packer.compress(line) + packer.flush()


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
