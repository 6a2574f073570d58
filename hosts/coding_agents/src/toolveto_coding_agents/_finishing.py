"""After a tool has run: what the model may see of its response, and of any output in a file."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple, Self

import attrs

from toolveto import (
    ENVELOPE,
    MAX_RESULT_BYTES,
    Allow,
    Call,
    Decision,
    Denied,
    Guard,
    Result,
    ToolError,
    thaw,
)
from toolveto_coding_agents._admitting import OpenCalls
from toolveto_coding_agents._calls import CallBuilder
from toolveto_coding_agents._events import Event, Replacement
from toolveto_coding_agents._named_files import open_named
from toolveto_coding_agents._shapes import fitted, is_from_mcp, texts_in, withheld
from toolveto_coding_agents._uses import ToolUse
from toolveto_common import json_text
from toolveto_common.pending import BoundedTable, PendingCall
from toolveto_common.results import Blocks, Parts, Place, filled, text_for_model, text_of

_MOST_REMEMBERED = 256
_MOST_REMEMBERED_BYTES = 16 << 20

_STRUCTURED = "structuredContent"


class _Finished(NamedTuple):
    """A call whose result has been recorded."""

    #: The digest of the event, or of the result as the filter sent it on to the agent.
    digest: bytes
    #: None if the filter had it first.
    outcome: asyncio.Future[Replacement | None] | None


@attrs.frozen
class Finisher:
    """The judge of the events that come after a tool has run."""

    builder: CallBuilder
    open_calls: OpenCalls
    _finished: BoundedTable[_Finished] = attrs.field(
        init=False, factory=lambda: BoundedTable(_MOST_REMEMBERED, _MOST_REMEMBERED_BYTES)
    )

    async def finish(self, event: Event) -> Replacement | None:
        """The response's replacement, if any. A second delivery of it records nothing."""
        if event.is_hearsay:
            return await self._finish(event, is_recorded=True)
        earlier = self._finished.get((event.session, event.call_id))
        if earlier and earlier.outcome is None:
            is_same = earlier.digest == _digest_of_result(event)
            return None if is_same else await self._finish(event, is_recorded=True)
        digest = _digest(content := repr(event))
        outcome = earlier.outcome if earlier and earlier.digest == digest else None
        if outcome is None:
            outcome = asyncio.ensure_future(self._finish(event))
            self._remember(event, _Finished(digest, outcome), len(content))
        # The tool has run, so this is recorded even if the hook goes away.
        return await asyncio.shield(outcome)

    async def finish_early(self, event: Event) -> Replacement | None:
        """As `finish`, for a result on its way to the agent, whose hook is not to record it."""
        replacement = await self.finish(event)
        sent = event._replace(response=replacement.response) if replacement else event
        self._remember(event, _Finished(_digest_of_result(sent), None), 0)
        return replacement

    def redacts(self, event: Event) -> bool:
        """Whether a redacting rule may apply to a call's output."""
        calls = self._calls(event)
        return any(
            rule.traits.stage == "redact"
            and "post_tool" in rule.hooks
            and not rule.shadow
            and any(map(rule.selector.scope.includes, calls))
            for policy in self.builder.guard.policies
            for rule in policy.rules
        )

    async def redact(self, event: Event, value: Any) -> Any:
        """A part of a call's output, after the redacting rules. Raises Denied."""
        for call in self._calls(event):
            value = await self.builder.guard.aredact(call, copy.deepcopy(value))
        return value

    async def redact_text(self, event: Event, text: str) -> str:
        return text_of(await self.redact(event, text))

    def expect(self, event: Event) -> None:
        """Forget any earlier result with the id of a call that is starting."""
        self._finished.pop((event.session, event.call_id))

    async def drop(self, call_id: str, reason: str) -> None:
        """Log a call that will not run as denied, and refund it."""
        known, guard = self.open_calls.take_by_id(call_id), self.builder.guard
        for decision in known.decisions if known else ():
            why = reason or "The host's prompt refused it."
            await PendingCall.of(guard, decision).withdraw(why, by=self.builder.agent.name)

    def _remember(self, event: Event, finished: _Finished, size: int) -> None:
        if event.call_id:
            self._finished.put((event.session, event.call_id), finished, size)
            self._finished.drop_stale()

    async def _finish(self, event: Event, *, is_recorded: bool = False) -> Replacement | None:
        uses, output = self.builder.agent.uses(event), Output(event)
        error = _error_of(event, uses[0])
        # Rules that remember, and the log, must see what the command printed.
        result = Result(event.streamed.printed, error) if event.streamed else output.result(error)
        facts: dict[str, Any] = {
            "shown_as_text": result.shown_as_text,
            "unconfirmed": _is_unconfirmed(event),
        }
        call = self.builder.call(event, uses[-1])
        for pending in [] if is_recorded else await self._pending_calls(event, uses):
            result, call = await pending.finish(attrs.evolve(result, **facts)), pending.call
        await _redact_saved_outputs(self.builder.guard, call, event)
        if is_recorded or (event.streamed and result.data == event.streamed.shown):
            result = await self._redacted_again(event, output.result(error))
        if _content_of(result) == _content_of(output.result(error)):
            return None
        if result.error and result.data is None:
            return withheld(event, result.error.message)
        replacement = output.replaced(result)
        if result.error and event.error:
            text = "\n".join(dict.fromkeys([result.error.message, replacement.text]))
            return replacement._replace(text=text)
        return replacement

    async def _redacted_again(self, event: Event, result: Result) -> Result:
        """A response that the filter has redacted, to which the agent may have added."""
        try:
            return attrs.evolve(result, data=await self.redact(event, result.data))
        except Denied as denied:
            return Result(error=denied.error)

    def _calls(self, event: Event) -> list[Call]:
        return [self.builder.call(event, use) for use in self.builder.agent.uses(event)]

    async def _pending_calls(self, event: Event, uses: list[ToolUse]) -> list[PendingCall]:
        """The calls that a result ends. One that was paused was approved, since the tool ran."""
        guard = self.builder.guard
        calls = [self.builder.call(event, use) for use in uses]
        known = self.open_calls.take(event, uses)
        if known is None:
            requests = self.open_calls.stored_requests(event, uses)
            earlier = [await self._resume(each) for each in requests]
        else:
            earlier = [
                await self._resume(each.request_id) if each.request_id else each
                for each in known.decisions
            ]
        if len(earlier) != len(calls) or any(each.verdict != "allow" for each in earlier):
            return [PendingCall(guard, call) for call in calls]
        if not (known and known.is_about(event, uses)):
            # Another hook may have changed the input, and it is what ran that counts.
            earlier = [attrs.evolve(d, call=call) for d, call in zip(earlier, calls, strict=True)]
        return [PendingCall.of(guard, each) for each in earlier]

    async def _resume(self, request_id: str) -> Decision:
        return await self.builder.guard.aresume(request_id, Allow(by=self.builder.agent.name))


