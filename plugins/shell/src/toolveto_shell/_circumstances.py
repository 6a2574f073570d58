"""What else may be true of a command's use of a file. It is only asked once a glob matches."""

import glob
import os
from collections.abc import Callable, Iterable
from typing import Literal

from toolveto_shell._command import Command
from toolveto_shell._file_uses import Touch

Circumstance = Literal["appended", "checkout", "new", "sourced", "wildcard"]


def any_holds(circumstances: Iterable[Circumstance], touch: Touch, command: Command) -> bool:
    return any(_TESTS[each](touch, command) for each in circumstances)


def _is_appended(touch: Touch, command: Command) -> bool:
    if touch.access == "redirect":
        operators = (each.operator for each in command.redirects if each.names_file)
        return all(each == "<" or each.endswith(">>") for each in operators)
    return touch.access == "write" and all(
        call.has(call.facts.append_flags) or call.runs for call in command.chain
    )


def _is_checkout(touch: Touch, command: Command) -> bool:
    """Whether it is a git checkout, is directly above one, or is in a checkout's `.git`."""
    for path in touch.place.real:
        checkout, found, _ = f"{path}/".partition("/.git/")
        if os.path.lexists(f"{checkout if found else path}/.git") or (found and _is_first(command)):
            return True
        try:
            with os.scandir(path) as entries:
                folders = (each for each in entries if each.is_dir(follow_symlinks=False))
                if any(os.path.lexists(f"{each.path}/.git") for each in folders):
                    return True
        except (OSError, ValueError):
            pass  # What is no folder, or cannot be listed, cannot be emptied either.
    return False


def _is_first(command: Command) -> bool:
    """Whether only `cd` comes before it, so that nothing it names can be the line's own work."""
    for piece in command.line.pieces:
        if not (isinstance(piece, Command) and piece.chain and piece.chain[-1].name == "cd"):
            return piece is command
    return False


def _is_new(touch: Touch, command: Command) -> bool:
    """Whether a redirect or a copy makes it, and nothing has that name yet."""
    copies = bool(command.chain) and command.chain[-1].facts.operands == "read"
    makes = touch.access == "redirect" or (touch.access == "write" and copies)
    is_there = any(map(os.path.lexists, (touch.place.written, *touch.place.real)))
    return makes and touch.certainty != "partial" and not is_there


def _is_sourced(touch: Touch, command: Command) -> bool:
    return touch.access == "read" and bool(command.chain) and command.chain[-1].name == "source"


def _has_wildcard(touch: Touch, command: Command) -> bool:
    is_expanded = any(each.word.glob for call in command.chain for each in call.arguments)
    return is_expanded and glob.has_magic(touch.place.written)


_TESTS: dict[Circumstance, Callable[[Touch, Command], bool]] = {
    "appended": _is_appended,
    "checkout": _is_checkout,
    "new": _is_new,
    "sourced": _is_sourced,
    "wildcard": _has_wildcard,
}
