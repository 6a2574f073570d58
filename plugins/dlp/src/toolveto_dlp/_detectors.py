"""The detectors that a rule can name."""

import difflib
import functools
import pkgutil
import tomllib
from collections.abc import Sequence

import attrs

from toolveto_dlp._checks import CHECKS, Check


@attrs.frozen
class Detector:
    """One table of detectors.toml, which explains the fields."""

    name: str
    group: str
    pattern: str
    hint: str
    check: Check | None


@functools.cache
def known_detectors() -> tuple[Detector, ...]:
    groups = tomllib.loads((pkgutil.get_data("toolveto_dlp", "detectors.toml") or b"").decode())
    return tuple(
        Detector(
            name,
            group,
            table["pattern"],
            # In the raw text, the n of a written "\n" would spoil the word boundary.
            table.get("hint", table["pattern"].removeprefix(r"\b")),
            CHECKS[table["check"]] if "check" in table else None,
        )
        for group, tables in groups.items()
        for name, table in tables.items()
    )


def choose_detectors(names: Sequence[str]) -> tuple[Detector, ...]:
    """The detectors that these names of groups and detectors stand for."""
    known = known_detectors()
    groups = list(dict.fromkeys(detector.group for detector in known))
    singles = sorted(detector.name for detector in known)
    choices = f"Groups: {', '.join(groups)}. Detectors: {', '.join(singles)}."
    if not names:
        raise ValueError(f"detect is empty, so nothing would be found. Name some. {choices}")
    if unknown := [name for name in names if name not in groups + singles]:
        nearest = difflib.get_close_matches(unknown[0].lower(), groups + singles, n=1)
        guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
        raise ValueError(f"unknown detector {', '.join(map(repr, unknown))}. {guess}{choices}")
    return tuple(each for each in known if each.name in names or each.group in names)
