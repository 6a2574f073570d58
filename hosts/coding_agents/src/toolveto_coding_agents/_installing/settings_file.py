"""An agent's settings file, read as it was saved and written back the same way."""

from __future__ import annotations

import contextlib
import difflib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import attrs

from toolveto_coding_agents._installing.json_edits import JsonText
from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.files import is_present, replace_file
from toolveto_common.text import decode_text, encoding_of, printable

_MAX_BYTES = 8 * 1024 * 1024
_BOM = "\ufeff"


@attrs.frozen
class SettingsFile:
    """A settings file's path, and its content when it was read."""

    path: Path
    #: None if there is no such file.
    content: bytes | None = attrs.field(repr=False)

    @staticmethod
    def read(path: Path) -> SettingsFile:
        if not is_present(path):
            return SettingsFile(path, None)
        if not path.is_file():
            raise InputError(f"{path}: is a broken link, or not a regular file. Repair it.")
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path}: is over the limit of 8 MiB. Shorten it.")
        return SettingsFile(path, path.read_bytes())

    @property
    def is_utf8(self) -> bool:
        return self._encoding.startswith("utf-8")

    def parse(self, *, allows_comments: bool) -> JsonText:
        """The file's JSON. A missing or blank file is an empty object."""
        text = JsonText(self._text() if self._text().strip() else "{}\n")
        with self.explaining():
            if not isinstance(text.value, dict):
                kind = json_text.describe_type(text.value)
                raise json_text.JsonError(f"holds {kind}, not an object. Repair it.")
            if text.has_comments() and not allows_comments:
                raise json_text.JsonError("has comments, which plain JSON lacks. Take them out.")
        return text

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Put this file's name to a fault in its JSON."""
        try:
            yield
        except json_text.NotJson as error:
            raise InputError(f"{self.path}: {error} Repair it.") from None
        except json_text.JsonError as error:
            raise InputError(f"{self.path}: {error}") from None

    def diff(self, new: JsonText | None) -> str:
        before, after = self._text().splitlines(), new.text.splitlines() if new else []
        lines = difflib.unified_diff(before, after, str(self.path), str(self.path), lineterm="")
        return "".join(f"{printable(line.expandtabs(4))}\n" for line in lines)

    def write(self, new: JsonText | None) -> None:
        """Replace the file in one step, through any link. None deletes it."""
        if SettingsFile.read(self.path) != self:
            raise InputError(f"{self.path}: changed just now, so it was left alone. Try again.")
        target = self.path.resolve()
        if self.content is not None and not os.access(target, os.W_OK):
            raise InputError(f"{target}: is read-only. Make it writable, and try again.")
        if new is None:
            target.unlink()
        elif self.content is None:
            target.parent.mkdir(parents=True, exist_ok=True)
            replace_file(target, new.text)
        else:
            old, bom = target.stat(), _BOM if self._encoding == "utf-8-sig" else ""
            replace_file(target, bom + new.text, mode=stat.S_IMODE(old.st_mode))
            if hasattr(os, "chown"):
                with contextlib.suppress(PermissionError):
                    os.chown(target, old.st_uid, old.st_gid)
            target.chmod(stat.S_IMODE(old.st_mode))  # The umask may have narrowed it.

    @property
    def _encoding(self) -> str:
        return encoding_of(self.content or b"")

    def _text(self) -> str:
        return decode_text(self.content or b"", self.path)
