"""opencode's sessions: its database, the JSON files of older versions, and `opencode export`."""

import contextlib
import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from toolveto_coding_agents.agent import Json
from toolveto_coding_agents.transcripts import (
    Prompt,
    Reply,
    Request,
    Transcript,
    TranscriptReader,
    said,
)
from toolveto_common.replaying.trace import Step

_NO_SUB_AGENTS = "is an export, which lacks sub-agents' calls. Export theirs too, or use --history."
_SESSIONS = "SELECT id, parent_id, directory FROM session ORDER BY time_created"
_PARTS = """
SELECT part.data, message.data FROM part LEFT JOIN message ON message.id = part.message_id
WHERE part.session_id = ? AND (part.data LIKE '%"tool"%' OR message.data LIKE '%"user"%')
ORDER BY part.id
"""
_NEWER_MESSAGES = """
SELECT DISTINCT session_id FROM session_message WHERE data LIKE '%"tool"%'
AND session_id NOT IN (SELECT session_id FROM part)
"""


class OpencodeReader(TranscriptReader):
    """The reader of sessions in the shape of an export, which storage is turned into."""

    agent = "opencode"

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        #: The parent of each sub-agent's session, for all the files of one command.
        self._parents: dict[str, str] = transcript.cache.setdefault("opencode parents", {})

    @classmethod
    def files(cls) -> Iterable[Path]:
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "opencode")
        named = [data / os.environ["OPENCODE_DB"]] if os.environ.get("OPENCODE_DB") else []
        # Newer ids sort first, and a parent must be read before its sub-agents.
        old = sorted(data.glob("storage/session/*/ses_*.json"), key=lambda path: path.name)
        return [*named, *sorted(data.glob("opencode*.db")), *reversed(old)]

    @classmethod
    def recognises(cls, record: Json) -> bool:
        info = record.get("info")
        return isinstance(info, dict) and "id" in info and isinstance(record.get("messages"), list)

    @classmethod
    def stored_records(cls, transcript: Transcript) -> Iterable[Json] | None:
        path = transcript.path
        if path is None:
            return None
        if path.suffix == ".json":
            return _from_files(path, transcript)
        with contextlib.suppress(sqlite3.Error), _opened(path) as database:
            database.execute(_PARTS, ("",))
            return _from_database(path, transcript)
        return None

    def read(self, record: Json) -> Iterator[Request | Reply | Prompt]:
        info = record["info"]
        session = info["id"]
        if parent := info.get("parentID"):
            self._parents[session] = session = self._parents.get(parent, parent)
        for message in record["messages"]:
            about = message.get("info") or {}
            cwd = (about.get("path") or {}).get("cwd") or info.get("directory")
            agent = (about.get("agent") or about.get("mode")) if parent else None
            time = (about.get("time") or {}).get("created")
            common = Request("", "", None, session, time, cwd, info.get("directory") or cwd, agent)
            for part in message.get("parts") or ():
                is_users = about.get("role") == "user" and not (parent or part.get("synthetic"))
                if is_users and part.get("type") == "text":
                    yield from said(part.get("text"), session, time, common.root)
                # opencode calls `invalid` in place of a malformed call, to tell the model so.
                if part.get("type") == "tool" and part["tool"] != "invalid":
                    yield from self._call(part, common)
                    if part["tool"] == "task" and not record.get("is_stored"):
                        self.transcript.remark(_NO_SUB_AGENTS)

    def _call(self, part: Json, common: Request) -> Iterator[Request | Reply]:
        call_id, state = str(part.get("callID") or part["id"]), part["state"]
        # The hook's plugin keeps the model's own input aside if a rule rewrote it.
        given = (state.get("metadata") or {}).get("toolvetoGivenInput", state.get("input"))
        if state.get("status") == "pending" and not given:
            return  # The model was stopped while it wrote the call.
        yield common._replace(
            id=call_id,
            tool=part["tool"],
            input=given,
            time=(state.get("time") or {}).get("start") or common.time,
            extra={"mcp_servers": self._servers_of(part["tool"], common.root)},
        )
        if state.get("status") in ("completed", "error"):
            yield _reply(call_id, state)

    def _servers_of(self, tool: str, root: str | None) -> list[str]:
        """The MCP servers that a tool may be of. A session has only `server_tool`."""
        possible = [tool[: each.start()] for each in re.finditer("(?<=.)_(?=.)", tool)]
        if len(possible) < 2:
            return possible
        folders = (self.home(), Path(root or "."), Path(root or ".", ".opencode"))
        paths = [path for folder in folders for path in folder.glob("opencode.json*")]
        settings = b"".join(path.read_bytes() for path in paths if path.is_file())
        return [each for each in possible if json.dumps(each).encode() in settings] or possible

    @classmethod
    def result_fields(cls, reply: Reply) -> Json:
        return {"tool_response": reply.response, "exit_status": reply.exit_status}

    @classmethod
    def steps(cls, request: Request, reply: Reply | None, file: str) -> list[Step]:
        steps = super().steps(request, reply, file)
        # A refusal is stored as any other error is, so nothing is learned from either.
        return [step._replace(denied=True) for step in steps] if reply and reply.error else steps


def _reply(call_id: str, state: Json) -> Reply:
    if state["status"] == "error":
        return Reply(call_id, error=str(state.get("error") or "The tool failed."))
    status = (state.get("metadata") or {}).get("exit")
    return Reply(call_id, state.get("output"), exit_status=status)


def _opened(path: Path) -> contextlib.closing[sqlite3.Connection]:
    # Even a reader makes a log beside a database that has none, unless it is told not to.
    is_in_use = path.with_name(f"{path.name}-wal").exists()
    address = f"{path.absolute().as_uri()}?{'mode=ro' if is_in_use else 'immutable=1'}"
    database = sqlite3.connect(address, uri=True)
    database.text_factory = lambda data: data.decode(errors="replace")
    return contextlib.closing(database)


def _from_database(path: Path, transcript: Transcript) -> Iterator[Json]:
    wanted = set()
    try:
        with _opened(path) as database:
            for session, parent, folder in database.execute(_SESSIONS).fetchall():
                if parent not in wanted and not transcript.wants(folder):
                    continue
                wanted.add(session)
                info = {"id": session, "parentID": parent, "directory": folder}
                for part, message in database.execute(_PARTS, (session,)):
                    yield _stored(info, message or "{}", part, transcript)
            with contextlib.suppress(sqlite3.OperationalError):  # Older versions lack the table.
                if wanted & {session for (session,) in database.execute(_NEWER_MESSAGES)}:
                    transcript.skip("has sessions in a newer form. Upgrade toolveto.", 1)
    except sqlite3.Error as error:
        transcript.skip(f"is a damaged database ({error}). The rest of it is skipped.")


def _from_files(path: Path, transcript: Transcript) -> Iterator[Json]:
    storage = path.parents[2]
    try:
        info = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        transcript.skip("is cut off or damaged. It is skipped.", 1)
        return
    for message in sorted((storage / "message" / path.stem).glob("*.json")):
        about = message.read_bytes()
        for part in sorted((storage / "part" / message.stem).glob("*.json")):
            yield _stored(info, about, part.read_bytes(), transcript)


def _stored(info: Json, message: str | bytes, part: str | bytes, transcript: Transcript) -> Json:
    """One stored part, in the shape of an export."""
    try:
        messages = [{"info": json.loads(message), "parts": [json.loads(part)]}]
    except (ValueError, TypeError, RecursionError):
        transcript.skip("has a damaged part. It is skipped.", transcript.line + 1)
        messages = []
    return {"info": info, "messages": messages, "is_stored": True}
