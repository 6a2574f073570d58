"""The base for reading a coding agent's transcripts, for `toolveto replay`, `diff` and `learn`.

A reader only says what the agent's hook would have been sent. The agent's class and the hook's own
code make the calls and results, so that a replay cannot differ from the hook.
"""

import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import attrs

from toolveto import Call, Guard, Result, ToolError, thaw
from toolveto_coding_agents._calls import CallBuilder, login_name
from toolveto_coding_agents._events import BadEvent, Event, HookProcess, Json
from toolveto_coding_agents._finishing import result_of
from toolveto_coding_agents._hearing import own_words
from toolveto_coding_agents._uses import ToolUse
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common import portable
from toolveto_common.replaying.trace import PERMISSION_DENIED, ResultKnown, Step
from toolveto_common.replaying.transcripts import Prompt, Reader, Reply, Request, Transcript

__all__ = [
    "Prompt",
    "Reply",
    "Request",
    "Transcript",
    "TranscriptReader",
    "first_record",
    "said",
    "text_in",
]

# As an error, it satisfies no rule that waits for a call to succeed.
_NO_RESULT = Result(error=ToolError("cancelled", "The transcript has no result for this call."))
_LONGEST_FIRST_RECORD = 16 * 1024 * 1024


class TranscriptReader(Reader):
    """The reader of one transcript. A subclass gives `agent`, `files`, `recognises` and `read`."""

    #: Matches the names of the agent's tools that no other program would give a tool.
    telltale_tools: ClassVar[re.Pattern[str] | None] = None

    @classmethod
    def home(cls) -> Path:
        """The folder of the user's settings for the agent."""
        return cls._coding_agent().settings.user_folder()

    @classmethod
    def payload(cls, request: Request) -> Json:
        """What the hook gets before a call, under Claude Code's names, which most agents use."""
        return {
            "session_id": request.session,
            "cwd": request.cwd,
            "agent_type": request.agent,
            "tool_use_id": request.id,
            "tool_name": request.tool,
            "tool_input": request.input,
            **(request.extra or {}),
        }

    @classmethod
    def result_fields(cls, reply: Reply) -> Json:
        """What the hook gets after a call, beside the fields of `payload`."""
        return {"tool_response": reply.response}

    @classmethod
    def steps(cls, request: Request, reply: Reply | None, file: str) -> list[Step]:
        denied = bool(reply and reply.is_refusal)
        known: ResultKnown = "data" if reply and not denied else "nothing"
        call = Call(request.tool, session=request.session, id=request.id)
        step = Step(request.line or 0, call, _NO_RESULT, denied, file, time=request.time)
        step = step._replace(result_known=known, source="transcript")
        try:
            event = cls._event(request)
            uses = cls._coding_agent().uses(event)
            if reply:
                step = step._replace(result=cls._result(request, reply, uses))
        except BadEvent as error:  # The hook denies what it cannot read.
            return [step._replace(fault=f"toolveto could not check this: {error}", denied=True)]
        return cls._with_calls(step, event, uses, login_name())

    @classmethod
    def adopt(cls, step: Step) -> list[Step]:
        call = step.call
        if call.excess or not (cls.telltale_tools and cls.telltale_tools.fullmatch(call.tool)):
            return []
        session = call.session or ""
        request = Request(call.id or "", call.tool, thaw(call.args), session, cwd=call.cwd)
        try:
            event = cls._event(request._replace(agent=call.agent))
            uses = cls._coding_agent().uses(event)
        except BadEvent:  # It is another tool of the same name.
            return []
        if [use.tool for use in uses] == [call.tool]:
            return []
        *others, last = cls._with_calls(step, event, uses, call.user, thaw(call.context))
        return [*(each._replace(ends_session=False) for each in others), last]

    @classmethod
    def _coding_agent(cls) -> CodingAgent:
        agent: CodingAgent = portable.agent_named(cls.agent)
        return agent

    @classmethod
    def _event(cls, request: Request, reply: Reply | None = None) -> Event:
        """The hook's event before a call, or with `reply` the one after it. Raises BadEvent."""
        agent, phase = cls._coding_agent(), "post" if reply else "pre"
        name = next(name for name, each in agent.phases.items() if each == phase)
        payload = cls.payload(request) | (cls.result_fields(reply) if reply else {})
        event = agent.read({"hook_event_name": name, **payload})
        if not (folder := request.root or request.cwd):
            return event
        # This process's other variables say nothing of how the agent was run.
        moved = agent.settings.folder_variable
        environ = {moved: os.environ[moved]} if moved and moved in os.environ else {}
        process = HookProcess(folder, environ | {agent.root_variable: folder})
        return agent.with_process(event, process)

    @classmethod
    def _result(cls, request: Request, reply: Reply, uses: list[ToolUse]) -> Result:
        if reply.is_refusal:
            return Result(error=ToolError(PERMISSION_DENIED, reply.error or "It was refused."))
        event = cls._event(request, reply)
        event = event._replace(error=reply.error or event.error)
        if reply.exit_status is not None:
            event = event._replace(exit_status=reply.exit_status)
        return result_of(event, uses)

    @classmethod
    def _with_calls(
        cls,
        step: Step,
        event: Event,
        uses: list[ToolUse],
        user: str | None,
        context: Json | None = None,
    ) -> list[Step]:
        """A copy of the step for each of an event's calls."""

        def readings(guard: Guard) -> Sequence[Sequence[Call]]:
            builder = _builder(guard, cls._coding_agent(), user)
            return [[with_context(each) for each in builder.readings(event, use)] for use in uses]

        def with_context(call: Call) -> Call:
            return attrs.evolve(call, context={**call.context, **context}) if context else call

        return [
            step._replace(call=calls[0], readings=readings, position=position)
            for position, calls in enumerate(readings(_guard_without_rules()))
        ]


# A builder indexes the names in its guard's rules.
_builder = functools.lru_cache(maxsize=32)(CallBuilder)


@functools.cache
def _guard_without_rules() -> Guard:
    return Guard.from_dict({}, dry_run=True)


def first_record(path: Path) -> Json:
    """The object on a file's first line. Empty if there is none, which reading it will report."""
    try:
        with path.open("rb") as file:
            record = json.loads(file.readline(_LONGEST_FIRST_RECORD))
    except (OSError, ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def said(content: Any, session: str, time: object, root: str | None) -> Iterator[Prompt]:
    """The prompt in a user's message, if any is left once it is cut as the hook cuts it."""
    if typed := own_words(text_in(content)):
        yield Prompt(typed, session, time, root)


def text_in(content: Any) -> str:
    """The text of a result that is text, or a list of blocks."""
    if not isinstance(content, list):
        return "" if content is None else str(content)
    texts = (block.get("text") if isinstance(block, dict) else block for block in content)
    return "\n".join(each for each in texts if isinstance(each, str))
