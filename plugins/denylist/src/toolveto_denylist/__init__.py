"""Kind `denylist`: deny what the scope and matcher select."""

from typing import ClassVar

import attrs

import toolveto

__all__: list[str] = []

_DENY = toolveto.Deny()


@toolveto.kind("denylist", by_name=True)
@attrs.frozen
class Denylist:
    """A rule that denies every call that it selects. The kernel says what matched."""

    profile = toolveto.Profile(verdicts=("deny",), unconditional=True, reads=())

    key_hints: ClassVar[dict[str, str]] = {
        "pattern": "A denylist selects calls with `matcher`, as in "
        'matcher = { param_path = "command", op = "regex", value = "..." }.'
    }

    @toolveto.hookimpl
    def pre_tool(self) -> toolveto.Deny:
        return _DENY
