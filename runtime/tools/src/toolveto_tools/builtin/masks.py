"""What the policy would hide, for tools that cut or change text before it is redacted."""

import re
from collections.abc import Callable

from toolveto_tools import Invocation

Mask = Callable[[str], str]

#: What toolveto's own masks put in place of a value.
PLACEHOLDER = re.compile(r"\[(?:REDACTED|TOKEN):[^\]\n]*\]|\[env\]")


def masks_fields(invocation: Invocation) -> bool:
    """Whether a rule hides values by their place in JSON, which takes JSON that is whole."""
    policies = invocation.guard.policies
    return any(rule.table.get("fields") for policy in policies for rule in policy.rules)


def mask_of(invocation: Invocation) -> Mask:
    """The guard's masks, in the call's session."""
    return lambda text: str(invocation.guard.mask(text, session=invocation.call.session))
