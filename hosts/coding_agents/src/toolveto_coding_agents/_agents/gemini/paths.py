"""The files that Gemini may take a path for. It repairs one after the hook has judged it."""

import collections
import functools
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from toolveto_coding_agents._named_files import is_hidden, open_named

_MOST_DECODINGS = 8
# Gemini looks in 50 folders, but skips those that git ignores, so it can reach further than that.
_MOST_FOLDERS = 5000
_LISTED_FOLDERS = re.compile(r"\*\*Workspace Directories:\*\*\n((?:  - .*\n)+)")


def forms_of(path: str) -> list[str]:
    """A path as it is, without a leading @ or any NUL, and with its %-escapes undone."""
    clean = path.replace("\0", "")
    stripped = clean[1:].lstrip("/\\") if clean.startswith("@") else ""
    forms = list(dict.fromkeys([path, clean, stripped or clean]))
    for _ in range(_MOST_DECODINGS):  # Each step of a tool decodes the path once more.
        forms = list(dict.fromkeys([*forms, *map(unquote, forms)]))
    return forms


def found_elsewhere(forms: list[str], cwd: str, transcript: str | None) -> list[str]:
    """The files of the workspace that `replace` may edit in place of one that is not there."""
    missing = [each for each in forms if not os.path.exists(os.path.join(cwd, each))]  # noqa: PTH110, PTH118
    if forms[0] not in missing or Path(forms[0]).is_absolute():
        return []
    endings = tuple(each.replace("\\", "/") for each in missing)
    names = {each.rpartition("/")[2] for each in endings}
    entries = _entries_in([cwd, *workspace_folders(transcript)])
    named = (entry.path for entry in entries if entry.name in names and not is_hidden(entry.path))
    return [path for path in named if path.replace("\\", "/").endswith(endings)]


def workspace_folders(transcript: str | None) -> list[str]:
    """The folders of a session's workspace, which only its transcript tells."""
    folders: list[str] = []
    try:
        with io.TextIOWrapper(open_named(transcript or ""), "utf-8", "replace") as lines:
            for line in lines:
                if "Workspace Directories" in line or '"directories"' in line:
                    folders += _folders_in(line)
    except OSError:
        return []
    return list(dict.fromkeys(folders))


def _folders_in(line: str) -> list[str]:
    try:
        record = json.loads(line)
    except ValueError:  # Gemini is still writing it.
        return []
    match record:
        case {"$set": {"directories": [*folders]}} | {"directories": [*folders]}:
            return list(map(str, folders))
        case {"type": "user", "content": [{"text": str(text)}, *_]}:
            listed = "".join(_LISTED_FOLDERS.findall(text))
            return [each.removeprefix("  - ") for each in listed.splitlines()]
    return []


@functools.lru_cache(maxsize=64)
def editor_folders(folders: tuple[str, ...], _session: str | None) -> tuple[str, ...]:
    """Where a relative path may start under an editor: the checkout that holds its open file."""
    checkouts = (
        str(Path(each.path).parent) for each in _entries_in(folders) if each.name == ".git"
    )
    return tuple(dict.fromkeys([*folders, *checkouts]))


def _entries_in(folders: Iterable[str]) -> Iterator[os.DirEntry[str]]:
    """What is in and below each folder, nearest first, as far as Gemini could look."""
    for start in dict.fromkeys(folders):
        queue, left = collections.deque([start]), _MOST_FOLDERS
        while queue and left:
            left -= 1
            try:
                with os.scandir(queue.popleft()) as scan:
                    entries = list(scan)
            except (OSError, ValueError):
                continue
            yield from entries
            inner = (each for each in entries if each.is_dir(follow_symlinks=False))
            queue.extend(each.path for each in inner if each.name != ".git")
