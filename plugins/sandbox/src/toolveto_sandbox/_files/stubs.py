"""Stubs, which stand where a protected path does not exist, so that a mask can be mounted there."""

import contextlib
import json
import os
import re
import stat
import subprocess
import sys
from typing import Literal

from toolveto_sandbox._files import janitor
from toolveto_sandbox._files.janitor import STUB_TIME, is_made_folder, open_exactly, share

#: git sees neither an empty folder nor a socket, so those cannot be committed by accident.
Form = Literal["folder", "socket", "file"]

_SPECIAL_TO_GIT = re.compile(r"[*?\[\\ ]")
_APPEND = os.O_WRONLY | os.O_APPEND


class Stubs:
    """One sandbox's stubs, which it shares with any other that needs the same."""

    def __init__(self, scratch: str) -> None:
        self._folders: dict[tuple[int, int], int] = {}
        self._janitor = subprocess.Popen(
            [sys.executable, "-IS", janitor.__file__, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={},
            cwd="/",
            bufsize=0,
            start_new_session=True,
        )

    def make(self, path: str, form: Form) -> None:
        """Make or join a stub, and the folders above it. Raises OSError."""
        above = os.path.dirname(path)
        if not os.path.lexists(above) or self._is_a_stubs_folder(above):
            self.make(above, "folder")
        folder, name = self._held(above), os.path.basename(path)
        share(folder, name)
        self._tell(path)
        with contextlib.suppress(FileExistsError):
            if form == "folder":
                os.mkdir(name, 0o755 | stat.S_ISVTX, dir_fd=folder)
                return
            if form == "file" or not _made_socket(name, folder):
                file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                with open(file, "wb") as written:
                    written.write(b"{}\n" if name.endswith((".json", ".jsonc")) else b"")
            os.utime(name, (STUB_TIME, STUB_TIME), dir_fd=folder, follow_symlinks=False)

    def keep_from_git(self, path: str, top: str, repository: str) -> None:
        """Have git ignore a stub that is a regular file, for as long as this sandbox lasts."""
        pattern = _SPECIAL_TO_GIT.sub(r"\\\g<0>", path.removeprefix(top))
        file, lines = f"{repository}/info/exclude", f"\n# A stub of toolveto's sandbox\n{pattern}\n"
        # Where git is not set up as usual, the stub merely shows as untracked.
        with contextlib.suppress(OSError), open(open_exactly(file, _APPEND), "ab") as excluded:
            self._tell([file, lines])
            excluded.write(os.fsencode(lines))

    def outlast(self, pid: int) -> None:
        """Keep the stubs until this process has ended."""
        self._tell(pid)

    def close(self) -> None:
        """Remove the scratch folder, and the stubs that no other sandbox shares."""
        while self._folders:
            os.close(self._folders.popitem()[1])
        self._janitor.communicate()

    def _is_a_stubs_folder(self, path: str) -> bool:
        status = os.lstat(path)
        return is_made_folder(status) and not status.st_mode & stat.S_IWOTH

    def _held(self, path: str) -> int:
        folder = open_exactly(path, os.O_RDONLY | os.O_DIRECTORY)
        status = os.fstat(folder)
        held = self._folders.setdefault((status.st_dev, status.st_ino), folder)
        if held != folder:
            os.close(folder)
        return held

    def _tell(self, item: str | int | list[str]) -> None:
        assert self._janitor.stdin
        self._janitor.stdin.write(json.dumps(item).encode() + b"\n")


def _made_socket(name: str, folder: int) -> bool:
    try:
        os.mknod(name, stat.S_IFSOCK | 0o400, dir_fd=folder)
    except FileExistsError:
        raise
    except OSError:  # A disk that is shared with Windows or macOS may hold no sockets.
        return False
    return True
