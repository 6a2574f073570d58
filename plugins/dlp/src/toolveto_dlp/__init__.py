"""Kind `dlp`: keeps secrets and personal data out of calls, results and logs."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs

import toolveto
from toolveto import Ask, Call, Deny, Result
from toolveto_dlp._data import Redaction
from toolveto_dlp._detectors import choose_detectors
from toolveto_dlp._scanner import Scanner, scanner_for

__all__: list[str] = []


@toolveto.kind("dlp", effect="inspect", stage="redact")
@attrs.frozen
class Dlp:
    """Looks for what `detect` names in results and arguments, and always masks it for logs."""

    detect: tuple[str, ...] = ("secrets",)
    results: Literal["redact", "withhold", "log", "off"] = "redact"
    args: Literal["deny", "ask", "redact", "log", "off"] = "off"
    _scanner: Scanner = attrs.field(init=False, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "_scanner", scanner_for(choose_detectors(self.detect)))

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
        found = Redaction(self._scanner, call.args)
        return found.value if found.counts else None

    @toolveto.hookimpl
    def pre_tool(self, call: Call) -> Ask | Deny | None:
        found = Redaction(self._scanner, call.args)
        if not found.counts:
            return None
        reason = f"The arguments hold sensitive data: {_describe(found)}."
        return Ask(reason) if self.args == "ask" else Deny(f"{reason} Leave it out of the call.")

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result) -> Result | Deny | None:
        final = result
        if self.results != "off" and (found := Redaction(self._scanner, result)).counts:
            if self.results == "withhold":
                return Deny(f"It holds sensitive data: {', '.join(found.counts)}.")
            final = found.value if self.results == "redact" else _noted(result, "dlp", found)
        if self.args == "log" and (found := Redaction(self._scanner, call.args)).counts:
            final = _noted(final, "dlp_args", found)
        return None if final is result else final

    @toolveto.hookimpl
    def mask(self, value: Any) -> Any:
        return Redaction(self._scanner, value).value


def _describe(found: Redaction) -> str:
    places = found.places.items()
    return ", ".join(f"{detector} in {path or 'the name of one'}" for detector, path in places)


def _noted(result: Result, key: str, found: Redaction) -> Result:
    """The result with counts in its metadata, beside any that another rule put there."""
    earlier = result.metadata.get(key)
    counts = {**(earlier if isinstance(earlier, Mapping) else {}), **found.counts}
    return attrs.evolve(result, metadata={**result.metadata, key: counts})
