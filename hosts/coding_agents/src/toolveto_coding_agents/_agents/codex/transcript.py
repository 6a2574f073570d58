"""Codex's rollouts: the model's own calls, and those that the scripts of its `exec` tool made."""

import contextlib
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import attrs

from toolveto_coding_agents._agents.codex.script import Site, sites_in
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

_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_SHELL_TOOLS = ("exec_command", "shell", "shell_command", "container.exec", "local_shell")
_SHELL = re.compile(r"(?:.*[/\\])?(?:(?:ba|z|da)?sh|pwsh|powershell|cmd)(?:\.exe)?", re.I)
_BARE_SHELL = re.compile(r"\s*(?:\S*/)?(?:ba|z|da)?sh(?:\s+-[-\w]+)*\s*")
_SCRIPT_FLAGS = ("-lc", "-c", "-command", "/c")
_FOLDER = re.compile(r"<cwd>(.+?)</cwd>|Current working directory: (.+)")

_HEADER = re.compile(r"(?:Chunk ID|Exit code|Wall time)[: ].*?^Output:\n?", re.S | re.M)
_EXIT_STATUS = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.M)
_STILL_RUNNING = re.compile(r"^Process running with session ID (\d+)$", re.M)
_BLOCKED = "blocked by PreToolUse hook"
_REFUSAL = re.compile(rf"[\w ]+ (?:{_BLOCKED}|rejected)|exec_command failed|unsupported call")
_FAILURE = re.compile(r"[\w ]*(?:aborted|failed)\b")

_MOST_LATE = 64
_COMPUTED = "has a script that computes a call, and Codex did not record the call. It is skipped."


class _Call(NamedTuple):
    """A call as the hook is told of it."""

    tool: str
    input: Any
    #: Where a command runs, if that is not the turn's folder.
    folder: str | None = None

    def is_like(self, recorded: "_Call") -> bool:
        """Whether Codex's record of a finished call could be this one's."""
        if self.tool != recorded.tool or self.input is None:
            return False
        if self.tool != "apply_patch":
            return bool(self.input == recorded.input)
        paths = re.findall(r"^\*\*\* \w+ File: (.+)", recorded.input["command"], re.M)
        return all(PurePath(path).name in str(self.input["command"]) for path in paths)


@attrs.define(eq=False)
class _Written:
    """A call that is written in a script. Its input is None if that is computed."""

    id: str
    call: _Call
    line: int
    #: Whether Codex has recorded it, and when it was then made.
    is_recorded: bool = False
    time: object = None
    #: Whether its request has gone to the timeline without waiting for that.
    is_given_out: bool = False

    def may_be(self, tool: str) -> bool:
        return self.call.input is None and self.call.tool in (tool, "")


class _Script(NamedTuple):
    """A script that has not ended."""

    calls: list[_Written]
    time: object


