"""The last good bundle of a URL, kept in the user's state folder."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import attrs
from platformdirs.unix import Unix

from toolveto_bundles._format import MAX_BYTES, Signed, verified

_LOCK_SECONDS = 2.0

_log = logging.getLogger("toolveto")
#: What this process has kept, by file. It serves where the folder cannot be written, and where
#: another process has kept a release that does not load in this one.
_in_memory: dict[Path, Signed] = {}


def folder_for(url: str) -> Path:
    try:
        state = Unix("toolveto").user_state_path
    except RuntimeError:  # The user has no home, as in many containers. Nothing can be kept.
        state = Path(os.devnull).absolute()
    return state / "bundles" / _short_digest(url)


@attrs.frozen
class Kept:
    """The good bundles of one URL.

    Each key has its own file, so that a key that is struck off takes its serial with it, and so
    that policies which list different keys do not overwrite each other's.
    """

    folder: Path
    public_keys: tuple[str, ...]
    name: str | None

    def newest_first(self) -> list[Signed]:
        """The last good bundle on disk, and the one in this process if that is another."""
        on_disk = _newest(map(self._on_disk, self.public_keys))
        own = _newest(self._if_named(_in_memory.get(self._file(key))) for key in self.public_keys)
        found = [own] if own == on_disk else [own, on_disk]
        return sorted(filter(None, found), key=lambda each: -each.bundle.serial)

    def keep(self, signed: Signed) -> None:
        """Record a bundle that has loaded. A folder that cannot be written is only logged."""
        file = self._file(signed.public_key)
        was_kept = _in_memory.get(file) == signed
        _in_memory[file] = signed
        try:
            if self._supersedes(signed):
                self._write(file, signed)
        except OSError as error:
            if not was_kept:
                _log.warning(
                    "%s cannot be written (%s), so the next start needs the bundle's server. "
                    "Set XDG_STATE_HOME to a folder that can be written.",
                    *(file, error.strerror or "it is locked"),
                )

    def _write(self, file: Path, signed: Signed) -> None:
        from filelock import FileLock  # It is slow to import, and most loads write nothing.

        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / "lock", timeout=_LOCK_SECONDS):
            if self._supersedes(signed):  # A process that lags must not undo a newer release.
                with (draft := self.folder / "draft").open("wb") as output:
                    output.write(signed.content)
                    output.flush()
                    os.fsync(output.fileno())
                draft.replace(file)

    def _supersedes(self, signed: Signed) -> bool:
        held = self._on_disk(signed.public_key)
        return not held or held.bundle.serial < signed.bundle.serial

    def _on_disk(self, key: str) -> Signed | None:
        with contextlib.suppress(OSError, ValueError), self._file(key).open("rb") as file:
            return self._if_named(verified(file.read(MAX_BYTES), [key]))
        return None

    def _if_named(self, signed: Signed | None) -> Signed | None:
        return signed if signed and self.name in (None, signed.bundle.name) else None

    def _file(self, key: str) -> Path:
        return self.folder / f"{_short_digest(key)}.bundle"


def _newest(found: Iterator[Signed | None]) -> Signed | None:
    return max(filter(None, found), key=lambda each: each.bundle.serial, default=None)


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
