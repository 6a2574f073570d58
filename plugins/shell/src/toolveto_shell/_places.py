"""Which file a path really names."""

import errno
import functools
import os
import posixpath
import re
import stat
import unicodedata
from collections.abc import Hashable
from urllib.parse import unquote

import attrs

from toolveto import Call
from toolveto_shell._limits import PastLimit

#: A stand-in for a name that is not known. No glob but a wildcard matches it.
SOME_NAME = "\ufffd"
#: Marks the stand-in for a name that `mktemp` makes up.
FRESH_NAME = "\ue003"
#: No system opens a longer path in one step.
LONGEST_PATH = 4096
_LONGEST_NAME = 255
_TOO_LONG = "a path leads deeper than the system's limit, past which links cannot be followed"

_USUAL_TEMPORARY = ("/tmp", "/var/tmp", "/private/tmp", "/private/var/tmp")
_MACOS_TEMPORARY = re.compile(r"(/private)?/var/folders/[\w+-]+/[\w+-]+/T(?=/.)", re.ASCII)
_DRIVE = re.compile(r"[A-Za-z]:(?![^\\/])")
_FILE_URL = re.compile(r"file:(?://[^/]*)?(/[^?#]*)", re.IGNORECASE)

# How far a path exists, with links followed, and the names after that point.
_Reached = tuple[str, list[str]]


@attrs.define
class Place:
    """A path as it was written, made absolute, and what it is once links are followed."""

    written: str
    #: The real path. With `link/..` there are two: the system's, and a tidying tool's.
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
        #: The stand-ins for the names that the call's `mktemp` commands make up.
        self.fresh: set[str] = set()
        #: For each policy, the folders that a scratch folder may not hold.
        self.protected_folders: dict[Hashable, set[str]] = {}
        self._folders: dict[str, _Reached] = {}
        self._entries: dict[str, str | None] = {}

    def locate(self, path: str) -> Place:
        raw = path if path.startswith("/") else f"{self.cwd}/{path}"
        written = tidy(raw)
        real = self._resolve(written)
        if ".." in path and (other := self._resolve(raw)) != real:
            return Place(written, (real, other))
        return Place(written, (real,))

    def is_outdated(self) -> bool:
        """Whether a path that it has located might now lead elsewhere."""
        return os.sep != "/" or any(_follow(path) != end for path, end in self._entries.items())

    def _resolve(self, path: str) -> str:
        """A path with its links followed. Nothing is looked up below a name that does not exist."""
        if os.sep != "/":
            return resolve(path)
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self._walk(("", []), folder.split("/"))
        real, missing = self._walk(self._folders[folder], [name])
        return "/".join([real, *missing]) or "/"

    def _walk(self, start: _Reached, names: list[str]) -> _Reached:
        real, missing = start[0], start[1].copy()
        for name in names:
            if name == ".." and missing:
                missing.pop()
            elif name == "..":
                real = real.rpartition("/")[0]
            elif name in ("", "."):
                pass
            elif missing or (found := self._entry(f"{real}/{name}")) is None:
                missing.append(name)
            else:
                real = found
        return real, missing

    def _entry(self, path: str) -> str | None:
        if path not in self._entries:
            self._entries[path] = _follow(path)
        return self._entries[path]


def _follow(path: str) -> str | None:
    """What a name in a resolved folder leads to. None if there is nothing of that name."""
    is_link = False
    try:
        is_link = stat.S_ISLNK(os.lstat(path).st_mode)
        # Unless it is strict, realpath silently stops following links where a path gets too long.
        return os.path.realpath(path, strict=True).rstrip("/") if is_link else path
    except RecursionError:
        raise PastLimit("a path leads through more links than the limit of about 900") from None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            name = os.fsencode(posixpath.basename(error.filename or ""))
            if len(name) <= _LONGEST_NAME:
                raise PastLimit(_TOO_LONG) from None
    except ValueError:
        pass
    return resolve(path).rstrip("/") if is_link else None


def temporary_folder() -> str:
    """The folder in which programs make their temporary files."""
    named = os.environ.get("TMPDIR" if os.sep == "/" else "TEMP", "")
    return tidy(portable(named)) if os.path.isabs(named) else _USUAL_TEMPORARY[0]


def temporary_folders() -> tuple[str, ...]:
    """Each spelling of each temporary folder, the longest first."""
    return _with_usual_ones(temporary_folder())


@functools.lru_cache(maxsize=8)
def _with_usual_ones(named: str) -> tuple[str, ...]:
    written = {named, *_USUAL_TEMPORARY}
    return tuple(sorted((written | set(map(resolve, written))) - {"/"}, key=len, reverse=True))


def temporary_folder_of(path: str) -> str | None:
    """The innermost temporary folder that an absolute path is inside."""
    named = next((each for each in temporary_folders() if path.startswith(f"{each}/")), None)
    return named or (found[0] if (found := _MACOS_TEMPORARY.match(path)) else None)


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
    path = from_drive(path)
    return (
        tidy(path) if path.startswith("/") else portable(os.path.abspath(os.path.expanduser(path)))
    )


def resolve(path: str) -> str:
    try:
        return portable(os.path.realpath(path))
    except (OSError, ValueError, RecursionError):
        return tidy(path)


def portable(path: str) -> str:
    """A path with forward slashes, which starts with one if it is absolute, on Windows too."""
    if os.sep == "/":
        return path
    return ("/" if os.path.splitdrive(path)[0] else "") + path.replace(os.sep, "/")


def from_drive(path: str) -> str:
    """A path that starts with a drive, in its portable form on any system: `c:\\a` is `/C:/a`."""
    if not _DRIVE.match(path):
        return path
    return f"/{path[0].upper()}:" + path[2:].replace("\\", "/")


def is_on_drive(path: str) -> bool:
    return path[2:3] == ":" and bool(_DRIVE.match(path, 1))


def fold_case(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).lower()


def tidy(path: str) -> str:
    path = posixpath.normpath(path)
    return path[1:] if path.startswith("//") else path


def ignores_case(path: str) -> bool:
    """Whether the file system that holds a path ignores letter case, judged without writing."""
    if is_on_drive(path):
        return True
    while path != "/" and path:
        folder, name = posixpath.split(path)
        if name != name.swapcase() and os.path.lexists(path):
            try:
                return os.path.samestat(os.lstat(path), os.lstat(f"{folder}/{name.swapcase()}"))
            except OSError:
                return False
        path = folder
    return os.sep != "/"