class CodexReader(TranscriptReader):
    """The reader of one thread's rollout."""

    agent = "codex"
    telltale_tools = re.compile("exec_command|shell_command|apply_patch")

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._meta: Json = {}
        #: This thread and those that it came from, whose headers a fork has copies of.
        self._lineage: set[str | None] = set()
        self._session = transcript.name
        self._root: str | None = None
        self._cwd: str | None = None
        self._time: object = None
        #: The model's own calls, by id. None for one that is not judged.
        self._direct: dict[str, _Call | None] = {}
        #: The call that started each running process, and the process that a poll is about.
        self._processes: dict[str, str] = {}
        self._polls: dict[str, str] = {}
        #: The calls that started shells which read what is typed, by process.
        self._shells: dict[str, _Call] = {}
        self._scripts: dict[str, _Script] = {}
        #: The calls of ended scripts that Codex may yet record, as it does a slow command.
        self._late: list[_Written] = []

    @classmethod
    def files(cls) -> Iterable[Path]:
        folders = (cls.home() / each for each in ("sessions", "archived_sessions"))
        paths = (path for each in folders for path in each.rglob("rollout-*.json*"))
        return sorted(paths, key=lambda path: path.name)

    @classmethod
    def recognises(cls, record: Json) -> bool:
        if record.get("type") in _ENVELOPES:
            return "payload" in record
        # Until version 0.32, records had no envelope. Before that, a rollout was one object.
        header = record["session"] if "items" in record and "session" in record else record
        is_header = isinstance(header, dict) and {"id", "timestamp", "instructions"} <= set(header)
        return is_header or record.get("record_type") == "state"

    @classmethod
    def stored_records(cls, transcript: Transcript) -> Iterable[Json] | None:
        if not transcript.name.endswith(".zst"):
            return None
        transcript.skip("is compressed. Pipe it through `zstd -dc` into `toolveto replay -`.", 1)
        return ()

    def sub_agent_files(self) -> Iterable[Path]:
        own = self._meta.get("id")
        return [path for path, parent in self._threads().values() if own and parent == own]

    def read(self, record: Json) -> Iterator[Request | Reply | Prompt]:
        kind, payload = record.get("type"), record.get("payload", record)
        self._time = record.get("timestamp") or self._time
        if kind == "session_meta" or (kind is None and "id" in record):
            yield from self._start(payload)
        elif record.get("ordinal", 0) < self._meta.get("subagent_history_start_ordinal", 0):
            return  # It is a copy of the parent's.
        elif kind == "turn_context":
            self._cwd = payload.get("cwd") or self._cwd
        elif kind == "event_msg":
            yield from self._event_record(payload)
        elif "items" in record:
            yield from self._start(record["session"])
            for item in record["items"]:
                yield from self._item(item)
        elif kind == "response_item" or payload is record:
            yield from self._item(payload)

    def finish(self) -> Iterator[Request | Reply]:
        for script_id in list(self._scripts):
            yield from self._end_script(script_id, [])
        self._give_up_on(len(self._late))

    def _start(self, meta: Json) -> Iterator[Request | Reply]:
        is_copy = bool(self._meta) and meta.get("id") in self._lineage
        self._lineage |= {meta.get("id"), meta.get("forked_from_id"), _parent_of(meta)}
        if is_copy:
            return
        yield from self.finish()
        self._meta = {key: value for key, value in meta.items() if value is not None}
        self._root = self._cwd = meta.get("cwd")
        self._time = self._time or meta.get("timestamp")
        session, parent = meta.get("id"), _parent_of(meta)
        ancestors = set()
        while parent and parent not in ancestors and not meta.get("session_id"):
            ancestors.add(session := parent)
            parent = self._threads().get(parent, (None, None))[1]
        self._session = str(meta.get("session_id") or session or self._session)

    def _threads(self) -> dict[str, tuple[Path, str | None]]:
        """The file and the parent of each thread whose rollout is kept with this one."""
        if self.transcript.path is None:
            return {}
        folder = self.transcript.path.absolute().parent
        is_dated = re.search(r"/\d{4}/\d\d/\d\d$", folder.as_posix())
        top, pattern = (folder.parents[2], "*/*/*/") if is_dated else (folder, "")
        if top not in self.transcript.cache:
            paths = sorted(top.glob(f"{pattern}rollout-*.jsonl"))
            metas = ((path, first_record(path).get("payload")) for path in paths)
            self.transcript.cache[top] = {
                str(meta.get("id")): (path, _parent_of(meta))
                for path, meta in metas
                if isinstance(meta, dict)
            }
        threads: dict[str, tuple[Path, str | None]] = self.transcript.cache[top]
        return threads

    def _request(self, call_id: str, call: _Call, time: object, line: int | None = None) -> Request:
        cwd = str(PurePath(self._cwd or "", call.folder)) if call.folder else self._cwd
        role = (self._meta.get("agent_role") or "default") if _parent_of(self._meta) else None
        tool, given = call.tool, call.input
        return Request(call_id, tool, given, self._session, time, cwd, self._root, role, line=line)

    # What the model sent and got

    def _item(self, item: Json) -> Iterator[Request | Reply]:
        kind, call_id = str(item.get("type")), str(item.get("call_id") or item.get("id"))
        if kind == "message" and self._root is None:
            if found := _FOLDER.search(text_in(item.get("content"))):
                self._root = self._cwd = found[1] or found[2]
        elif kind == "custom_tool_call" and item["name"] == "exec":
            yield from self._end_script(call_id, [])
            calls = [
                self._written(f"{call_id}/{n}", s) for n, s in enumerate(sites_in(item["input"]))
            ]
            self._scripts[call_id] = _Script(list(filter(None, calls)), self._time)
        elif kind in ("function_call", "custom_tool_call", "local_shell_call"):
            yield from self._direct_call(call_id, item)
        elif kind.endswith("_call_output") and call_id in self._scripts:
            output = item.get("output")
            texts = [text_in([each]) for each in output] if isinstance(output, list) else [output]
            if not str(texts[0]).startswith("Script running"):
                yield from self._end_script(call_id, list(map(str, texts)))
        elif kind.endswith("_call_output"):
            yield from self._direct_output(call_id, item.get("output"))
        elif kind == "web_search_call":
            self.transcript.remark("has web searches, which no hook sees. They are left out.")
        elif kind.endswith("_call") and kind not in ("tool_search_call", "image_generation_call"):
            self.transcript.skip(f'has the unknown type "{kind[:40]}". It is skipped.')

    def _direct_call(self, call_id: str, item: Json) -> Iterator[Request]:
        given: Any = item.get("arguments", item.get("input", item.get("action")))
        if "arguments" in item and isinstance(given, str):
            with contextlib.suppress(ValueError):  # The hook's own code says what is wrong.
                given = json.loads(given or "{}")
        name, namespace = item.get("name", "local_shell"), item.get("namespace") or ""
        if namespace.startswith("mcp__"):
            name = f"{namespace.removesuffix('__')}__{name.removeprefix('__')}"
        elif namespace != "functions":
            name = namespace + name
        self._direct[call_id] = call = self._as_judged(name, given)
        if call:
            yield self._request(call_id, call, self._time)
        else:
            self._polls[call_id] = str(given.get("session_id"))

    def _as_judged(self, name: str, given: Any) -> _Call | None:
        """A call as it is judged. None if it is not, since it only carries on an earlier one."""
        if not isinstance(given, dict):
            return _as_the_hook_sees(name, given)
        if name != "write_stdin":
            return None if name == "wait" and "cell_id" in given else _as_the_hook_sees(name, given)
        if typed := str(given.get("chars") or "").strip():
            if shell := self._shells.get(str(given.get("session_id"))):
                return shell._replace(input={"command": typed})
            self.transcript.remark(
                "types into a running program other than a shell. It is left out."
            )
        return None

    def _note_running(self, process: str, call: _Call | None) -> None:
        if call and call.tool == "Bash" and _BARE_SHELL.fullmatch(str(call.input["command"])):
            self._shells.setdefault(process, call)

    def _direct_output(self, call_id: str, output: Any) -> Iterator[Reply]:
        if isinstance(output, dict):
            output = output.get("content")
        text = text_in(output)
        if (process := self._polls.pop(call_id, None)) is not None:
            if process not in self._processes:
                return
            call_id = self._processes[process]
        call, header = self._direct.get(call_id), _HEADER.match(text)
        is_patch = call is not None and call.tool == "apply_patch"
        if running := header and _STILL_RUNNING.search(header[0]):
            self._processes.setdefault(running[1], call_id)
            self._note_running(running[1], call)
        elif header:
            status = _EXIT_STATUS.search(header[0])
            reply = Reply(call_id, text if is_patch else text[header.end() :])
            yield _with_status(reply, int(status[1]), is_patch) if status else reply
        elif _REFUSAL.match(text):
            yield Reply(call_id, error=text, is_refusal=True)
        elif (fields := _object_in(text)) and isinstance(fields.get("metadata"), dict):
            reply = Reply(call_id, fields.get("output"))
            yield _with_status(reply, fields["metadata"].get("exit_code"), is_patch)
        else:
            yield Reply(call_id, text, text if _FAILURE.match(text) else None)

    # Scripts, and Codex's own records of what ran

    def _written(self, call_id: str, site: Site) -> _Written | None:
        name = site.tool or ""
        # A script writes `clock__curr_time` where the hook gets `clockcurr_time`.
        name = name if name.startswith("mcp__") else name.replace("__", "", 1)
        # A poll's process is usually computed. That matters only if it may be a shell.
        is_poll = name == "write_stdin" and site.input is None and not self._shells
        if is_poll or not (call := self._as_judged(name, site.input)):
            return None
        call = call._replace(input=None) if site.input is None else call
        return _Written(call_id, call, self.transcript.line)

    def _event_record(self, event: Json) -> Iterator[Request | Reply | Prompt]:
        item = event["item"] if event.get("type") == "item_completed" else event
        call_id = str(item.get("call_id") or item.get("id"))
        if item.get("type") in ("UserMessage", "user_message") and not _parent_of(self._meta):
            content = item.get("content", item.get("message"))
            yield from said(content, self._session, self._time, self._root)
        if not (recorded := _recorded(item, call_id)):
            return
        call, reply = recorded
        if call_id in self._direct:
            if self._direct[call_id]:
                yield reply
            return
        time = event.get("started_at_ms") or self._time
        written = self._place_of(call)
        if written is None or written.call.input is None:
            yield self._request(call_id, call, time)
            yield reply
        elif not written.is_recorded:
            if not written.is_given_out:
                yield self._request(written.id, written.call, time, written.line)
            yield reply._replace(id=written.id)
        if written:
            written.is_recorded, written.time = True, time

    def _place_of(self, call: _Call) -> _Written | None:
        """The place in a script that made a recorded call. None for a later round of a loop."""
        running = [each for script in self._scripts.values() for each in script.calls]
        unrecorded = [each for each in (*running, *self._late) if not each.is_recorded]
        if alike := next((each for each in unrecorded if each.call.is_like(call)), None):
            return alike
        if computing := next((each for each in unrecorded if each.may_be(call.tool)), None):
            return computing
        if any(each.call.is_like(call) or each.may_be(call.tool) for each in running):
            return None
        # A hook rewrote it.
        return next((e for e in running if not e.is_recorded and e.call.tool == call.tool), None)

    def _end_script(self, script_id: str, texts: list[str]) -> Iterator[Request | Reply]:
        """The calls of a script that Codex has no record of, given the texts of its output."""
        calls, time = self._scripts.pop(script_id, ([], None))
        output = "\n".join(texts)
        error = output.rpartition("Script error:")[2] if output.startswith("Script failed") else ""
        for each in calls:
            time = each.time or time
            if each.call.input is None:
                if _BLOCKED in output or (not each.is_recorded and '"session_id":' not in output):
                    self.transcript.skip(_COMPUTED, each.line)
                elif not each.is_recorded:
                    self._late.append(each)
            elif not each.is_recorded:
                each.is_given_out = True
                for process in re.findall(r'"session_id": ?(\d+)', output):
                    self._note_running(process, each.call)
                yield self._request(each.id, each.call, time, each.line)
                if error:
                    yield Reply(each.id, error=error.strip(), is_refusal=_BLOCKED in error)
                elif len(calls) == 1 and (reply := _reply_in(each, texts)):
                    yield reply
                else:
                    self._late.append(each)
        self._give_up_on(len(self._late) - _MOST_LATE)

    def _give_up_on(self, count: int) -> None:
        """Stop waiting for Codex to record the oldest calls of scripts that have ended."""
        for _ in range(count):
            oldest = self._late.pop(0)
            if oldest.call.input is None and not oldest.is_recorded:
                self.transcript.skip(_COMPUTED, oldest.line)


