"""A recorded call: toolveto's own format for one, its time, and how a refusal is recognised."""

import difflib
import functools
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from toolveto import Call, Guard, Result, ToolError
from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.replaying.notes import Notes
from toolveto_common.text import DENIAL_PREFIX, clip, fold, iso_seconds

#: Where a record may give its time. The first that it has counts.
TIME_KEYS = ("time", "timestamp", "created_at", "created", "create_time")
_KEYS = frozenset(
    {"session", "tool", "args", "result", "error", "user", "agent", "cwd", "context", *TIME_KEYS}
)
_OTHER_NAMES = {
    **dict.fromkeys(["arguments", "input", "toolinput", "params", "parameters"], "args"),
    "toolname": "tool",
}
_EXAMPLE = '{"session": "s1", "tool": "bash", "args": {"command": "ls"}}'

#: How much a record has of a result: its data, only whether it was an error, or nothing.
ResultKnown = Literal["data", "outcome", "nothing"]

PERMISSION_DENIED = "permission_denied"

# A withheld result has the same code as a denial, but its tool did run.
_WITHHELD = "The tool ran, but its result was withheld."
_OPENINGS = (
    DENIAL_PREFIX,
    "No rule allows this call, and the policy's default is ",
    "This call is outside the floor, which no rule or approval overrides.",
    "Approval was refused",
    "Approval timed out: ",
    "It needs approval, and there is no approver to ask.",
    "Only a named group may approve it",
    "Tool execution was not approved.",  # The OpenAI Agents SDK
    "The tool call was denied.",  # Pydantic AI
)
_WRAPPER = re.compile(r'Error: |\{\s*"error":\s*"')  # The second is Pydantic AI's.
_WITHOUT_A_REASON = re.compile(r"Rule \S+ denies this call[.:]")
_ERROR_AS_JSON = re.compile(rf'\{{\s*(?:"error":\s*\{{\s*)?"code":\s*"{PERMISSION_DENIED}"')

#: Calls that overlap are recorded a little out of order.
JITTER_SECONDS = 1.0

# As seconds this is the year 5138, and as milliseconds 1973, so the two cannot be confused.
_FIRST_IN_MILLISECONDS = 1e11
_END_OF_9999 = 253_402_300_800
_LONGEST_SHOWN = 40


class Logged(NamedTuple):
    """What an audit log says of a call, beyond the call itself."""

    #: What the policy may have said, the likeliest first. Empty if something else decided.
    verdicts: tuple[str, ...]
    #: The ids of the rules that decided or asked.
    rules: frozenset[str]
    #: The digests of the policies that were in force.
    policies: tuple[str, ...]
    #: Whether something broke, in which case the record may lack the arguments.
    failed: bool
    #: Whether the record has the call's folder and aliases.
    has_place: bool
    #: In how many places records are missing before this one.
    breaks: int
    #: Whether it is replayed after calls that came later.
    is_late: bool = False
    #: Whether long arguments were cut, or a file's text was left out.
    is_abridged: bool = False


class Step(NamedTuple):
    """One recorded call and what its tool gave, or what a person typed."""

    line: int
    call: Call
    result: Result
    #: Whether the record shows that a guard or a person kept the call from running.
    denied: bool = False
    file: str = ""
    #: Why no tool could have been given these arguments. Such a call counts as denied.
    fault: str = ""
    #: Whether no later step can belong to its session.
    ends_session: bool = False
    #: When the call was made, as the record writes it.
    time: object = None
    result_known: ResultKnown = "data"
    #: Set for a call from an audit log.
    logged: Logged | None = None
    #: Where it was read, unless that is a trace or an audit log.
    source: Literal["messages", "transcript"] | None = None
    #: For a coding agent's call: given a guard, the readings of each call that the hook would
    #: judge together with it, such as the files of one patch. Its own are at `position`.
    readings: Callable[[Guard], Sequence[Sequence[Call]]] | None = None
    position: int = 0
    #: What a person typed. In a recording, such a step's call is to no tool.
    prompt: str | None = None
    #: Whether the record shows that a person was asked about the call, whatever the answer.
    was_asked: bool = False


def trace_step(record: dict[str, Any], file: str, line: int) -> Step:
    """The step for a record in toolveto's format. Raises ValueError if it is no call or prompt."""
    if not _KEYS.issuperset(record):
        _refuse_misspelt_keys(record)
    tool = record.get("tool")
    prompt = record.get("prompt") if tool is None and record.get("args") is None else None
    if prompt is not None:
        if not isinstance(prompt, str):
            raise ValueError(f'"prompt" is {json_text.describe_type(prompt)}. Make it text.')
        tool = ""
    elif not isinstance(tool, str) or not tool.strip():
        raise ValueError(f'"tool" must be the name of a tool. Give one, as in {_EXAMPLE}.')
    call = Call(
        tool,
        table_at(record, "args"),
        session=name_at(record, "session"),
        user=name_at(record, "user"),
        agent=name_at(record, "agent"),
        cwd=name_at(record, "cwd"),
        context=table_at(record, "context"),
    )
    if prompt is not None:
        return Step(line, call, Result(), file=file, time=time_in(record), prompt=prompt)
    error = error_of(record.get("error"))
    denied = is_refusal(error) or record.get("verdict") == "deny"
    result = record.get("result")
    denied = denied or (isinstance(result, str) and reads_as_refusal(result))
    known: ResultKnown = "nothing" if denied else "data" if "result" in record else "outcome"
    step = Step(line, call, Result(result, error), denied, file, "", False, time_in(record), known)
    return step._replace(was_asked=True) if record.get("verdict") == "ask" else step


