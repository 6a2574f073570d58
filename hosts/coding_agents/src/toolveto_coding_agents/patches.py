"""The files inside an `apply_patch` text, each as a portable `write` or `edit`."""

import re
from collections.abc import Iterator

from toolveto_coding_agents.dialects import Json

# Looser than the hosts' parsers, which trim a header's line: a file too many is the safe side.
_HEADER = re.compile(r"^[^\S\n]*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$", re.M)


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