def _parent_of(meta: Json) -> str | None:
    """The thread that started a sub-agent's."""
    found: Any = meta
    for key in ("source", "subagent", "thread_spawn", "parent_thread_id"):
        found = found.get(key) if isinstance(found, dict) else None
    parent = meta.get("parent_thread_id") or found
    return str(parent) if parent else None


def _as_the_hook_sees(name: str, given: Any) -> _Call:
    if name == "apply_patch":
        patch = given.get("input", given.get("patch")) if isinstance(given, dict) else given
        return _Call(name, {"command": patch})
    if name not in _SHELL_TOOLS:
        return _Call(name, given if given is None or isinstance(given, dict) else {"input": given})
    if not isinstance(given, dict):
        return _Call("Bash", given)
    command = given.get("cmd", given.get("command"))
    folder = given.get("workdir") or given.get("working_directory") or None
    if isinstance(command, list):
        words = list(map(str, command))
        if len(words) == 2 and words[0] in ("apply_patch", "applypatch"):
            return _Call("apply_patch", {"command": words[1]}, folder)
        is_script = len(words) > 2 and words[-2].lower() in _SCRIPT_FLAGS
        is_script = is_script and all(word[:1] in "-/" for word in words[1:-1])
        command = words[-1] if is_script and _SHELL.fullmatch(words[0]) else shlex.join(words)
    return _Call("Bash", {"command": command}, folder and str(folder))


