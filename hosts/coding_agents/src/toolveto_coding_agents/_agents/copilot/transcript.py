"""Copilot CLI's logs of a session's events, which hold its sub-agents' too."""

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

_OPENINGS = ("session.", "tool.execution_", "assistant.", "user.message")
_REFUSALS = ("denied", "rejected")


class CopilotReader(TranscriptReader):
    """The reader of one session's events."""

    agent = "copilot"

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._session = transcript.name
        self._root: str | None = None
        self._cwd: str | None = None
        #: The calls that the model asked for, and that have not started.
        self._waiting: set[str] = set()
        #: The kind of sub-agent that each call started.
        self._started: dict[str, str | None] = {}
        #: The reasons with which hooks refused a stop. Each comes back as a user's message.
        self._vetoes: set[str] = set()

    @classmethod
    def files(cls) -> Iterable[Path]:
        folder = cls.home() / "session-state"
        paths = [*folder.glob("*.jsonl"), *folder.glob("*/events.jsonl")]
        return sorted(paths, key=lambda path: path.lstat().st_mtime)

    @classmethod
    def recognises(cls, record: Json) -> bool:
        return str(record.get("type")).startswith(_OPENINGS) and "data" in record

    def read(self, record: Json) -> Iterator[Request | Reply | Prompt]:
        kind, data = record.get("type"), record.get("data") or {}
        if kind == "session.start":
            self._session, self._root = str(data.get("sessionId") or self._session), None
        if kind in ("session.start", "session.resume", "session.context_changed"):
            self._cwd = (data.get("context") or data).get("cwd") or self._cwd
            self._root = self._root or self._cwd
        elif kind == "hook.end" and data.get("hookType") == "agentStop":
            self._vetoes.add(str((data.get("output") or {}).get("reason")))
        elif kind == "user.message":
            is_users = data.get("source", "user") == "user" and not record.get("agentId")
            if is_users and (content := data.get("content")) not in self._vetoes:
                yield from said(content, self._session, record.get("timestamp"), self._root)
        elif kind == "subagent.started":
            self._started[data["toolCallId"]] = data.get("agentType") or data.get("agentName")
        elif kind == "assistant.message":
            for call in data.get("toolRequests") or ():
                self._waiting.add(call["toolCallId"])
                yield self._request(call, call["name"], record)
        elif kind == "tool.execution_start":
            if data["toolCallId"] not in self._waiting and not data.get("isUserRequested"):
                yield self._request(data, data["toolName"], record)
            self._waiting.discard(data["toolCallId"])
        elif kind == "tool.execution_complete" and not data.get("isUserRequested"):
            yield _reply(data)

    def _request(self, call: Json, tool: str, record: Json) -> Request:
        agent = self._started.get(record["data"].get("parentToolCallId"))
        given, time = call.get("arguments"), record.get("timestamp")
        call_id = str(call["toolCallId"])
        return Request(call_id, tool, given, self._session, time, self._cwd, self._root, agent)

    @classmethod
    def payload(cls, request: Request) -> Json:
        return {**super().payload(request), "toolName": request.tool}

    @classmethod
    def result_fields(cls, reply: Reply) -> Json:
        if reply.error:
            return {"error": reply.error}
        return {"toolResult": {"resultType": "success", "textResultForLlm": reply.response}}


def _reply(data: Json) -> Reply:
    call_id, result = str(data["toolCallId"]), data.get("result") or {}
    if data.get("success") is False:
        error = data.get("error") or {}
        error = error if isinstance(error, dict) else {"message": error}
        message = str(error.get("message") or "The tool failed.")
        return Reply(call_id, error=message, is_refusal=error.get("code") in _REFUSALS)
    status = (data.get("shellExecution") or {}).get("exitCode")
    content = result.get("content") if isinstance(result, dict) else result
    return Reply(call_id, content, exit_status=status)
