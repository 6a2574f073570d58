"""The user's list of project policies that may stand in for their own."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from toolveto_cli.errors import InputError
from toolveto_cli.files import config_folder, is_present, replace_file

__all__ = ["is_trusted", "set_trust", "trust_file"]

_VERSION = 1


def trust_file() -> Path:
    return config_folder() / "trusted.json"


def is_trusted(policy: Path) -> bool:
    """Raises InputError if the list cannot be read."""
    return _location(policy) in _read()


def set_trust(policy: Path, trusted: bool) -> bool:
    """Add a policy to the list or take it off. Returns whether that changed anything."""
    folder = config_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(folder):
        before = _read()
        after = before | {_location(policy)} if trusted else before - {_location(policy)}
        if after != before:
            content = {"version": _VERSION, "trusted": sorted(after)}
            replace_file(trust_file(), json.dumps(content, indent=2) + "\n", mode=0o600)
    return after != before


def _location(policy: Path) -> str:
    # Only the folder is resolved: a link to a trusted file elsewhere must not borrow its trust.
    return str(policy.parent.resolve() / policy.name)


def _read() -> frozenset[str]:
    path = trust_file()
    if not is_present(path):
        return frozenset()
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
    if content["version"] != _VERSION:
        raise InputError(
            f"{path}: has version {content['version']}, and only {_VERSION} is known. "
            "Upgrade toolveto."
        )
    locations = content.get("trusted")
    if not isinstance(locations, list) or not all(isinstance(each, str) for each in locations):
        raise _damaged(path, '"trusted" is not a list of paths')
    return frozenset(locations)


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