def _recorded(item: Json, call_id: str) -> tuple[_Call, Reply] | None:
    """The call and its result, in a record that Codex wrote when a tool ended."""
    kind, status = item.get("type"), item.get("status")
    if kind in ("CommandExecution", "exec_command_end"):
        if item.get("source") in ("user_shell", "unified_exec_interaction"):
            return None
        call = _as_the_hook_sees("shell", {**item, "workdir": _path_of(item.get("cwd"))})
        output = item.get("aggregated_output") or item.get("stdout") or ""
        reply = Reply(call_id, output, exit_status=item.get("exit_code"))
    elif kind in ("FileChange", "patch_apply_end"):
        call = _Call("apply_patch", {"command": _patch_of(item.get("changes") or {})})
        has_failed = status == "failed" or item.get("success") is False
        error = item.get("stderr") or "The patch failed."
        reply = Reply(call_id, item.get("stdout"), error if has_failed else None)
    elif kind in ("McpToolCall", "mcp_tool_call_end"):
        asked, result = item.get("invocation", item), item.get("result") or {}
        name = re.sub(r"\W", "_", f"mcp__{asked['server']}__{asked['tool']}", flags=re.ASCII)
        call = _Call(name, asked.get("arguments") or {})
        error = result.get("Err") or (item.get("error") or {}).get("message")
        reply = Reply(call_id, None if error else result.get("Ok", result), error)
    elif kind == "ImageView":
        call, reply = _Call("view_image", {"path": _path_of(item["path"])}), Reply(call_id)
    else:
        return None
    return call, reply._replace(is_refusal=status == "declined")


