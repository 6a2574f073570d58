"""What the sandbox needs to know of a git checkout, whose files the confined program can write."""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable, Iterable
from io import BufferedReader
from pathlib import Path

from toolveto_sandbox._view import lineage

# The checkout's own settings could name a program for git to run.
_HARMLESS = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "--literal-pathspecs")
_ENVIRON = {"GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": ""}
_SECONDS = 5
_REGULAR_MODES = (b"100644", b"100755")
_SHA1_DIGITS = 40
_WORK_TREE = re.compile(r"^\s*worktree = (.+)$", re.MULTILINE)


def checkout_of(path: str) -> str | None:
    """The top of the innermost checkout that holds a path."""
    return next((each for each in lineage(path) if os.path.lexists(f"{each}/.git")), None)


def repository_elsewhere(root: str) -> str | None:
    """Where a linked worktree or a submodule keeps its history.

    Anything inside can rewrite `.git`, so it must be a real repository outside the checkout, which
    names this checkout in return.
    """
    try:
        own = Path(root, _text(Path(root, ".git")).removeprefix("gitdir: ")).resolve()
        if own.parent.name == "worktrees":
            whole, named = own.parent.parent, (own / _text(own / "gitdir")).parent
        else:
            found = _WORK_TREE.search(_text(own / "config"))
            whole, named = own, own / (found[1] if found else "/")
        is_mutual = named.resolve() == Path(root) and not own.is_relative_to(root)
        is_real = (whole / "HEAD").is_file() and (whole / "objects").is_dir()
    except (OSError, ValueError):
        return None
    return str(whole) if is_mutual and is_real else None


class Index:
    """Asks git what it tracks. With no git, or on any fault, nothing counts as tracked.

    `git` gives the words that start it, in a sandbox: a checkout may lead it to a hidden one.
    """

    def __init__(self, git: Callable[[], list[str] | None]) -> None:
        self._git = git

    def tracked(self, paths: Iterable[str]) -> dict[str, str]:
        """The id of the text of each tracked file at or under these paths."""
        by_checkout: dict[str, list[str]] = {}
        for path in paths:
            if top := checkout_of(os.path.dirname(path)):
                by_checkout.setdefault(top, []).append(os.path.relpath(path, top))
        found = {}
        for top, names in by_checkout.items():
            for line in self._ask(top, "ls-files", "--stage", "-z", "--", *names).split(b"\0")[:-1]:
                facts, _, name = line.partition(b"\t")
                mode, blob, _ = facts.split()
                if mode in _REGULAR_MODES:
                    found[os.path.join(top, os.fsdecode(name))] = blob.decode()
        return found

    def text(self, path: str, blob: str) -> bytes:
        return self._ask(os.path.dirname(path), "cat-file", "blob", blob)

    def _ask(self, folder: str, *words: str) -> bytes:
        if not (git := self._git()):
            return b""
        command = [*git, "-C", folder, "-c", "safe.directory=*", *_HARMLESS, *words]
        try:
            return subprocess.check_output(
                command,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_ENVIRON,
                timeout=_SECONDS,
            )
        except (OSError, subprocess.SubprocessError):
            return b""


def is_blob(file: BufferedReader, blob: str) -> bool:
    """Whether a file holds just the text that has this id."""
    digest = hashlib.new("sha1" if len(blob) == _SHA1_DIGITS else "sha256")
    digest.update(b"blob %d\0" % os.fstat(file.fileno()).st_size)
    return hashlib.file_digest(file, lambda: digest).hexdigest() == blob


def _text(path: Path) -> str:
    if not path.is_file():  # A pipe would never end.
        raise FileNotFoundError(path)
    return os.fsdecode(path.read_bytes()).strip()
