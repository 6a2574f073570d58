"""What the policy would hide, for tools that cut or change text before it is redacted."""

from collections.abc import Callable

from toolveto_tools import Invocation

Mask = Callable[[str], str]


def mask_of(invocation: Invocation) -> Mask:
    """The guard's masks, in the call's session."""
    return lambda text: str(invocation.guard.mask(text, session=invocation.call.session))
