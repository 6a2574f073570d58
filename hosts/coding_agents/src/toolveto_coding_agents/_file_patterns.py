"""The files that a tool's glob patterns reach, as the hosts' own glob libraries read them."""

import glob
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from toolveto_coding_agents._dialects import BadEvent

_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_MOST = 10_000
_USUALLY_IGNORED = frozenset({".git", ".venv", "node_modules"})


def files_matching(patterns: list[str], folder: str | None, *, skips_ignored: bool) -> list[str]:
    """The patterns, and what they match, hidden files included. Raises BadEvent."""
    plain = _without_braces(patterns)
    matches = (path for each in plain for path in _matches(each, folder, skips_ignored))
    return list(dict.fromkeys([*plain, *_limited(matches)]))


def files_named(search_filter: str, folder: str) -> list[str]:
    """Those that a search's filter singles out, as `.env*` does and `*.py` does not."""
    # Claude Code also splits a filter at commas.
    patterns = ",".join(_without_braces(search_filter.split())).split(",")
    forms = (each.rstrip("*") for each in patterns)
    names = (each.lstrip("/") for each in forms if not each.startswith("!"))
    return [str(PurePath(folder, n)) for n in names if n and not glob.has_magic(PurePath(n).name)]


def _matches(pattern: str, folder: str | None, skips_ignored: bool) -> Iterator[str]:
    skipped = _USUALLY_IGNORED.difference(PurePath(pattern).parts) if skips_ignored else frozenset()
    # Path.glob refuses an absolute pattern.
    paths = glob.iglob(pattern, root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    for path in paths:
        if skipped.isdisjoint(PurePath(path).parts):
            yield path


def _without_braces(patterns: list[str]) -> list[str]:
    return list(dict.fromkeys(_limited(form for each in patterns for form in _forms(each))))


def _forms(pattern: str) -> Iterator[str]:
    if found := _BRACES.search(pattern):
        for choice in found[1].split(","):
            yield from _forms(pattern[: found.start()] + choice + pattern[found.end() :])
    else:
        yield pattern


def _limited(paths: Iterable[str]) -> list[str]:
    found = list(itertools.islice(paths, _MOST + 1))
    if len(found) > _MOST:
        raise BadEvent(f"the call's patterns match over {_MOST:,} files. Narrow them.")
    return found
