"""Claude Code's transcripts, and the messages that `--output-format stream-json` prints."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from toolveto_coding_agents.agent import Json
from toolveto_coding_agents.transcripts import (
    Prompt,
    Reply,
    Request,
    Transcript,
    TranscriptReader,
    first_record,
    said,
    text_in,
)

_TURNS = ("user", "assistant")
_TELLING_KEYS = frozenset({"sessionId", "leafUuid", "isSnapshotUpdate", "parentUuid", "toolUseID"})
_SHELLS = ("Bash", "PowerShell")
#: The marks of a user's message that Claude Code or a model wrote.
_NOT_TYPED = ("isMeta", "isSidechain", "isCompactSummary", "wakeupSource", "toolUseResult")
_COMMAND = re.compile(r"<command-name>(.*?)</command-name>.*?<command-args>(.*?)</command-", re.S)
_REFUSAL = re.compile(
    r"<tool_use_error>|PreToolUse:|Hook PreToolUse:|The user doesn't want to|Permission to use "
    r"|Permission for this |Claude requested permissions|This command requires approval"
)


class ClaudeCodeReader(TranscriptReader):
    """The reader of a session's file, or of a sub-agent's."""

    agent = "claude-code"
    telltale_tools = re.compile(r"[A-Z][A-Za-z]+|mcp__.+__.+")

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        path = transcript.path
        self._session = path.stem if path else transcript.name
        self._root: str | None = None
        self._cwd: str | None = None
        self._agent_type = path and first_record(path.with_suffix(".meta.json")).get("agentType")
        #: By id, the tool of each call, and the kind of each sub-agent that one started.
        self._tools: dict[str, str] = {}
        self._started: dict[str, str] = {}
        self._unanswered: set[str] = set()

    @classmethod
    def files(cls) -> Iterable[Path]:
        projects = cls.home() / "projects"
        # A resumed session's file opens with a copy of an older one.
        sessions = sorted(projects.glob("*/*.jsonl"), key=lambda path: path.lstat().st_mtime)
        return [*sessions, *sorted(projects.glob("*/*/subagents/**/agent-*.jsonl"))]

    @classmethod
    def recognises(cls, record: Json) -> bool:
        kind = record.get("type")
        if kind in _TURNS and isinstance(record.get("message"), dict):
            return True
        is_stream = kind == "system" and record.get("subtype") == "init"
        return is_stream or (isinstance(kind, str) and not _TELLING_KEYS.isdisjoint(record))

    def sub_agent_files(self) -> Iterable[Path]:
        path = self.transcript.path
        if path is None or path.name.startswith("agent-"):
            return ()
        folders = dict.fromkeys([path.with_suffix(""), path.parent / Path(self._session).name])
        below = [f for each in folders for f in sorted(each.glob("subagents/**/agent-*.jsonl"))]
        # Before version 2.1, they lay beside the sessions' files.
        beside = sorted(path.parent.glob("agent-*.jsonl")) if self._started else []
        return below + [f for f in beside if first_record(f).get("sessionId") == self._session]

    def read(self, record: Json) -> Iterator[Request | Reply | Prompt]:
        self._session = str(record.get("sessionId") or record.get("session_id") or self._session)
        self._cwd = record.get("cwd") or self._cwd
        self._root = self._root or self._cwd
        yield from said(_typed(record), self._session, record.get("timestamp"), self._root)
        if record.get("type") in _TURNS:
            yield from self._turn(record, record, is_copy=False)
        else:
            for turn in _turns_in(record.get("data")):
                yield from self._turn(turn, record, is_copy=True)

    def _turn(self, turn: Json, record: Json, *, is_copy: bool) -> Iterator[Request | Reply]:
        """The calls and results in a message. A sub-agent's may be copied into `record`."""
        content = turn["message"].get("content")
        if isinstance(content, str):
            return
        blocks = [each for each in content if isinstance(each, dict)] if content else []
        for block in blocks:
            if block.get("type") == "tool_use":
                if not (is_copy and block.get("id") in self._tools):
                    yield self._request(block, turn, record)._replace(may_repeat=is_copy)
            elif block.get("type") == "tool_result":
                if is_copy and block.get("tool_use_id") not in self._unanswered:
                    continue
                # The fuller response is beside the message, so it is known only for a lone result.
                whole = turn.get("toolUseResult", turn.get("tool_use_result"))
                is_lone = sum(each.get("type") == "tool_result" for each in blocks) == 1
                yield self._reply(block, turn, whole if is_lone else None)

    def _request(self, block: Json, turn: Json, record: Json) -> Request:
        call_id, tool, given = str(block.get("id")), block["name"], block.get("input")
        self._tools[call_id] = tool
        self._unanswered.add(call_id)
        if tool in ("Agent", "Task") and isinstance(given, dict):
            self._started[call_id] = str(given.get("subagent_type") or "general-purpose")
        parent = record.get("parentToolUseID") or record.get("parent_tool_use_id")
        agent = self._started.get(parent or "") or self._agent_type or record.get("agentId")
        time = turn.get("timestamp") or record.get("timestamp")
        cwd = turn.get("cwd") or self._cwd
        return Request(call_id, tool, given, self._session, time, cwd, self._root, agent)

    def _reply(self, block: Json, turn: Json, whole: Any) -> Reply:
        call_id, content = str(block.get("tool_use_id")), block.get("content")
        self._unanswered.discard(call_id)
        if block.get("is_error"):
            told = text_in(content) or "The tool failed."
            is_refusal = bool(turn.get("toolDenialKind") or _REFUSAL.match(told))
            # The model's text may have advice added to the error that the hook got.
            error = whole.removeprefix("Error: ") if whole and isinstance(whole, str) else told
            return Reply(call_id, error=error, is_refusal=is_refusal)
        if whole is None and self._tools.get(call_id) in _SHELLS:
            whole = {"stdout": text_in(content), "stderr": "", "interrupted": False}
        return Reply(call_id, content if whole is None else whole)


def _typed(record: Json) -> str:
    """The text of a record, if a person sent it. A printed stream has no such records."""
    queued = record.get("attachment") or {}
    if queued.get("type") == "queued_command" and queued.get("commandMode") == "prompt":
        record, content = record | queued, queued.get("prompt")
    elif record.get("type") == "user" and "parentUuid" in record:
        content = record["message"].get("content")
    else:
        return ""
    is_human = (record.get("origin") or {}).get("kind", "human") == "human"
    if not is_human or record.get("promptSource") == "system" or any(map(record.get, _NOT_TYPED)):
        return ""
    typed = text_in(content)
    if typed.startswith("<command-") and (command := _COMMAND.search(typed)):
        return " ".join(command.groups())
    return "" if typed.startswith("[Request interrupted") else typed


def _turns_in(progress: Any) -> Iterator[Json]:
    """The turns that a `progress` record reports, if it is about a sub-agent or a skill."""
    if isinstance(progress, dict):
        # Some versions repeat all the earlier turns in each record.
        for turn in (
            *(progress.get("normalizedMessages") or ()),
            progress.get("message"),
            progress,
        ):
            if isinstance(turn, dict) and isinstance(turn.get("message"), dict):
                yield turn
