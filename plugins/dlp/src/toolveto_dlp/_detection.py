"""The settings that say what a rule looks for."""

from typing import Any

import attrs

from toolveto import Result
from toolveto_dlp._data import Redaction
from toolveto_dlp._detectors import choose_detectors
from toolveto_dlp._findings import Finding, Replace, placeholder
from toolveto_dlp._scanner import Scanner, scanner_for


@attrs.frozen
class Detection:
    """Finds and replaces sensitive values."""

    detect: tuple[str, ...] = ("secrets",)
    _scanner: Scanner = attrs.field(init=False, repr=False, eq=False)

    @_scanner.default
    def _build_scanner(self) -> Scanner:
        return scanner_for(choose_detectors(self.detect))

    @property
    def needs_trust(self) -> bool:
        return False

    def scrub(self, value: Any, replace: Replace | None = None) -> tuple[Any, list[Finding]]:
        """The value with each hit replaced, which is the same object if there is none."""
        found = Redaction(self._scanner, value, replace or placeholder)
        return found.value, found.findings

    def scrub_result(
        self, result: Result, replace: Replace | None = None
    ) -> tuple[Result, list[Finding]]:
        """As `scrub`, for a result's data, error and metadata."""
        return self.scrub(result, replace)
