"""From the path in a call to a place inside the root."""
# Paths are text here, as they are to the policy.
# ruff: noqa: PTH100, PTH111, PTH117, PTH118

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import PurePath

import attrs

from toolveto import Call, Guard
from toolveto_common.folders import Folder
from toolveto_common.text import printable
from toolveto_tools import Failure, Invocation

READ_TITLE = "Read {path}"

_LONGEST_PATH = 4096
_ERRORS = {
    errno.ENOENT: ("not_found", "Check the path with list_dir or glob."),
    errno.ENOTDIR: ("not_a_folder", "Check the path with list_dir."),
    errno.EISDIR: ("not_a_file", "Use list_dir to see what is in it."),
    errno.ENXIO: ("not_a_file", "Name a regular file."),
    errno.ELOOP: ("invalid_path", "Name the file itself rather than a link."),
    errno.EBUSY: ("conflict", "Read it again, and then repeat the change."),
}


@attrs.frozen
class Place:
    """A real path under the root, with no link or `..` left in it."""

    root: str
    parts: tuple[str, ...]
    #: What the model would call it: absolute if it gave an absolute path, or else from its cwd.
    shown: str

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else "."

    def open_parent(self, *, create: bool = False) -> Folder:
        return Folder.below(self.root, self.parts[:-1], create=create)

    def open_folder(self) -> Folder:
        return Folder.below(self.root, self.parts)


@contextlib.contextmanager
def visiting(root: str, path: str, invocation: Invocation) -> Iterator[Place]:
    """The place that `path` names. An error of the system's becomes one for the model."""
    try:
        yield _locate(root, path, invocation)
    except OSError as error:
        other = ("io_error", "Check the path and its permissions.")
        code, suggestion = _ERRORS.get(error.errno or 0, other)
        message = f"{printable(path)}: {error.strerror}."
        raise Failure(code, message, suggestion, retryable=code == "conflict") from None


def may_read(invocation: Invocation, path: str) -> bool:
    """Whether this caller's `read` would be let through unasked. Nothing is spent or logged."""
    call = invocation.call
    context = {**call.context, "title": READ_TITLE}
    call = attrs.evolve(call, tool="read", args={"path": path}, context=context, aliases=())
    return _is_allowed(invocation.guard, call)


def _is_allowed(guard: Guard, call: Call) -> bool:
    decision = guard.check(call)
    return decision.verdict == "allow" and decision.call.args.get("path") == call.args["path"]


def _locate(root: str, path: str, invocation: Invocation) -> Place:
    _require_plain(path)
    # The path is resolved as the `path` op does it, so that the file opened is the one judged.
    cwd = os.path.abspath(os.path.expanduser(invocation.call.cwd or root))
    expanded = os.path.expanduser(path)
    real_root, real_cwd = os.path.realpath(root), os.path.realpath(cwd)
    real = os.path.realpath(os.path.join(cwd, expanded))
    if not PurePath(real).is_relative_to(real_root):
        message = f"{printable(path)} leads outside {root}."
        raise Failure("outside_root", message, "Use a path inside that folder.")
    parts = PurePath(real).relative_to(real_root).parts
    if os.path.isabs(expanded):
        through_root = os.path.join(root, *parts)
        shown = through_root if PurePath(expanded).is_relative_to(root) else real
    else:
        shown = os.path.relpath(real, real_cwd)
    place = Place(real_root, parts, as_argument(shown.replace(os.sep, "/")))
    if _passes_link(root, os.path.join(cwd, expanded), real):
        _judge_again(place, path, invocation)
    return place


def as_argument(path: str) -> str:
    """A path spelt so that it is taken for neither a home folder nor a URL."""
    return f"./{path}" if path[0] == "~" or path[:5].lower() == "file:" else path


def _require_plain(path: str) -> None:
    try:
        is_plain = b"\0" not in os.fsencode(path) and len(path) <= _LONGEST_PATH
    except UnicodeError:
        is_plain = False
    if not is_plain or path[:6].lower() == "file:/":
        message = "The path is a URL, is too long, or has a character that no path can."
        raise Failure("invalid_path", message, "Give a plain path, such as src/app.py.")


def _passes_link(root: str, written: str, real: str) -> bool:
    """Whether the path leads elsewhere than it reads, apart from links above the root."""
    expected = PurePath(os.path.normpath(written))
    if expected.is_relative_to(root):
        expected = os.path.realpath(root) / expected.relative_to(root)
    return PurePath(real) != expected


def _judge_again(place: Place, path: str, invocation: Invocation) -> None:
    """Refuse a link's target unless the policy allows it, as the link may have been moved."""
    call = attrs.evolve(invocation.call, args={**invocation.call.args, "path": place.shown})
    if not _is_allowed(invocation.guard, call):
        message = f"{printable(path)} leads through a link to {printable(place.shown)}."
        raise Failure("permission_denied", message, "Name that path, so that it can be judged.")