def result_of(event: Event, uses: list[ToolUse]) -> Result:
    """What rules see of the tool's response in an event."""
    result = Output(event).result(_error_of(event, uses[0]))
    return attrs.evolve(result, unconfirmed=True) if _is_unconfirmed(event) else result


def _digest_of_result(event: Event) -> bytes:
    """What is equal for one MCP result, in whichever shape an agent reports it."""
    return _digest(repr(Output(event).result().data))


def _digest(content: str) -> bytes:
    return hashlib.sha256(content.encode(errors="surrogatepass")).digest()


def _is_unconfirmed(event: Event) -> bool:
    return event.is_unconfirmed and event.exit_status is None


def _error_of(event: Event, use: ToolUse) -> ToolError | None:
    if event.error:
        return ToolError(message=event.error)
    if use.tool == "bash" and event.exit_status:
        return ToolError(message=f"The command exited with status {event.exit_status}.")
    if isinstance(event.response, dict) and event.response.get("interrupted") is True:
        return ToolError("cancelled", "The tool was interrupted.")
    if isinstance(event.response, dict) and event.response.get("isError") is True:
        return ToolError(message="The tool reported an error.")
    return None


def _content_of(result: Result) -> tuple[object, ...]:
    """The parts of a result that go back to the host, which leaves out rules' own notes."""
    return result.data, result.error, result.metadata.get(ENVELOPE)


