"""Lines that are typed into a running shell, one after another."""

import posixpath
import shlex
from collections.abc import Sequence

from toolveto import Call
from toolveto_shell._bash.words import UNKNOWN, has_hole
from toolveto_shell._command import Command
from toolveto_shell._commands import MAY_READ_TYPING, split_commands

_LAST = ": last"


def takes_typed_lines(line: object) -> bool:
    """Whether a line may start a shell that runs what is typed into it."""
    return any(
        _starts_shell(piece) if isinstance(piece, Command) else piece.why in MAY_READ_TYPING
        for piece in split_commands(line, Call("bash", {}))
    )


def _starts_shell(command: Command) -> bool:
    """Whether a command is a shell that reads a pipe, or `su` or its like with nothing to run."""
    if not command.chain:
        return False
    last = command.chain[-1]
    is_piped_shell = command.runs_input and last.facts.runs == "shell"
    return is_piped_shell or last.facts.starts_shell or last.has(last.facts.shell_flags)


def typed_after(earlier: Sequence[str], line: str, start: str) -> str:
    """A line, led by a `cd` to each folder where earlier ones may have left a shell at `start`."""
    # Under an `if`, no `cd` is sure to have run. Ctrl-C, or leaving an inner shell, undoes one.
    script = "\n".join(["if :; then :", *earlier, "fi", _LAST])
    pieces = split_commands(script, Call("bash", {}, cwd=start))
    ends = [each for each in pieces if isinstance(each, Command) and each.text == _LAST]
    folders = ends[-1].folders if ends else (UNKNOWN,)
    if folders == (".",):
        return line
    targets = (
        '"$UNKNOWN"'
        if has_hole(each)
        else shlex.quote(posixpath.normpath(posixpath.join(start, each)))
        for each in folders
    )
    return " || ".join(f"cd {each}" for each in dict.fromkeys(targets)) + f"\n{line}"
