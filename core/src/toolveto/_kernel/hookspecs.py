"""The nine hooks. An implementation takes only the arguments that it needs."""

from collections.abc import Mapping
from types import NoneType
from typing import Any, TypeAlias, get_args, get_origin

import pluggy

from toolveto._kernel.calls import Call, Result, Run
from toolveto._kernel.verdicts import Allow, Ask, Deny, Event

PROJECT = "toolveto"
hookimpl = pluggy.HookimplMarker(PROJECT)
# With `firstresult`, pluggy calls no further handler once one has returned a veto.
_hookspec = pluggy.HookspecMarker(PROJECT)(firstresult=True)

#: The kernel passes `ctx` along unread. A rule's hook gets a `toolveto.Context`.
Context: TypeAlias = Any


@_hookspec
def unmask(text: str, ctx: Context) -> str | None:
    """Put back what this rule hid in a person's message, for rules to hear. State is read-only."""


@_hookspec
def prompt(text: str, run: Run, ctx: Context) -> None:
    """Hear what a person typed. It fires on every rule, whatever its scope."""


@_hookspec
def rewrite(call: Call, ctx: Context) -> Mapping[str, Any] | Deny | None:
    """Return new arguments. Every later step, and the tool, sees them. State is read-only."""


@_hookspec
def pre_tool(call: Call, ctx: Context) -> Deny | Ask | Allow | None:
    """Judge a call, without side effects. The first Deny stops the fire."""


@_hookspec
def claim(call: Call, ctx: Context) -> Deny | Allow | None:
    """Spend something on a call that is about to run. It is undone if the call does not."""


@_hookspec
def post_tool(call: Call, result: Result, ctx: Context) -> Result | Deny | Allow | None:
    """Replace a result, or withhold it with a Deny."""


@_hookspec
def stop(run: Run, ctx: Context) -> Deny | Allow | None:
    """Send a run that wants to stop back to work, with a Deny."""


@_hookspec
def mask(value: Any, call: Call, ctx: Context) -> object:
    """Return a copy of a value that a log or a person may see. State is read-only."""


@_hookspec
def observe(event: Event, ctx: Context) -> object:
    """See every decision, final result and stop. What it returns is ignored."""


def _classes_in(annotation: Any) -> tuple[type, ...]:
    return tuple(
        get_origin(each) or each or NoneType for each in get_args(annotation) or [annotation]
    )


_SPECS = (unmask, prompt, rewrite, pre_tool, claim, post_tool, stop, mask, observe)

#: Each hook's arguments, in the order of a call's life. The last is always `ctx`.
HOOKS = {spec.__name__: tuple(spec.__annotations__)[:-1] for spec in _SPECS}
#: What each hook may return. Anything else is a failure.
ANSWERS = {spec.__name__: _classes_in(spec.__annotations__["return"]) for spec in _SPECS}
#: The hooks at which a plain function can veto by returning False.
VETO_POINTS = ("pre_tool", "post_tool", "stop")
