"""What a git command's operands are on disk: single files, or refs that others rely on."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from toolveto_shell._bash.words import has_hole
from toolveto_shell._command import Command

_PATHSPEC_SYNTAX = re.compile(r"^:|[*?\[\\]")
_EXTENSION = re.compile(r"[^/.]\.[A-Za-z]\w*$")
_PACKED_TAG = re.compile(r" refs/tags/(\S+)")
_REMOTE_HEAD = re.compile(r"ref: refs/remotes/[^/]+/(\S+)")
_BRANCH_PREFIX = re.compile(r"^(refs/)?heads/")


def names_only_files(command: Command) -> bool:
    """Whether each operand is one literal file: no folder, pattern or commit."""
    call, folders = command.chain[-1], _folders(command)
    allowed = call.facts.named_files_with
    if not folders or not call.arguments or any(names[0] not in allowed for names, _ in call.given):
        return False
    words = [each.word for each in call.arguments]
    texts = [word.text for word in call.words]
    # An operand before `--` is a commit.
    if "--" in texts and len(words) != len(texts) - texts.index("--") - 1:
        return False
    return all(
        not (word.computed or _PATHSPEC_SYNTAX.search(word.text)) and _is_file(folder, word.text)
        for word in words
        for folder in folders
    )


def may_push_shared_ref(command: Command) -> bool:
    """Whether a refspec may name one of the repository's tags, or a remote's default branch."""
    call, folders = command.chain[-1], _folders(command)
    if not folders or "^--git-dir" in call.flags:
        return True
    ends = (each.word.text.rpartition(":")[2] for each in call.arguments[1:])
    names = {_BRANCH_PREFIX.sub("", end) for end in ends}
    try:
        return any(not names.isdisjoint(_shared_refs(Path(folder))) for folder in folders)
    except (OSError, ValueError):
        return True


def _folders(command: Command) -> list[str]:
    """The folders that it may run in. None at all, if one is not known."""
    if any(map(has_hole, command.folders)):
        return []
    return [os.path.join(command.line.locator.cwd, each) for each in command.folders]


def _is_file(folder: str, name: str) -> bool:
    path = os.path.join(folder, name)
    # One side of a conflict may have deleted the file.
    return os.path.isfile(path) or (not os.path.lexists(path) and bool(_EXTENSION.search(name)))


def _shared_refs(folder: Path) -> Iterator[str]:
    folder = Path(os.path.realpath(folder))
    git = next((at / ".git" for at in (folder, *folder.parents) if (at / ".git").exists()), None)
    if git is None:
        return
    if git.is_file():
        git = git.parent / _text(git).removeprefix("gitdir: ")
    git /= _text(git / "commondir")
    for head in git.glob("refs/remotes/*/HEAD"):
        yield from _REMOTE_HEAD.findall(_text(head))
    yield from _PACKED_TAG.findall(_text(git / "packed-refs"))
    yield from glob.iglob("**", root_dir=git / "refs" / "tags", recursive=True)


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).strip() if path.is_file() else ""