async def _redact_saved_outputs(guard: Guard, call: Call, event: Event) -> None:
    """Redact the files in which the host saved a call's output before any hook saw it."""
    for path in _saved_by(event):
        await asyncio.to_thread(_redact, guard, call, path)


def _saved_by(event: Event) -> list[Path]:
    """The files in the session's own folder that a response names. A server could name any."""
    if event.saved_output:
        return [Path(event.saved_output)]
    folder, response = event.output_folder, event.response
    if folder is None:
        return []
    if event.mcp_names:
        blocks = response if isinstance(response, list) else [{"text": response}]
        texts = [block.get("text") for block in blocks if isinstance(block, dict)]
    else:
        texts = [response.get("persistedOutputPath")] if isinstance(response, dict) else []
    pattern = re.escape(folder + os.sep) + r"[\w.-]*\w"
    named = (name for text in texts if isinstance(text, str) for name in re.findall(pattern, text))
    return [path for path in map(Path, set(named)) if path.is_file() and not path.is_symlink()]


def _redact(guard: Guard, call: Call, path: Path) -> None:
    with open_named(path) as file:
        value = _value_in(file.read(MAX_RESULT_BYTES + 1).decode(errors="replace"))
    try:
        kept = guard.redact(call, copy.deepcopy(value))  # A rule may change it in place.
    except Denied as denied:
        kept = denied.error.message
    if kept != value:
        text = kept if isinstance(kept, str) else json.dumps(kept, indent=2)
        with open_named(path, "r+b") as file:
            file.truncate()
            file.write(text.encode(errors="replace"))


def _value_in(text: str) -> Any:
    """The value in a saved output. JSON is parsed, since its escapes could hide a secret."""
    if text.startswith(("{", "[")):
        with contextlib.suppress(json_text.JsonError):
            return json_text.parse(text)
    return text


class Output:
    """A tool's response. If it has no text in a known place, the whole of it is the data."""

    def __init__(self, event: Event) -> None:
        self._response = response = event.response
        self._is_mcp = is_from_mcp(event)
        self._structured = None
        self._parts = None
        if self._is_mcp and isinstance(response, (dict, list)):
            layout = Blocks("content" if isinstance(response, dict) else None)
            if isinstance(response, dict):
                response = dict(response)
                self._structured = response.pop(_STRUCTURED, None)
            if self._structured is not None or layout.places(response) or layout.blobs(response):
                self._parts = Parts(response, layout, structured=self._structured)
        elif (fields := _Fields.of(response)).found:
            self._parts = Parts(response, fields)

    def result(self, error: ToolError | None = None) -> Result:
        return self._parts.result(error) if self._parts else Result(thaw(self._response), error)

    def replaced(self, final: Result) -> Replacement:
        data, text = final.data, text_for_model(final.data, final.metadata)
        if self._parts is None:
            return Replacement(data if self._is_mcp else fitted(data, self._response), text)
        response = self._parts.rebuilt(attrs.evolve(final, error=None))
        if self._structured is not None:
            response[_STRUCTURED] = data
        return Replacement(response, text)


class _Fields(NamedTuple):
    """The layout of one response of a built-in tool, whose shape may not change."""

    #: The response's texts, by place.
    found: dict[Place, str]

    @classmethod
    def of(cls, response: Any) -> Self:
        texts = list(texts_in(response).items())
        return cls(dict([(place, text) for place, text in texts if text] or texts[:1]))

    def places(self, response: Any) -> list[Place]:
        return list(self.found)

    def blobs(self, response: Any) -> dict[Place, Any]:
        return {}

    def with_texts(self, response: Any, texts: list[str], *, in_place: bool) -> Any:
        """The response with these texts. If they have changed, all go in the first place."""
        if texts != list(self.found.values()):
            texts = ["\n".join(texts), *[""] * len(self.found)][: len(self.found)]
        return filled(response, list(self.found), texts)

    def mended(self, rest: Any, original: Any) -> Any:
        return fitted(rest, original)
