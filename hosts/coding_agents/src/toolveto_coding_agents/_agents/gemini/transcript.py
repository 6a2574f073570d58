"""Gemini CLI's recorded chats: one object in older versions, and a log of messages in newer."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from toolveto_coding_agents._agents.gemini import ATTACHED, typed_in
from toolveto_coding_agents.agent import Json
from toolveto_coding_agents.transcripts import (
    Prompt,
    Reply,
    Request,
    Transcript,
    TranscriptReader,
    said,
    text_in,
)

_MCP_TITLE = re.compile(r"(?P<tool_name>\S+) \((?P<server_name>.+) MCP Server\)")
_REFUSAL = re.compile(
    r"Tool execution (blocked|denied|for .* (denied|requires))"
    r"|\[Operation Cancelled\]|Tool \".*\" not|Path not in workspace"
)


class GeminiReader(TranscriptReader):
    """The reader of a session's chat, or of a sub-agent's."""

    agent = "gemini"
    telltale_tools = re.compile("run_shell_command|read_many_files|google_web_search")

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._session = self._own_id = transcript.name
        self._root: str | None = None
        #: A message is written again whenever it changes. These are its calls so far.
        self._seen: set[tuple[object, str]] = set()
        #: The ids of the user's messages so far, and the entries of the input box.
        self._messages: set[object] = set()
        self._typed: list[str] = []

    @classmethod
    def files(cls) -> Iterable[Path]:
        patterns = ("*/chats/session-*.json", "*/chats/session-*.jsonl", "*/chats/*/*.json*")
        found = (path for each in patterns for path in sorted((cls.home() / "tmp").glob(each)))
        return [path for path in found if path.suffix in (".json", ".jsonl")]

    @classmethod
    def recognises(cls, record: Json) -> bool:
        return ("projectHash" in record and "sessionId" in record) or record.get("type") == "gemini"

    def sub_agent_files(self) -> Iterable[Path]:
        path = self.transcript.path
        if path is None:
            return ()
        chats = path.parent if self._session == self._own_id else path.parent.parent
        return sorted((chats / Path(self._own_id).name).glob("*.jsonl"))

    def read(self, record: Json) -> Iterator[Request | Reply | Prompt]:
        if "projectHash" in record:
            self._start(record)
        # What a rewind or a patch takes out of the chat has run all the same.
        for message in record.get("$set", record).get("messages") or [record]:
            if message.get("type") == "user" and self._session == self._own_id:
                yield from self._prompt(message)
            for number, call in enumerate(message.get("toolCalls") or ()):
                call_id = str(call.get("id") or f"{message.get('id')}/{number}")
                if (message.get("id"), call_id) not in self._seen:
                    self._seen.add((message.get("id"), call_id))
                    yield self._request(call_id, call, message)
                if call.get("status") in ("success", "error", "cancelled") or call.get("result"):
                    yield _reply(call_id, call)

    def _prompt(self, message: Json) -> Iterator[Prompt]:
        """A refused stop is recorded as a typed message is, but never comes first."""
        shown = text_in(message.get("displayContent"))
        typed = shown or text_in(message.get("content")).partition(ATTACHED)[0]
        is_typed = shown or not self._messages or typed.strip() in self._typed
        if is_typed and message.get("id") not in self._messages:
            for prompt in said(typed, self._session, message.get("timestamp"), self._root):
                self._messages.add(message.get("id"))
                yield prompt

    def _start(self, header: Json) -> None:
        path = self.transcript.path
        self._session = self._own_id = str(header["sessionId"])
        if path and header.get("kind") == "subagent" and path.parent.parent.name == "chats":
            self._session = path.parent.name
        self._typed = typed_in(path, self._own_id) if path else []
        # A chat has only a hash of its project's folder.
        here = Path.cwd()
        guesses = [*_marked_root(path), *(header.get("directories") or ()), here, *here.parents]
        hashes = {hashlib.sha256(os.fsencode(each)).hexdigest(): str(each) for each in guesses}
        self._root = hashes.get(header["projectHash"]) or next(_marked_root(path), None)

    def _request(self, call_id: str, call: Json, message: Json) -> Request:
        title = _MCP_TITLE.fullmatch(str(call.get("displayName")))
        path = self.transcript.path
        extra = {"transcript_path": path and str(path), "mcp_context": title and title.groupdict()}
        return Request(
            call_id,
            call["name"],
            call.get("args"),
            self._session,
            message.get("timestamp") or call.get("timestamp"),
            self._root,
            self._root,
            extra=extra,
        )

    @classmethod
    def result_fields(cls, reply: Reply) -> Json:
        return {"tool_response": {"llmContent": reply.response}}


def _marked_root(path: Path | None) -> Iterator[str]:
    """The project's folder, which newer versions write in a file beside `chats`."""
    for folder in path.absolute().parents[:3] if path else ():
        if folder.name == "chats":
            with contextlib.suppress(OSError):
                yield os.fsdecode((folder.parent / ".project_root").read_bytes()).strip()


def _reply(call_id: str, call: Json) -> Reply:
    parts = call.get("result") or []
    parts = parts if isinstance(parts, list) else [parts]
    answers = (each.get("functionResponse") for each in parts if isinstance(each, dict))
    answer: Json = next(filter(None, answers), {})
    response = answer.get("response") or {}
    status = call.get("status")
    if status in ("error", "cancelled") or response.get("error"):
        error = str(response.get("error") or call.get("resultDisplay") or f"It ended in {status}.")
        return Reply(call_id, error, error, is_refusal=bool(_REFUSAL.match(error)))
    return Reply(call_id, response.get("output", response or text_in(parts)))
