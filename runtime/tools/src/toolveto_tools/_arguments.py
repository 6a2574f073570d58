"""From a model's request to the call that rules judge and the values that a handler gets."""

import os
from collections.abc import Mapping
from typing import Any

import attrs

from toolveto import Call, Guard, ToolFailed, thaw
from toolveto_common import json_text
from toolveto_common.serving.workers import off_loop
from toolveto_tools._parameters import Args
from toolveto_tools._references import READER, References, holds_reference
from toolveto_tools._tool import Tool
from toolveto_tools._validation import invalid
from toolveto_tools._values import Failure, Request


async def read_arguments(tool: Tool, request: Request, references: References) -> tuple[Args, Args]:
    """A request's arguments for rules, and the same for the handler. Raises Failure."""
    read = tool._parameters.read
    try:
        args = await off_loop(request.args, _own_copy, request.args)
        if tool.name == READER or not await off_loop(args, holds_reference, args):
            return await off_loop(args, read, args)
        resolved = await references.resolve(args, request.session, as_texts=False)
        try:
            return read(resolved)
        except Failure:  # The tool may take a structured result as text.
            return read(await references.resolve(args, request.session, as_texts=True))
    except RecursionError:
        raise invalid("they are nested too deeply") from None
    except ToolFailed:
        raise
    except Exception as error:  # A type's own validator, or the store.
        raise invalid(f"they could not be read ({type(error).__name__})") from None


def read_again(tool: Tool, call: Call, guard: Guard) -> Args:
    """The handler's values for a call that was rewritten, restored or retried. Raises Failure."""
    try:
        args, values = tool._parameters.read(thaw(call.args))
        # A first change may only tidy a rewritten value. A second is a conversion applied again.
        next_args = args if args == call.args else tool._parameters.read(thaw(args))[0]
    except Failure as failure:
        # Its message quotes values, and a rewrite may have put in one that the model cannot see.
        fields = failure.error.details["fields"]
        raise invalid(f"{', '.join(fields) or 'they'} no longer fit the tool", fields) from None
    except Exception as error:
        raise invalid(f"they could not be read ({type(error).__name__})") from None
    if next_args != args:
        fields = [name for name in args if next_args.get(name) != args[name]]
        raise invalid(f"the type of {', '.join(fields)} would change the judged value", fields)
    if args != call.args:  # A default has taken the place of an argument that was removed.
        full = attrs.evolve(call, args=args)
        rules = (rule for policy in guard.policies for rule in policy.rules if not rule.shadow)
        for rule in (r for r in rules if r.traits.effect == "restrict" and "pre_tool" in r.hooks):
            if rule.selector.selects(full) and not rule.selector.selects(call):
                raise invalid(f"rule {rule.id} applies to a default that it has not judged")
    return values


def call_for(tool: Tool, request: Request, args: Args, cwd: str | os.PathLike[str] | None) -> Call:
    return Call(
        tool.name,
        args,
        request.session,
        request.user,
        request.agent,
        request.id,
        request.cwd or tool.folder or cwd,
        tool.folder or request.root,
        {**(request.context or {}), **tool.context, "title": tool.title_for(args)},
        () if tool.exported_name == tool.name else (tool.exported_name,),
    )


def _own_copy(args: Mapping[str, Any] | str | None) -> dict[str, Any]:
    try:
        value = json_text.parse(args.strip() or "{}") if isinstance(args, str) else thaw(args or {})
    except json_text.JsonError as error:
        raise invalid(f"their text {error}".removesuffix(".")) from None
    if not isinstance(value, dict):
        raise invalid(f"they are {json_text.describe_type(value)}, not an object")
    for name, item in value.items():
        if not json_text.is_finite(
            item
        ):  # The validator would take it for null, and no limit holds NaN.
            raise invalid(f"{name[:100]}: a number is too large, or is NaN", [name[:100]])
    return value
