"""The settings that say what a rule looks for."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from toolveto import Regex, Result, ValuePath, policy_environ, policy_is_trusted
from toolveto_dlp._data import redact, replace_hits
from toolveto_dlp._detectors import choose, pattern_finder, variable_values
from toolveto_dlp._fields import FieldMask
from toolveto_dlp._findings import Finding, Replace, placeholder
from toolveto_dlp._objects.graph import Graph
from toolveto_dlp._scanner import Scanner

if TYPE_CHECKING:
    from toolveto_dlp._env_files import EnvFiles

#: A function like `Detection.scrub`, with its `replace` already chosen.
Scrub = Callable[..., tuple[Any, list[Finding]]]

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class _Sources:
    """What a rule's scanner is built from: checked settings, whose variables are not yet read."""

    def __init__(self, settings: "Detection") -> None:
        self._detectors, self._finders = choose(settings.detect)
        patterns = settings.patterns
        if isinstance(patterns, Mapping):
            self._finders += (
                pattern_finder(label, Regex(text)) for label, text in patterns.items()
            )
        else:
            self._finders += (pattern_finder("pattern", Regex(text)) for text in patterns)
        self.is_slow = any(finder.max_characters for finder in self._finders)
        self._env, self._allow = settings.env, settings.allow
        self._environ = policy_environ()
        for position, name in enumerate(self._env, 1):
            if not _VARIABLE.fullmatch(name):
                # The item is not quoted, since it may be the secret itself.
                raise ValueError(
                    f"item {position} of env is not a variable's name. "
                    "Write the name alone, as in DB_PASSWORD."
                )
        self.env_files: EnvFiles | None = None
        if settings.files:
            from toolveto_dlp import _env_files

            home = self._environ.get("HOME") or str(Path("~").expanduser())
            self.env_files = _env_files.EnvFiles(
                settings.files, home=home, is_trusted=policy_is_trusted()
            )
        elif not (self._detectors or self._finders or self._env or settings.fields):
            raise ValueError(
                "detect is empty, so nothing would be found. "
                "Name a group, such as secrets or pii, or add fields, patterns, env or files."
            )

    @functools.cached_property
    def scanner(self) -> Scanner:
        # Variables are read at first use, after the load has checked that the policy is trusted.
        values = variable_values(self._env, self._environ)
        known = self.env_files.index if self.env_files else None
        return Scanner(self._detectors, self._finders, values, self._allow, known)


@attrs.frozen
class Detection:
    """The settings of a `dlp` rule that say what it looks for."""

    detect: tuple[str, ...] = ("secrets",)
    fields: tuple[ValuePath, ...] = ()
    patterns: Mapping[str, str] | tuple[str, ...] = attrs.field(default=(), hash=False)
    env: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    _sources: _Sources = attrs.field(init=False, repr=False, eq=False)

    @_sources.default
    def _check_settings(self) -> _Sources:
        return _Sources(self)

    @property
    def needs_trust(self) -> bool:
        """Whether the rule could hide a call from an approver, or read outside the project."""
        env_files = self._sources.env_files
        reads_outside = env_files and env_files.leaves_project
        return bool(self.fields or self.patterns or self.env or reads_outside)

    @property
    def is_slow(self) -> bool:
        return self._sources.is_slow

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
        # An exception's attributes are in the metadata, and it must keep its open files.
        metadata, found = scrub(metadata, path=("metadata",), spares_streams=error is not None)
        findings += found
    return Result(data, error, metadata) if findings else result, findings


def _may_have_mended_json(finding: Finding) -> bool:
    """Whether a hit held a quote or a backslash, without which its text may be valid JSON."""
    original = finding.original
    return isinstance(original, str) and ('"' in original or "\\" in original)