def _refuse_misspelt_keys(record: dict[str, Any]) -> None:
    """Refuse an extra key if the call would be judged without what it holds."""
    for key in record:
        if (meant := _key_meant(key[:40])) and meant not in record:
            raise ValueError(f'has "{key[:40]}" but no "{meant}". Rename it.')


@functools.lru_cache(maxsize=256)
def _key_meant(key: str) -> str | None:
    folded = fold(key.strip())
    if folded in _KEYS and folded not in TIME_KEYS:
        return folded
    near = difflib.get_close_matches(folded, ["session", "tool", "args", "result"], 1, 0.85)
    return near[0] if near else _OTHER_NAMES.get(folded)


def name_at(record: dict[str, Any], key: str) -> str | None:
    value = record.get(key)
    if value is None or type(value) is str:
        return value
    if type(value) in (int, float):
        # A table library writes the id 7 as 7.0 once its column has a gap.
        return str(value).removesuffix(".0")
    raise ValueError(f'"{key}" is {json_text.describe_type(value)}. Make it text or a number.')


def table_at(record: dict[str, Any], key: str) -> dict[str, Any] | None:
    value = record.get(key)
    if isinstance(value, str):
        try:
            value = json_text.parse(value) if value.strip() else None
        except json_text.NotJson as error:
            raise ValueError(f'"{key}" is text that {error} Make it an object.') from None
        except json_text.JsonError as error:
            raise ValueError(f'"{key}" {error}') from None
    if value is None or isinstance(value, dict):
        return value
    raise ValueError(f'"{key}" is {json_text.describe_type(value)}. Make it an object.')


def error_of(value: object) -> ToolError | None:
    if not value:
        return None
    if value is True:
        return ToolError()
    if isinstance(value, str):
        return ToolError(message=value)
    fields = value if isinstance(value, dict) else {}
    message = fields.get("message")
    if not isinstance(message, str):
        message = json_text.dump_readable(value)
    return ToolError(str(fields.get("code") or "tool_error"), message)


def is_refusal(error: ToolError | None) -> bool:
    if error is None or _WITHHELD in error.message:
        return False
    return error.code == PERMISSION_DENIED or reads_as_refusal(error.message)


def reads_as_refusal(text: str) -> bool:
    """Whether a text starts as a refusal does. A tool that ran may quote one further on."""
    if wrapper := _WRAPPER.match(text):
        text = text[wrapper.end() :]
    if text.startswith(_OPENINGS) or _WITHOUT_A_REASON.match(text):
        return True
    return bool(_ERROR_AS_JSON.match(text)) and _WITHHELD not in text


def time_in(record: dict[str, Any]) -> object:
    """A record's time as it is written, or None."""
    for key in TIME_KEYS:
        if (written := record.get(key)) not in (None, ""):
            return written
    return None


class RecordedClock:
    """A guard's clock that shows the time of the call being replayed.

    It starts at the present, and stands still for a call that has no time.
    """

    def __init__(self, notes: Notes) -> None:
        #: Whether any call so far had a time.
        self.is_set = False
        self._now = time.time()
        self._notes = notes

    def __call__(self) -> float:
        return self._now

    def peek(self, written: object) -> None:
        """Show a prompt's time, if it has one. Only calls need times, and in order."""
        self._now = max(seconds_of(written) or self._now, self._now if self.is_set else 0)

    def move_to(self, written: object, file: str, line: int) -> None:
        """Show a record's time, even an earlier one. Raises InputError if it is not a time."""
        if written is None:
            if self.is_set:
                self._notes.add(f"{file}:{line}", "has no time, so it gets the last call's.")
            return
        seconds = seconds_of(written)
        if seconds is None:
            raise InputError(
                f"{file}:{line}: has the time {clip(json_text.dump(written), _LONGEST_SHOWN)}, "
                "which is not a date. Write 2026-01-31T09:30:00Z, or seconds since 1970."
            )
        if self.is_set and seconds < self._now - JITTER_SECONDS:
            self._notes.add(
                f"{file}:{line}",
                "is earlier than the call before it. A limit that both count towards may decide "
                "otherwise here. Put the calls in order of time.",
            )
        self._now, self.is_set = seconds, True


def seconds_of(written: object) -> float | None:
    """A record's time in seconds since 1970, or None if it is not a time."""
    if isinstance(written, bool) or not isinstance(written, str | int | float):
        return None
    if isinstance(written, str) and (seconds := iso_seconds(written)) is not None:
        return seconds
    try:
        number = float(written)
    except (ValueError, OverflowError):
        return None
    seconds = number / 1000 if number >= _FIRST_IN_MILLISECONDS else number
    return seconds if 0 <= seconds < _END_OF_9999 else None
