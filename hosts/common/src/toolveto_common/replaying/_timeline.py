"""The calls of many transcripts: each once, with its result, in order of time."""

import hashlib
import marshal
import re
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolveto_common import json_text

# Some models number their calls from 1 in every session or turn, so a short id proves little.
_UNIQUE_ID = re.compile(r"[A-Za-z0-9]{16}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE calls (content BLOB, time REAL, session TEXT, file INTEGER, may_repeat INTEGER);
CREATE INDEX by_content ON calls (content);
CREATE TABLE requests (call INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE replies (call INTEGER PRIMARY KEY, data BLOB);
"""
_TWIN = """
SELECT rowid FROM calls WHERE content = :content AND (
    :is_unique
    OR (file != :file AND time = :time)
    OR (session = :session AND (file != :file OR time = :time OR may_repeat OR :may_repeat))
)
"""


class Request(NamedTuple):
    """A call that a transcript shows, in the terms of the agent's own hook."""

    #: What its reply names it by.
    id: str
    #: The tool's name and input, as the hook gets them.
    tool: str
    input: Any
    #: For a sub-agent's call, the parent's session.
    session: str
    #: ISO 8601, or seconds or milliseconds since 1970.
    time: object = None
    cwd: str | None = None
    #: The folder in which the agent was started.
    root: str | None = None
    #: The kind of sub-agent that made it, if any.
    agent: str | None = None
    #: Any other fields of the hook's payload.
    extra: dict[str, Any] | None = None
    #: Whether the record may be a copy, at another time, of one in the same file.
    may_repeat: bool = False
    #: Its line, if that is not the line being read.
    line: int | None = None


class Reply(NamedTuple):
    """What came of the latest request with this id."""

    id: str
    #: The tool's response, in the shape that the hook gets.
    response: Any = None
    #: How it failed, if it did.
    error: str | None = None
    #: Whether a hook, the user or the agent itself kept the tool from running.
    is_refusal: bool = False
    #: A command's, if the transcript has it outside the response.
    exit_status: int | None = None


class Prompt(NamedTuple):
    """What a person typed: no attachment, tool's result, stop veto or parent's instructions."""

    text: str
    #: These are as in a Request.
    session: str
    time: object = None
    root: str | None = None

    def as_request(self) -> Request:
        """Its place in a timeline, as a request for no tool. A forked session keeps its copy."""
        return Request("", "", [self.session, self.text], self.session, self.time)


class Timeline:
    """A private database of calls.

    SQLite keeps it in memory, and what outgrows that in a temporary file that has no name.
    """

    def __init__(self) -> None:
        self.calls = 0
        self._rows = 0
        self._database = sqlite3.connect("")
        self._database.executescript(_SCHEMA)

    def add(self, request: Request, file: int, seconds: float) -> int:
        """Keep a request, unless it repeats another. Returns the number of its call."""
        content = json_text.dump([request.id, request.tool, request.input]).encode()
        row = {
            "content": hashlib.sha256(content).digest()[:16],
            "time": seconds,
            "session": ascii(request.session),
            "file": file,
            "may_repeat": request.may_repeat,
            "is_unique": bool(_UNIQUE_ID.search(request.id)),
        }
        if twin := self._database.execute(_TWIN, row).fetchone():
            return int(twin[0])
        self._rows += 1
        self.calls += bool(request.tool)
        insert = "INSERT INTO calls VALUES (:content, :time, :session, :file, :may_repeat)"
        self._database.execute(insert, row)
        fields: Any = tuple(request)
        data = marshal.dumps(fields)
        self._database.execute("INSERT INTO requests VALUES (?, ?)", (self._rows, data))
        return self._rows

    def answer(self, call: int, reply: Reply) -> None:
        data = marshal.dumps(tuple(reply))
        self._database.execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", (call, data))

    def __iter__(self) -> Iterator[tuple[int, Request, Reply | None]]:
        """Each call with the number of its file."""
        read = self._database.execute
        for call, file in read("SELECT rowid, file FROM calls ORDER BY time, rowid"):
            [request] = read("SELECT data FROM requests WHERE call = ?", (call,)).fetchone()
            reply = read("SELECT data FROM replies WHERE call = ?", (call,)).fetchone()
            yield file, Request(*marshal.loads(request)), reply and Reply(*marshal.loads(reply[0]))

    def close(self) -> None:
        self._database.close()
