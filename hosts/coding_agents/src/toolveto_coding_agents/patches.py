"""The files inside an `apply_patch` text, each as a portable `write` or `edit`."""

import re
from collections.abc import Iterator

from toolveto_coding_agents.dialects import Json

# Looser than the hosts' parsers, which trim a header's line: a file too many is the safe side.
_HEADER = re.compile(r"^[^\S\n]*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$", re.M)
_PROGRAM = re.compile("apply_?patch")
# The one thing that Codex lets stand before the program.
_CD = re.compile(r"""\bcd\s+(?:'([^'\n]*)'|"([^"\n]*)"|([^\s&]+))\s*&&\s*apply_?patch""")


def folder_of_patch(command: str) -> str | None:
    """Where a shell command applies a patch, from its own folder. None if it applies none."""
    before, begins, _ = command.partition("*** Begin Patch")
    if not (begins and _PROGRAM.search(command)):
        return None
    moved = _CD.search(before)
    return "".join(moved.groups("")) if moved else ""


def files_in(patch: str) -> Iterator[tuple[str, Json]]:
    _, *parts = _HEADER.split(patch)
    for action, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        path, added = name.strip(), _lines(body, "+")
        if action == "Update File":
            yield "edit", {"path": path, "old_string": _lines(body, "-"), "new_string": added}
        else:
            yield "write", {"path": path, "content": added}


def _lines(body: str, sign: str) -> str:
    return "".join(f"{line[1:]}\n" for line in body.split("\n") if line.startswith(sign))
