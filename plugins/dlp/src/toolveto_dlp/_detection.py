"""The settings that say what a rule looks for."""

import difflib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from toolveto import Regex, Result, ValuePath, policy_environ
from toolveto_dlp._data import redact, replace_hits
from toolveto_dlp._detectors import Detector, known_detectors
from toolveto_dlp._fields import FieldMask
from toolveto_dlp._finders import (
    Finder,
    detectors,
    installed_finder,
    pattern_finder,
    variable_values,
)
from toolveto_dlp._findings import Finding, Replace, placeholder
from toolveto_dlp._objects import Graph
from toolveto_dlp._scanner import Scanner

#: As `Detection.scrub`, with its `replace` given.
Scrub = Callable[..., tuple[Any, list[Finding]]]

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class _Sources:
    """What a scanner is built from. Settings are checked at once, but nothing is read yet."""

    def __init__(self, settings: "Detection") -> None:
        self._detectors, self._finders = _choose(settings.detect)
        patterns = settings.patterns
        if isinstance(patterns, Mapping):
            self._finders += (
                pattern_finder(label, Regex(text)) for label, text in patterns.items()
            )
        else:
            self._finders += (pattern_finder("pattern", Regex(text)) for text in patterns)
        self._env, self._allow = settings.env, settings.allow
        self._environ = policy_environ()
        for position, name in enumerate(self._env, 1):
            if not _VARIABLE.fullmatch(name):
                # It is not shown, since it may be the value.
                raise ValueError(
                    f"item {position} of env is not a variable's name. "
                    "Write the name alone, as in DB_PASSWORD."
                )
        if not (self._detectors or self._finders or self._env or settings.fields):
            raise ValueError(
                "detect is empty, so nothing would be found. "
                "Name a group, such as secrets or pii, or add fields, patterns or env."
            )

    @functools.cached_property
    def scanner(self) -> Scanner:
        # Built at first use, which is after the load has checked that the policy is trusted.
        values = variable_values(self._env, self._environ)
        return Scanner(self._detectors, self._finders, values, self._allow)


@attrs.frozen
class Detection:
    """Finds and replaces sensitive values."""

    detect: tuple[str, ...] = ("secrets",)
    fields: tuple[ValuePath, ...] = ()
    patterns: Mapping[str, str] | tuple[str, ...] = attrs.field(default=(), hash=False)
    env: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    _sources: _Sources = attrs.field(init=False, repr=False, eq=False)

    @_sources.default
    def _check_settings(self) -> _Sources:
        return _Sources(self)

    @property
    def needs_trust(self) -> bool:
        """A stranger's mask could blind an approver, and `env` reads the environment."""
        return bool(self.fields or self.patterns or self.env)

    def scrub(
        self,
        value: Any,
        replace: Replace = placeholder,
        path: Sequence[str] = (),
        *,
        spares_streams: bool = False,
    ) -> tuple[Any, list[Finding]]:
        """The value with each hit replaced, which is the same object if there is none."""
        edit = functools.partial(self._edit, path)
        return redact(self._sources.scanner, value, replace, edit, spares_streams=spares_streams)

    def _edit(
        self, path: Sequence[str], value: Any, graph: Graph, replace: Replace
    ) -> tuple[Any, list[Finding]]:
        findings: list[Finding] = []
        if self.fields:
            value, findings = self._mask_fields(path, value, graph, replace)
        value, found = replace_hits(self._sources.scanner, value, graph, replace, path)
        findings += found
        if any(map(_may_have_mended_json, findings)):
            value, found = self._edit(path, value, graph, replace)
            findings += found
        return value, findings

    def _mask_fields(
        self, path: Sequence[str], value: Any, graph: Graph, replace: Replace
    ) -> tuple[Any, list[Finding]]:
        places: list[tuple[str, list[str], Any]] = []

        def note(label: str, steps: Sequence[object], original: Any) -> str:
            places.append((label, list(map(str, steps)), original))
            return replace(label, original)

        # Only a result has a path. In a call, a fragment of JSON could hide a command's end.
        mask = FieldMask(self.fields, self.allow, note, graph, reads_fragments=bool(path))
        value = mask.mask(value)
        # A key on the way to a field may itself be a hit.
        keys = list({step for _, steps, _ in places for step in steps})
        redacted = redact(self._sources.scanner, keys, placeholder)[0] if keys else []
        shown = dict(zip(keys, redacted, strict=True))
        return value, [
            Finding(label, ".".join([*path, *map(shown.__getitem__, steps)]), original)
            for label, steps, original in places
        ]


def scrub_result(result: Result, scrub: Scrub) -> tuple[Result, list[Finding]]:
    """A result with its data, its metadata and each part of its error scrubbed apart."""
    data, findings = scrub(result.data, path=("data",))
    error, metadata = result.error, result.metadata
    if error:
        for name, part in attrs.asdict(error, recurse=False).items():
            scrubbed, found = scrub(part, path=("error", name))
            error = attrs.evolve(error, **{name: scrubbed}) if found else error
            findings += found
    if metadata:
        # A raised exception's attributes are here. It keeps its open file or its connection.
        metadata, found = scrub(metadata, path=("metadata",), spares_streams=error is not None)
        findings += found
    return Result(data, error, metadata) if findings else result, findings


def _may_have_mended_json(finding: Finding) -> bool:
    """Without a stray quote or backslash, a text may be JSON, whose keys have yet to be read."""
    original = finding.original
    return isinstance(original, str) and ('"' in original or "\\" in original)


def _choose(names: Sequence[str]) -> tuple[list[Detector], list[Finder]]:
    """The detectors that these names stand for: the package's own, and those of others."""
    known = known_detectors()
    groups = list(dict.fromkeys(detector.group for detector in known))
    singles = list(dict.fromkeys(detector.name for detector in known))
    others = [name for name in dict.fromkeys(names) if name not in groups and name not in singles]
    singles += detectors.names() if others else []
    if unknown := [name for name in others if name not in singles]:
        nearest = difflib.get_close_matches(unknown[0].lower(), groups + singles, n=1)
        guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
        raise ValueError(
            f"unknown detector {', '.join(map(repr, unknown))}. {guess}"
            f"Groups: {', '.join(groups)}. Detectors: {', '.join(sorted(singles))}."
        )
    chosen = [each for each in known if each.name in names or each.group in names]
    return chosen, list(map(installed_finder, others))
