"""The user's list of trusted project policies, each with the texts that were trusted."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from toolveto import Policy, PolicyError, PolicyText
from toolveto.watching import Watch, signature, when_still
from toolveto_common.errors import InputError
from toolveto_common.files import config_folder, is_present, replace_file

POLICY_NAME = "toolveto.toml"

#: A policy's file its includes and its bases, but no packs, each by the path it was read from.
Texts = tuple[tuple[Path, PolicyText], ...]

_VERSION = 2
_LONGEST_GIT_POINTER = 8192


class Worktree(NamedTuple):
    """A linked git worktree that its repository knows of."""

    folder: Path
    main_checkout: Path
    #: The file in the repository that points back to the worktree.
    registration: Path


class Trust(NamedTuple):
    """The trusted texts that hold for one policy file."""

    path: Path
    texts: Texts
    #: Set if the folder that was asked about has this trust through its main checkout.
    worktree: Worktree | None = None

    @property
    def granted_to(self) -> Path:
        """The file for which the user ran `toolveto trust`."""
        return self.in_main_checkout(self.path)

    @property
    def is_inherited(self) -> bool:
        """Whether the file is a worktree's copy of the one that was trusted."""
        return self.granted_to != self.path

    @property
    def rests_on(self) -> tuple[Path, ...]:
        """The files of git's that give a worktree this trust."""
        return (self.worktree.folder / ".git", self.worktree.registration) if self.worktree else ()

    def in_main_checkout(self, path: Path) -> Path:
        """The main checkout's counterpart of a path in the worktree. Others stay as they are."""
        tree = self.worktree
        return _moved(path, tree.folder, tree.main_checkout) if tree else path

    def on_disk(self, path: Path) -> Path:
        """Where a file is. A path that leads out of a worktree starts at the main checkout."""
        tree = self.worktree
        leads_out = tree and not Path(os.path.normpath(path)).is_relative_to(tree.folder)
        return self.in_main_checkout(path) if leads_out else path

    def read(self, path: Path) -> PolicyText:
        """A file's trusted text. Raises ValueError if it has none."""
        if text := dict(self.texts).get(path):
            return text
        raise ValueError("is not one of the files that were trusted. Run `toolveto trust`.")


def trust_file() -> Path:
    """The file that holds the list."""
    return config_folder() / "trusted.json"


def nearest_trust(folders: Sequence[Path]) -> Trust | None:
    """The trust of the first of some resolved folders, each above the last, that has any.

    A git worktree has its main checkout's, or else `git worktree add` would shake a policy off.
    """
    trusted = trusted_texts()
    worktrees = list(filter(None, map(worktree_at, folders))) if trusted else []
    for path in (folder / POLICY_NAME for folder in folders):
        if texts := trusted.get(str(path)):
            return Trust(path, texts)
        for tree in (each for each in worktrees if path.is_relative_to(each.folder)):
            if texts := trusted.get(str(_moved(path, tree.folder, tree.main_checkout))):
                return Trust(path, _as_in_worktree(texts, tree), tree)
    for tree in worktrees:
        for path in (folder / POLICY_NAME for folder in tree.main_checkout.parents):
            if texts := trusted.get(str(path)):
                return Trust(path, texts, tree)
    return None


def worktree_at(folder: Path) -> Worktree | None:
    """The worktree whose top is this folder, if the repository that it names names it back.

    Anyone can write a `.git` file, but only the repository's owner can write the way back. So the
    repository is found from where that answer lies, and not from git's `commondir` file.
    """
    entry = _follow_pointer(folder / ".git", "gitdir: ")
    if entry is None or entry.parts[-3:-1] != (".git", "worktrees"):
        return None
    registration = entry / "gitdir"
    if _follow_pointer(registration, "") != folder / ".git":
        return None
    return Worktree(folder, entry.parents[2], registration)


def _follow_pointer(file: Path, prefix: str) -> Path | None:
    """The resolved path that one of git's one-line files gives, or None if it is no such file."""
    found = signature(file)
    if not found or not found.is_file or found.size > _LONGEST_GIT_POINTER:
        return None
    try:
        line = os.fsdecode(file.read_bytes()).rstrip("\r\n")
        return Path(os.path.realpath(file.parent / line.removeprefix(prefix)))
    except (OSError, ValueError):
        return None


def _as_in_worktree(texts: Texts, tree: Worktree) -> Texts:
    """The main checkout's texts, at the worktree's paths.

    Includes and bases also stay at their own, in case the policy names them by an absolute path.
    """
    move = functools.partial(_moved, old=tree.main_checkout, new=tree.folder)
    moved = {move(path): PolicyText(file.text, move(file.real_path)) for path, file in texts}
    return tuple((dict(texts[1:]) | moved).items())


