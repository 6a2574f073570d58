"""The seven hooks. An implementation takes only the arguments that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from toolveto._calls import Call, Result, Run
    from toolveto._context import Context
    from toolveto._verdicts import Allow, Ask, Deny, Event

PROJECT = "toolveto"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def rewrite(call: Call, ctx: Context) -> Mapping[str, Any] | None:
    """Return new arguments. Every later step, and the tool, sees them. State is read-only."""


@hookspec
def pre_tool(call: Call, ctx: Context) -> Allow | Ask | Deny | None:
    """Judge a call, without side effects. The first Deny stops the fire."""


@hookspec
def claim(call: Call, ctx: Context) -> Deny | None:
    """Spend something on a call that is about to run. Undone if it does not."""


@hookspec
def post_tool(call: Call, result: Result, ctx: Context) -> Result | Deny | None:
    """Replace a result, or withhold it."""


@hookspec
def stop(run: Run, ctx: Context) -> Deny | None:
    """Send a run that wants to stop back to work."""


@hookspec
def mask(value: Any, ctx: Context) -> Any:
    """Return a copy of a value that a log or a person may see. State is read-only."""


@hookspec
def observe(event: Event, ctx: Context) -> None:
    """See every decision, final result and stop."""


#: Each hook's arguments, apart from `ctx`.
HOOKS: dict[str, tuple[str, ...]] = {
    "rewrite": ("call",),
    "pre_tool": ("call",),
    "claim": ("call",),
    "post_tool": ("call", "result"),
    "stop": ("run",),
    "mask": ("value",),
    "observe": ("event",),
}
VETO_POINTS = ("pre_tool", "post_tool", "stop")
