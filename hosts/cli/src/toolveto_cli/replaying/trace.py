"""What the lines of a trace mean."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from toolveto import Call, Result, ToolError
from toolveto_cli import json_text
from toolveto_cli.errors import InputError

__all__ = ["Step", "read_steps"]

_KEYS = frozenset({"session", "tool", "args", "result", "error", "user", "agent", "cwd", "context"})
_OTHER_NAMES = {
    **dict.fromkeys(["arguments", "input", "toolinput", "params", "parameters"], "args"),
    "toolname": "tool",
}
_EXAMPLE = '{"session": "s1", "tool": "bash", "args": {"command": "ls"}}'
_ONE_A_LINE = f"Write one whole object a line, as in {_EXAMPLE}."


class Step(NamedTuple):
    """One recorded call, and what its tool gave."""

    line: int
    call: Call
    result: Result
    #: Whether the record shows that a guard or a person kept the call from running.
    denied: bool = False


def read_steps(lines: Iterable[tuple[int, str]], name: str) -> Iterator[Step]:
    """Raises InputError at the first line that is not a call."""
    for number, line in lines:
        try:
            step = _step(number, json_text.parse(line))
        except json_text.NotJson as error:
            cause = "starts a JSON list, but a trace is JSON Lines." if line[0] == "[" else error
            raise InputError(f"{name}:{number}: {cause} {_ONE_A_LINE}") from None
        except ValueError as error:
            raise InputError(f"{name}:{number}: {error}") from None
        yield step


def _step(number: int, record: object) -> Step:
    if not isinstance(record, dict):
        raise ValueError(f"is {json_text.describe_type(record)}, not a call. {_ONE_A_LINE}")
    if not _KEYS.issuperset(record):
        _refuse_misspelt_keys(record)
    tool = record.get("tool")
    if not isinstance(tool, str) or not tool.strip():
        raise ValueError(f'"tool" must be the name of a tool. Give one, as in {_EXAMPLE}.')
    call = Call(
        tool,
        _table(record, "args"),
        session=_name(record, "session"),
        user=_name(record, "user"),
        agent=_name(record, "agent"),
        cwd=_name(record, "cwd"),
        context=_table(record, "context"),
    )
    error = _error(record.get("error"))
    refused = error is not None and error.code == "permission_denied"
    denied = refused or record.get("verdict") == "deny"
    return Step(number, call, Result(record.get("result"), error), denied)


def _refuse_misspelt_keys(record: dict[str, Any]) -> None:
    """Extra keys are harmless, unless the call would be judged without what one holds."""
    for key in record:
        if (meant := _key_meant(key[:40])) and meant not in record:
            raise ValueError(f'has "{key[:40]}" but no "{meant}". Rename it.')


@functools.lru_cache(maxsize=256)
def _key_meant(key: str) -> str | None:
    folded = key.strip().lower().replace("_", "").replace("-", "")
    if folded in _KEYS:
        return folded
    near = difflib.get_close_matches(folded, ["session", "tool", "args", "result"], 1, 0.85)
    return near[0] if near else _OTHER_NAMES.get(folded)


def _name(record: dict[str, Any], key: str) -> str | None:
    value = record.get(key)
    if value is None or type(value) is str:
        return value
    if type(value) in (int, float):
        # A table library writes the id 7 as 7.0 once its column has a gap.
        return str(value).removesuffix(".0")
    raise ValueError(f'"{key}" is {json_text.describe_type(value)}. Make it text or a number.')


def _table(record: dict[str, Any], key: str) -> dict[str, Any] | None:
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


def _error(value: object) -> ToolError | None:
    if not value:
        return None
    if value is True:
        return ToolError()
    if isinstance(value, str):
        return ToolError(message=value)
    if isinstance(value, dict) and isinstance(value.get("message"), str):
        return ToolError(str(value.get("code") or "tool_error"), value["message"])
    return ToolError(message=json_text.dump_readable(value))
