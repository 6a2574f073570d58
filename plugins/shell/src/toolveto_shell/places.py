"""Which file a path really names."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import unicodedata
from urllib.parse import unquote

import attrs

from toolveto import Call

# No system opens a longer path, and resolving one takes quadratic time.
LONGEST_PATH = 4096

_FILE_URL = re.compile(r"file:(?://[^/]*)?(/[^?#]*)", re.IGNORECASE)


@attrs.define
class Place:
    """A path as it was written, made absolute, and what it is once links are followed."""

    written: str
    #: Usually one. `link/..` is one folder to the system, and another to a tool that tidies first.
    real: tuple[str, ...]
    #: Each different spelling, in lower case.
    folded: tuple[str, ...] = attrs.field(init=False)

    @folded.default
    def _fold(self) -> tuple[str, ...]:
        others = () if self.real == (self.written,) else map(fold_case, self.real)
        return (fold_case(self.written), *others)


class Locator:
    """Resolves the paths of one call, looking at each folder only once."""

    def __init__(self, call: Call) -> None:
        self.cwd = absolute(call.cwd or ".")
        self.home = os.environ.get("HOME", "")
        self._real: dict[str, str] = {"/": "/"}

    def locate(self, path: str) -> Place:
        raw = path if path.startswith("/") else f"{self.cwd}/{path}"
        written = tidy(raw)
        if len(written) > LONGEST_PATH:
            return Place(written, (written,))
        real = self._resolve(written)
        if ".." in path and len(raw) <= LONGEST_PATH and (other := resolve(raw)) != real:
            return Place(written, (real, other))
        return Place(written, (real,))

    def _resolve(self, path: str) -> str:
        if os.sep != "/" or path.count("/") > 100:
            return resolve(path)
        real = self._real.get(path)
        if real is None:
            folder, _, name = path.rpartition("/")
            real = f"{self._resolve(folder or '/').rstrip('/')}/{name}"
            real = self._real[path] = resolve(real) if _is_link(real) else real
        return real


def from_file_url(text: str) -> str:
    """The path in a `file:` URL. Any other text is returned as it is."""
    url = _FILE_URL.match(text)
    return unquote(url[1]).partition("\0")[0] if url else text


def expand_home(path: str) -> str:
    try:
        return os.path.expanduser(path)
    except ValueError:  # A user name that the system cannot even look up.
        return path


def absolute(path: str) -> str:
    return (
        tidy(path) if path.startswith("/") else portable(os.path.abspath(os.path.expanduser(path)))
    )


def resolve(path: str) -> str:
    try:
        return portable(os.path.realpath(path))
    except (OSError, ValueError, RecursionError):
        return tidy(path)


def portable(path: str) -> str:
    """With forward slashes, and starting with one if it is absolute, on Windows too."""
    if os.sep == "/":
        return path
    return ("/" if os.path.splitdrive(path)[0] else "") + path.replace(os.sep, "/")


def fold_case(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).lower()


def tidy(path: str) -> str:
    path = posixpath.normpath(path)
    return path[1:] if path.startswith("//") else path


def ignores_case(path: str) -> bool:
    """Whether the file system that holds a path ignores letter case, judged without writing."""
    while path != "/" and path:
        folder, name = posixpath.split(path)
        if name != name.swapcase() and os.path.lexists(path):
            try:
                return os.path.samestat(os.lstat(path), os.lstat(f"{folder}/{name.swapcase()}"))
            except OSError:
                return False
        path = folder
    return os.sep != "/"


def _is_link(path: str) -> bool:
    try:
        return stat.S_ISLNK(os.lstat(path).st_mode)
    except (OSError, ValueError):
        return False
