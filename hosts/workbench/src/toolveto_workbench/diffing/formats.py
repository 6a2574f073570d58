"""A comparison as text, for a person or a program."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from toolveto_cli import json_text, output
from toolveto_cli.masking import spell_args
from toolveto_cli.text import clip, counted, printable
from toolveto_workbench.diffing.changes import Cause, Comparison, Example, Group

__all__ = ["as_json", "as_json_line", "as_table", "summary"]

_VERSION = 1
_NARROWEST_CALL = 40
_WIDEST_SESSION = 24


def summary(comparison: Comparison) -> str:
    loosened, tightened = comparison.count("loosened"), comparison.count("tightened")
    calls = counted(comparison.calls, "call")
    if not loosened + tightened:
        return f"{calls}: no verdict would change\n"
    unchanged = comparison.calls - loosened - tightened
    return f"{calls}: {loosened:,} loosened, {tightened:,} tightened, {unchanged:,} unchanged\n"


def as_table(comparison: Comparison) -> str:
    width = output.line_width()
    blocks = ["\n".join(_lines(group, width)) + "\n\n" for group in comparison.groups()]
    return "".join(blocks) + summary(comparison)


def _lines(group: Group, width: int) -> Iterator[str]:
    cause = group.cause
    is_loosened = cause.direction == "loosened"
    old, new = (
        output.paint(verdict, sys.stdout, fg=output.VERDICT_COLOURS[verdict])
        for verdict in (cause.old, cause.new)
    )
    title = output.paint(f"{cause.direction:9}", sys.stdout, bold=True)
    rule = printable(cause.rule or "(default)")
    yield f"{title}  {old} -> {new}  {rule}  {counted(group.calls, 'call')}"
    last_reason = None
    for example in group.examples:
        reason = (example.old if is_loosened else example.new).reason
        if reason and reason != last_reason:
            last_reason = reason
            said = f"  {'Was' if is_loosened else 'Now'}: {printable(reason)}"
            yield output.paint(said, sys.stdout, dim=True)
        session = clip(example.session or "-", _WIDEST_SESSION)
        place = f"    {printable(example.file)}:{example.line}  {session}  "
        call = f"{example.tool} {spell_args(example.args)}".rstrip()
        yield place + clip(call, max(_NARROWEST_CALL, width - len(place)))
    if group.examples and (more := group.calls - len(group.examples)):
        yield output.paint(f"    and {more:,} more", sys.stdout, dim=True)


def as_json(comparison: Comparison) -> str:
    groups = [
        {
            "change": group.cause.direction,
            **group.cause._asdict(),
            "calls": group.calls,
            "examples": list(map(_fields, group.examples)),
        }
        for group in comparison.groups()
    ]
    counts = {direction: comparison.count(direction) for direction in ("loosened", "tightened")}
    report = {"version": _VERSION, "calls": comparison.calls, **counts, "groups": groups}
    return json_text.dump(report) + "\n"


def as_json_line(cause: Cause, example: Example) -> str:
    return (
        json_text.dump({"change": cause.direction, "rule": cause.rule, **_fields(example)}) + "\n"
    )


def _fields(example: Example) -> dict[str, Any]:
    return example._asdict() | {"old": example.old._asdict(), "new": example.new._asdict()}
