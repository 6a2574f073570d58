"""Kind `dlp`: keeps secrets and personal data out of calls, results and logs."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

import attrs

import toolveto
from toolveto import Ask, Call, Deny, Result
from toolveto_dlp._detection import Detection
from toolveto_dlp._findings import Finding

__all__: list[str] = []


@toolveto.kind("dlp", effect="inspect", stage="redact")
@attrs.frozen
class Dlp(Detection):
    """Looks for what `detect` names in results and arguments, and always masks it for logs."""

    results: Literal["redact", "withhold", "log", "off"] = "redact"
    args: Literal["deny", "ask", "redact", "log", "off"] = "off"

    @property
    def idle_hooks(self) -> list[str]:
        needed = {
            "rewrite": self.args == "redact",
            "pre_tool": self.args in ("deny", "ask"),
            "post_tool": self.results != "off" or self.args == "log",
        }
        return [hook for hook, is_needed in needed.items() if not is_needed]

    @toolveto.hookimpl
    def rewrite(self, call: Call) -> Mapping[str, Any] | None:
        args, found = self.scrub(call.args)
        return args if found else None

    @toolveto.hookimpl
    def pre_tool(self, call: Call) -> Ask | Deny | None:
        _, found = self.scrub(call.args)
        if not found:
            return None
        reason = f"The arguments hold sensitive data: {_describe(found)}."
        return Ask(reason) if self.args == "ask" else Deny(f"{reason} Leave it out of the call.")

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result) -> Result | Deny | None:
        final = result
        scrubbed, found = (result, []) if self.results == "off" else self.scrub_result(result)
        if found:
            if self.results == "withhold":
                return Deny(f"It holds sensitive data: {', '.join(_counts(found))}.")
            final = scrubbed if self.results == "redact" else _noted(result, "dlp", found)
        if self.args == "log" and (found := self.scrub(call.args)[1]):
            final = _noted(final, "dlp_args", found)
        return None if final is result else final

    @toolveto.hookimpl
    def mask(self, value: Any) -> Any:
        return self.scrub(value)[0]


def _counts(found: list[Finding]) -> Counter[str]:
    return Counter(finding.label for finding in found)


def _describe(found: list[Finding]) -> str:
    first: dict[str, str] = {}
    for finding in found:
        first.setdefault(finding.label, finding.path)
    places = first.items()
    return ", ".join(f"{detector} in {path or 'the name of one'}" for detector, path in places)


def _noted(result: Result, key: str, found: list[Finding]) -> Result:
    """The result with counts in its metadata, beside any that another rule put there."""
    earlier = result.metadata.get(key)
    counts = {**(earlier if isinstance(earlier, Mapping) else {}), **_counts(found)}
    return attrs.evolve(result, metadata={**result.metadata, key: counts})
