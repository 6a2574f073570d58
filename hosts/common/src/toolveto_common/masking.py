"""A call's arguments as a person may see them."""

import functools
from collections.abc import Mapping
from typing import Any

from toolveto import Call, Guard, ToolvetoError
from toolveto_common.json_text import dump_readable

_SECRETS_RULE = {"kind": "dlp", "scope": "*", "detect": ["secrets"]}


def masked_args(guard: Guard, call: Call) -> Mapping[str, Any] | None:
    """A call's masked arguments, or None if a mask is broken and they must not be shown."""
    try:
        masked = guard.mask(call.args, session=call.session)
    except ToolvetoError:
        return None
    return masked if isinstance(masked, Mapping) else None


def mask_secrets(value: Any) -> Any:
    """A value without the secrets that a plain `dlp` rule finds, whatever the policy says."""
    return _secret_masker().mask(value)


def always_mask_secrets(guard: Guard) -> None:
    """Keep secrets out of all that a guard quotes or logs. Calls and results are not changed."""
    tables = (rule.table for policy in guard.policies for rule in policy.rules)
    if not any(dict(table, id=None) == dict(_SECRETS_RULE, id=None) for table in tables):
        guard.add("mask", "secrets", mask_secrets)


@functools.cache
def _secret_masker() -> Guard:
    return Guard.from_dict({"rules": [_SECRETS_RULE]})


def spell_args(args: Mapping[str, Any] | None) -> str:
    """Masked arguments as KEY=VALUE pairs, with each value in JSON."""
    if args is None:
        return "(arguments not shown, because a mask failed)"
    return " ".join([f"{key}={dump_readable(value)}" for key, value in args.items()])
