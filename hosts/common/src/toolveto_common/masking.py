"""A call's arguments as a person may see them."""

from collections.abc import Mapping
from typing import Any

from toolveto import Call, Guard, ToolvetoError
from toolveto_common.json_text import dump_readable


def masked_args(guard: Guard, call: Call) -> Mapping[str, Any] | None:
    """A call's masked arguments, or None if a mask is broken and they must not be shown."""
    try:
        masked = guard.mask(call.args, session=call.session)
    except ToolvetoError:
        return None
    return masked if isinstance(masked, Mapping) else None


def spell_args(args: Mapping[str, Any] | None) -> str:
    """Masked arguments as KEY=VALUE pairs, with each value in JSON."""
    if args is None:
        return "(arguments not shown, because a mask failed)"
    return " ".join([f"{key}={dump_readable(value)}" for key, value in args.items()])
