"""The files that a call touches without naming each: those in a patch, or matched by a glob."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from toolveto_coding_agents._events import BadEvent, Json
from toolveto_coding_agents._named_files import is_hidden

# This pattern is looser than the hosts' parsers, since judging a file too many is safe.
_HEADER = re.compile(r"^[^\S\n]*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$", re.M)
_PROGRAM = re.compile("apply_?patch")
_BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_QUOTED = r"""'([^'\n]*)'|"([^"\n]*)"|\\(.)"""
_CD = re.compile(rf"""\b(?:cd|pushd)\s+(?:-\S*\s+)*(?P<word>(?:{_QUOTED}|[^\s;&|()'"])++)""")
_THEN_APPLIES = re.compile(r"\s*&&\s*apply_?patch")
_HOME = re.compile(r"^\$(?:HOME\b|\{HOME\})")
_MOST_MOVES = 16

_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_MOST_FILES = 10_000
_USUALLY_IGNORED = frozenset({".git", ".venv", "node_modules"})


def folders_of_patch(command: str) -> list[str]:
    """Each folder, from its own, in which a shell command may apply a patch. Raises BadEvent."""
    # A backslash joins two lines, but not in a comment or after another, so both readings count.
    readings = dict.fromkeys([command, command.replace("\\\n", "")])
    return list(dict.fromkeys(folder for each in readings for folder in _folders_in(each)))


def _folders_in(command: str) -> list[str]:
    before, begins, _ = command.rpartition(_BEGIN)
    if not (begins and _PROGRAM.search(command)):
        return []
    moves = list(_CD.finditer(_outside_patches(before)))
    if len(moves) > _MOST_MOVES:
        raise BadEvent("the command changes folder too often. Apply the patch in its own call.")
    targets = [_folder_named(move["word"]) for move in moves]
    is_simple = len(moves) == 1 and len(_PROGRAM.findall(before)) == 1 and "|" not in before
    if is_simple and _BEGIN not in before and _THEN_APPLIES.match(before, moves[0].end()):
        return targets
    # A `cd` may fail, or hold only in a subshell.
    return list(dict.fromkeys(["", *targets, *itertools.accumulate(targets, os.path.join)]))


def files_in(patch: str) -> Iterator[tuple[str, Json]]:
    _, *parts = _HEADER.split(patch)
    for action, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        path, added = name.strip(), _lines(body, "+")
        if action == "Update File":
            yield "edit", {"path": path, "old_string": _lines(body, "-"), "new_string": added}
        else:
            yield "write", {"path": path, "content": added}


def _outside_patches(command: str) -> str:
    first, *others = command.split(_BEGIN)
    return "\n".join([first, *(each.partition(_END)[2] for each in others)])


def _folder_named(word: str) -> str:
    plain = re.sub(_QUOTED, lambda quoted: "".join(quoted.groups("")), word)
    return os.path.expanduser(_HOME.sub("~", plain))  # noqa: PTH111 (Path's raises on ~nobody.)


def _lines(body: str, sign: str) -> str:
    return "".join(f"{line[1:]}\n" for line in body.split("\n") if line.startswith(sign))


def files_matching(patterns: list[str], folder: str | None, *, skips_ignored: bool) -> list[str]:
    """The patterns, and what they match, hidden files included. Raises BadEvent."""
    plain = _without_braces(patterns)
    matches = (path for each in plain for path in _matches(each, folder, skips_ignored))
    return list(dict.fromkeys([*plain, *_limited(matches)]))


def files_named(search_filter: str, folder: str) -> list[str]:
    """The files that a search's filter singles out, as `.env*` does and `*.py` does not."""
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
        if skipped.isdisjoint(PurePath(path).parts) and not is_hidden(PurePath(folder or "", path)):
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
    found = list(itertools.islice(paths, _MOST_FILES + 1))
    if len(found) > _MOST_FILES:
        raise BadEvent(f"the call's patterns match over {_MOST_FILES:,} files. Narrow them.")
    return found
