"""The user's list of trusted project policies, each with the texts that were trusted."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolveto import Policy, PolicyError, PolicyText
from toolveto_common.errors import InputError
from toolveto_common.files import config_folder, is_present, replace_file
from toolveto_common.watching import Watch, signature, when_still

__all__ = ["Texts", "grant", "is_listed", "revoke", "trust_file", "trusted_texts"]

#: A policy's file and all that it includes but packs, each by the path that it was read from.
Texts = tuple[tuple[Path, PolicyText], ...]

_VERSION = 2


def trust_file() -> Path:
    return config_folder() / "trusted.json"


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
    """Raises InputError if the list cannot be read."""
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
    folder = config_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(folder):
        before = _read()
        entries = _migrate(before) if isinstance(before, list) else dict(before)
        yield entries
        if entries != before:
            trusted = {location: _spell(entries[location]) for location in sorted(entries)}
            content = json.dumps({"version": _VERSION, "trusted": trusted}, indent=2)
            replace_file(trust_file(), content + "\n", mode=0o600)


def _migrate(locations: list[str]) -> dict[str, Texts]:
    """Version 1 trusted whatever was at a path. What is there now is kept, and no later edit."""

    def read(location: str, watch: Watch) -> Texts:
        if Path(location).is_file():
            # The loader reads on past a fault, such as a variable that only the agent has.
            with contextlib.suppress(PolicyError):
                Policy.from_file(location, read=watch.read)
        return tuple(watch.texts.items())

    return {location: when_still(functools.partial(read, location)) for location in locations}


def _spell(texts: Texts) -> list[dict[str, str]]:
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
    return {location: tuple(_file(path, each) for each in v) for location, v in trusted.items()}


def _file(trust_list: Path, entry: Any) -> tuple[Path, PolicyText]:
    match entry:
        case {"path": str(path), "real_path": str(real_path), "text": str(text)}:
            return Path(path), PolicyText(text, Path(real_path))
    raise _damaged(trust_list, "a file in it lacks its path, real_path or text")


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path}: the list of trusted policies is damaged ({cause}). "
        "Repair it, or delete it and run `toolveto trust` again in each project."
    )


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Without this, two commands at once could bring a revoked entry back."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
