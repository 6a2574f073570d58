"""The files inside an `apply_patch` text, each as a portable `write` or `edit`."""

import itertools
import os
import re
from collections.abc import Iterator

from toolveto_coding_agents._dialects import BadEvent, Json

# Looser than the hosts' parsers, which trim a header's line: a file too many is the safe side.
_HEADER = re.compile(r"^[^\S\n]*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$", re.M)
_PROGRAM = re.compile("apply_?patch")
_BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_QUOTED = r"""'([^'\n]*)'|"([^"\n]*)"|\\(.)"""
_CD = re.compile(rf"""\b(?:cd|pushd)\s+(?:-\S*\s+)*(?P<word>(?:{_QUOTED}|[^\s;&|()'"])++)""")
_THEN_APPLIES = re.compile(r"\s*&&\s*apply_?patch")
_HOME = re.compile(r"^\$(?:HOME\b|\{HOME\})")
_MOST_MOVES = 16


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
