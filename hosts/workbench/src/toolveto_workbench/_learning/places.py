"""The folder of a path and the host of a URL, as values that give nothing away."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from toolveto import Call
from toolveto_shell.analysis import from_file_url, portable, tidy
from toolveto_workbench._learning.privacy import Privacy
from toolveto_workbench._learning.vocabulary import PERSON, mentions

PROJECT = "./"
_HOMES = (["home"], ["Users"], ["var", "home"], ["mnt", "c", "Users"])
#: How many folders to keep below each starting point.
_DEPTHS = {".": 1, "": 3}
_DEPTH_IN_HOME = 2
_MANY_SIBLINGS = 4
_DOCUMENT = re.compile(r"[^.].*(\.[a-z][a-z0-9]{0,4})")
_TOO_BROAD = re.compile(r"^[./~]*$|(home|Users)/\*$|^/(etc|root|usr|var)(/lib)?$|/\.[^/]*$")


def folder_of(text: str, call: Call, privacy: Privacy) -> str | None:
    """A glob for the path's folder. None if only a whole home or disk would cover it."""
    start, names = _split(portable(from_file_url(text)), call)
    if start == "." and (not names or (len(names) == 1 and _is_file(names[0]))):
        return PROJECT
    is_home = start == "~" or start.endswith("*")
    if is_home and len(names) == 1 and (document := _DOCUMENT.fullmatch(names[0])):
        return f"{start}/*{document[1]}"
    # A file's folder stands for it, unless that folder holds too much to give away.
    folder = "/".join([start, *names[:-1]])
    if not _TOO_BROAD.search(folder) and (_is_file(names[-1]) or not privacy.allows(names[-1])):
        names = names[:-1]
    kept = masked(names[: _DEPTHS.get(start, _DEPTH_IN_HOME)], privacy)
    if not kept or kept[0] == "*":
        return PROJECT if start == "." else None
    is_too_broad = kept[-1] == "*" and _TOO_BROAD.search("/".join([start, *kept[:-1]]))
    return None if is_too_broad else "/".join([start, *kept])


def masked(names: Sequence[str], privacy: Privacy) -> list[str]:
    """The names of a path, with `*` for each that is private or is in a folder of people."""
    return [
        name if privacy.allows(name) and not _holds_people(parent) else "*"
        for parent, name in zip(["", *names], names, strict=False)
    ]


def fewest(folders: Sequence[str]) -> list[str]:
    """The folders with a parent in place of many siblings, and none inside another."""
    parents = Counter(posixpath.dirname(folder) for folder in folders)
    crowded = [p for p, n in parents.items() if n >= _MANY_SIBLINGS and not _TOO_BROAD.search(p)]
    kept = sorted({*folders, *crowded})
    prefixes = [folder.rstrip("/") + "/" for folder in kept]
    return [f for f in kept if not any(f != p and f.startswith(p) for p in prefixes)]


def host_of(text: str, privacy: Privacy) -> str | None:
    """A URL's host. None for a private one, since a wildcard would admit a stranger's."""
    try:
        name = urlsplit(text if "://" in text else f"//{text}").hostname or ""
        host = name.rstrip(".").encode("idna").decode()
    except ValueError:
        return None
    # As a value, "private" means every private address.
    return host if host != "private" and privacy.allows_host(host) else None


def _split(path: str, call: Call) -> tuple[str, list[str]]:
    """Where a path starts, which is the project, a home or the disk, and its names from there."""
    if path == "~" or path.startswith("~/"):
        path = portable(str(Path.home())) + path[1:]
    elif path.startswith("~"):
        return "", []
    path = tidy(posixpath.join(portable(call.cwd or ""), path))
    names = [name for name in path.split("/") if name not in ("", ".")]
    root = tidy(portable(call.root or "/")).rstrip("/")
    if root and f"{path}/".startswith(f"{root}/"):
        return ".", path[len(root) :].split("/")[1:]
    if not path.startswith("/"):
        ups = names.count("..")
        return "/".join(names[:ups]) or ".", names[ups:]
    own_home = portable(str(Path.home())).strip("/").split("/")
    if names[: len(own_home)] == own_home:
        return "~", names[len(own_home) :]
    for homes in _HOMES:
        if names[: len(homes)] == homes:
            return "/".join(["", *homes, "*"]), names[len(homes) + 1 :]
    return "", names


def _is_file(name: str) -> bool:
    return "." in name or name.endswith("file") or name.isupper()


def _holds_people(folder: str) -> bool:
    is_plural = folder.endswith("s") or folder == "people"
    return folder == "home" or (is_plural and mentions(folder, PERSON))