def _path_of(place: str | None) -> str | None:
    if not (place and place.startswith("file:")):
        return place
    return re.sub("^/(?=[A-Za-z]:)", "", unquote(urlsplit(place).path))


def _patch_of(changes: Json) -> str:
    """A patch that makes the changes of which Codex kept only an account."""
    lines = ["*** Begin Patch"]
    for path, change in changes.items():
        lines.append(f"*** {change['type'].title()} File: {_path_of(path)}")
        if change.get("move_path"):
            lines.append(f"*** Move to: {_path_of(change['move_path'])}")
        if change["type"] == "add":
            lines += [f"+{line}" for line in change.get("content", "").splitlines()]
        lines += change.get("unified_diff", "").splitlines()
    return "\n".join([*lines, "*** End Patch"])


def _reply_in(written: _Written, texts: list[str]) -> Reply | None:
    """The result of a script's only call, if the script's output shows it."""
    if not (texts and texts[0].startswith("Script completed")):
        return None
    if written.call.tool != "Bash":
        return Reply(written.id, "\n".join(texts[1:]))
    fields = _object_in(texts[-1])
    if "exit_code" not in fields:
        return None
    return Reply(written.id, fields.get("output"), exit_status=fields["exit_code"])


def _with_status(reply: Reply, status: int | None, is_patch: bool) -> Reply:
    if is_patch:
        return reply._replace(error="The patch failed." if status else None)
    return reply._replace(exit_status=status)


def _object_in(text: str) -> Json:
    with contextlib.suppress(ValueError):
        if text.startswith("{"):
            return dict(json.loads(text))
    return {}