def _moved(path: Path, old: Path, new: Path) -> Path:
    return new / path.relative_to(old) if path.is_relative_to(old) else path


def trusted_texts() -> Mapping[str, Texts]:
    """Each listed policy's texts, by its path with the folder resolved. Raises InputError.

    A policy has none if its file was missing when a version 1 list was migrated.
    """
    entries = _read()
    if not isinstance(entries, list):
        return entries
    try:
        with _editing() as migrated:
            return migrated
    except InputError as error:
        raise InputError(
            f"the list of trusted policies must be upgraded once, to hold their texts: {error}"
        ) from None


def is_listed(policy: Path) -> bool:
    """Whether a policy is on the list. Raises InputError if the list cannot be read."""
    return _location(policy) in trusted_texts()


def grant(policy: Path, texts: Mapping[Path, PolicyText]) -> None:
    """Trust these texts for a policy, in place of any earlier ones."""
    with _editing() as entries:
        entries[_location(policy)] = tuple(texts.items())


def revoke(policy: Path) -> bool:
    """Take a policy off the list. Returns whether it was there."""
    with _editing() as entries:
        return entries.pop(_location(policy), None) is not None


def _location(policy: Path) -> str:
    # Only the folder is resolved: a link to a trusted file elsewhere must not borrow its trust.
    return str(policy.parent.resolve() / policy.name)


@contextlib.contextmanager
def _editing() -> Iterator[dict[str, Texts]]:
    """The entries, which are written back if they change or are from version 1."""
    from filelock import FileLock  # It imports asyncio, and most commands only read the list.

    config_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    # Without the lock, two commands at once could bring a revoked entry back.
    with FileLock(trust_file().with_suffix(".lock"), mode=0o600):
        before = _read()
        entries = _migrate(before) if isinstance(before, list) else dict(before)
        yield entries
        if entries != before:
            trusted = {location: _as_json(entries[location]) for location in sorted(entries)}
            content = json.dumps({"version": _VERSION, "trusted": trusted}, indent=2)
            replace_file(trust_file(), content + "\n", mode=0o600)


def _migrate(locations: list[str]) -> dict[str, Texts]:
    """Entries for a version 1 list, which held only paths: each gets the text that is there now."""

    def read(location: str, watch: Watch) -> Texts:
        if Path(location).is_file():
            # The loader reads on past a fault, such as a variable that only the agent has.
            with contextlib.suppress(PolicyError):
                Policy.from_file(location, read=watch.read)
        return tuple(watch.texts.items())

    return {location: when_still(functools.partial(read, location)) for location in locations}


def _as_json(texts: Texts) -> list[dict[str, str]]:
    return [
        {"path": str(path), "real_path": str(file.real_path), "text": file.text}
        for path, file in texts
    ]


def _read() -> Mapping[str, Texts] | list[str]:
    """The entries, or the locations in a version 1 list."""
    path = trust_file()
    return _parse(path, signature(path)) if is_present(path) else {}


@functools.lru_cache(maxsize=1)  # Every hook asks, and the list grows with each project.
def _parse(path: Path, _signature: object) -> Mapping[str, Texts] | list[str]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Check its permissions."
        ) from None
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not valid JSON: {error}") from None
    if not isinstance(content, dict) or type(content.get("version")) is not int:
        raise _damaged(path, "it has no version")
    version, trusted = content["version"], content.get("trusted")
    if version not in (1, _VERSION):
        raise InputError(
            f"{path}: has version {version}, and the newest known is {_VERSION}. Upgrade toolveto."
        )
    if version == 1:
        if not isinstance(trusted, list) or not all(isinstance(each, str) for each in trusted):
            raise _damaged(path, '"trusted" is not a list of paths')
        return trusted
    if not isinstance(trusted, dict) or not all(isinstance(v, list) for v in trusted.values()):
        raise _damaged(path, '"trusted" does not give a list of files for each path')
    return {
        location: tuple(_from_json(path, each) for each in v) for location, v in trusted.items()
    }


def _from_json(trust_list: Path, entry: Any) -> tuple[Path, PolicyText]:
    match entry:
        case {"path": str(path), "real_path": str(real_path), "text": str(text)}:
            return Path(path), PolicyText(text, Path(real_path))
    raise _damaged(trust_list, "a file in it lacks its path, real_path or text")


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path}: the list of trusted policies is damaged ({cause}). "
        "Repair it, or delete it and run `toolveto trust` again in each project."
    )
