"""The mounts that bubblewrap makes: all that is visible or writable, before any mask."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping

from toolveto_sandbox import SYSTEM_FOLDERS, Needs, SandboxError
from toolveto_sandbox._caches import package_caches
from toolveto_sandbox._git import repository_elsewhere
from toolveto_sandbox._grants import Grants
from toolveto_sandbox._view import Mark, View, holds, lineage

#: Where the supervisor's own folder is, inside.
INSIDE = "/run/toolveto"

_OWN_OPTIONS = {"/dev": "--dev", "/proc": "--proc"}
# A read-only mount does not block a socket, and these are where sockets are.
_PRIVATE = ("/tmp", "/var/tmp", "/run")
_PRIVATE_VARIABLES = ("TMPDIR", "XDG_RUNTIME_DIR")
# These may lead into /run.
_SYSTEM_LINKS = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver")
_ABSENT = Mark("hidden", "not in this sandbox")


class Layout:
    """The places of one sandbox. Every path in it has its links resolved."""

    def __init__(self, root: str, needs: Needs, grants: Grants, environ: Mapping[str, str]) -> None:
        self.root = root
        self.home = os.path.realpath(os.path.expanduser("~"))
        self.is_bare, self._attached = needs.is_bare, needs.attached
        self._search_path = [it for it in environ.get("PATH", "").split(":") if os.path.isabs(it)]
        self.binds = View({} if needs.is_bare else {"/": Mark("read-only", "the default")})
        self._private = self._private_folders(environ)
        self.binds.update(dict.fromkeys(self._private, Mark("hidden", "the program has its own")))
        #: A folder such as the home is no project: writing there would change what the user runs.
        self.has_project = needs.is_bare or not any(
            holds(root, each) for each in (self.home, *self._private)
        )
        #: The folders in which every file is looked at, at the start and whenever it changes.
        self.watched: list[str] = []
        #: Where the project's history is, if that is outside it. A bare sandbox does not show it.
        self.repository = (
            None if needs.is_bare or not self.has_project else repository_elsewhere(root)
        )
        self._add_writable(needs, grants, environ)
        granted = dict.fromkeys(map(os.path.realpath, grants.places(environ)), "revealed by a rule")
        #: What is named by itself, and so is not hidden for being a socket.
        self.granted = {*granted, *map(os.path.realpath, grants.writable)}
        for path, why in (*self._needed(needs), *granted.items()):
            if (
                path not in self._private
                and os.path.exists(path)
                and self.at(path).access == "hidden"
            ):
                self.binds[path] = Mark("read-only", why)
        self.revealed = [os.path.realpath(path) for path in needs.revealed]
        self.watched += filter(os.path.isdir, self.revealed)

    def at(self, path: str) -> Mark:
        return self.binds.at(path) or _ABSENT

    def is_writable(self, path: str) -> bool:
        return self.at(path).access == "writable"

    def program(self, name: str) -> str | None:
        """A program that no confined one can have planted."""
        folders = [*os.defpath.split(":"), *self._search_path]
        found = (shutil.which(name, path=folder) for folder in folders)
        return next((it for it in found if it and not self._may_be_changed(it)), None)

    def bubblewrap(self) -> str:
        if not (found := self.program("bwrap")):
            raise SandboxError(
                "bwrap was not found, so nothing was run. Install the bubblewrap package, as with "
                "`sudo apt install bubblewrap` or `sudo dnf install bubblewrap`."
            )
        return found

    def notes(self) -> Iterator[str]:
        if holds(self.root, prefix := os.path.realpath(sys.prefix)) and self.has_project:
            yield (
                f"{prefix} is read-only in the sandbox, since toolveto runs from it. To install "
                "packages there, run a toolveto from elsewhere, such as `uv tool install` makes."
            )

    def create_folders(self) -> None:
        """Make the writable folders that do not exist, since only what exists can be bound."""
        for path, mark in self.binds.items():
            if mark.access == "writable" and not os.path.exists(path):
                try:
                    os.makedirs(path, exist_ok=True)
                except OSError as error:
                    if path in self.watched:
                        raise SandboxError(
                            f"{path} ({mark.why}) cannot be created: {error.strerror}. "
                            "Create it, or leave it out."
                        ) from None

    def reader(self, name: str, hidden: Iterable[str]) -> list[str] | None:
        """The words that start a program which can write nothing, nor see the `hidden` folders."""
        bubblewrap, program = self.program("bwrap"), self.program(name)
        if not (bubblewrap and program):
            return None
        mounts = [word.replace("--bind-try", "--ro-bind-try") for word in self.arguments()]
        covers = (word for folder in sorted(hidden) for word in ("--tmpfs", folder))
        options = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
        return [bubblewrap, *options, *mounts, *covers, "--", program]

    def arguments(self) -> Iterator[str]:
        """bubblewrap's options for these mounts, each folder before those in it."""
        for link in filter(os.path.islink, SYSTEM_FOLDERS if self.is_bare else ()):
            yield from ("--symlink", os.readlink(link), link)
        for path, mark in sorted(self.binds.items()):
            if mark.access == "hidden":
                yield from (_OWN_OPTIONS.get(path, "--tmpfs"), path)
            elif mark.access == "read-only":
                yield from ("--ro-bind", path, path)
            else:
                yield from ("--dev-bind-try" if holds("/dev", path) else "--bind-try", path, path)
        for inside, folder in self._attached.items():
            yield from ("--ro-bind", str(folder), inside)

    def _private_folders(self, environ: Mapping[str, str]) -> list[str]:
        named = (environ.get(name, "") for name in _PRIVATE_VARIABLES)
        folders = [os.path.realpath(each) for each in _PRIVATE if os.path.isdir(each)]
        for folder in (os.path.realpath(each) for each in named if os.path.isabs(each)):
            is_apart = not (holds(self.root, folder) or holds(folder, self.home))
            if is_apart and os.path.isdir(folder) and not any(holds(it, folder) for it in folders):
                folders.append(folder)
        return [*_OWN_OPTIONS, *folders]

    def _add_writable(self, needs: Needs, grants: Grants, environ: Mapping[str, str]) -> None:
        named = {self.root: "the project"} if self.has_project else {}
        named |= {str(path): why for path, why in needs.writable.items()}
        named |= {path: f"rule {rule}" for path, rule in grants.writable.items()}
        others = {} if needs.is_bare else package_caches(environ)
        if self.repository:
            others[self.repository] = "the project's git repository"
        wanted = others | named
        planted_in = [os.path.realpath(path) for path in wanted]
        for path, why in wanted.items():
            real = os.path.realpath(path)
            _refuse_planted_link(path, real, planted_in)
            self.binds[real] = Mark("writable", why)
            if path in named:
                self.watched.append(real)
        # A mount inside another would only get in the way of renaming.
        for path in filter(lambda path: self.is_writable(os.path.dirname(path)), planted_in):
            self.binds.pop(path, None)

    def _needed(self, needs: Needs) -> Iterator[tuple[str, str]]:
        """What must be visible, even if it lies in a private folder."""
        if needs.is_bare:
            yield from ((it, "the system") for it in SYSTEM_FOLDERS if not os.path.islink(it))
            yield os.path.realpath(sys.base_prefix), "toolveto's Python"
        else:
            yield self.home, "the home folder"
            yield from ((each, "toolveto's own code") for each in own_code())
            for folder in map(os.path.realpath, self._search_path):
                # A program's libraries are beside its `bin`.
                whole = os.path.dirname(folder) if folder.endswith("/bin") else folder
                yield (folder if whole in self._private else whole), "on PATH"
        for link in _SYSTEM_LINKS:
            yield (link if holds("/run", link) else os.path.realpath(link)), "the system"
        yield from ((os.path.realpath(path), why) for path, why in needs.revealed.items())

    def _may_be_changed(self, program: str) -> bool:
        return self.is_writable(program) or self.is_writable(os.path.realpath(program))


def own_code() -> list[str]:
    """The folders from which the supervisor imports, now or later."""
    # The first entry is the working folder or the script's, unless Python was told to leave it out.
    imported = sys.path if sys.flags.safe_path else sys.path[1:]
    folders = {os.path.realpath(each) for each in (sys.prefix, sys.base_prefix, *imported) if each}
    return [it for it in folders if os.path.exists(it) and folders.isdisjoint([*lineage(it)][1:])]


def _refuse_planted_link(path: str, real: str, writable: list[str]) -> None:
    """Refuse a link that a confined program could have made, to open more in the next run."""
    if any(holds(folder, real) for folder in writable if folder != real):
        return
    for link in filter(os.path.islink, lineage(path)):
        parent = os.path.realpath(os.path.dirname(link))
        if any(holds(folder, parent) for folder in writable):
            raise SandboxError(
                f"{path} is to be writable, but {link} is a link that a confined program could "
                f"have made. If you mean {real}, name that instead."
            )
