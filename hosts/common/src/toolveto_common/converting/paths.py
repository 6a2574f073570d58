"""Rules about files, which must hold for every tool that can reach a file."""

from collections.abc import Sequence

from toolveto_common.converting.commands import SHELL
from toolveto_common.converting.conversion import Entry, Test, Verdict

READERS = ("read", "grep", "glob", "list_dir")
WRITERS = ("write", "edit")


def restrict_files(
    verdict: Verdict, globs: Sequence[str], place: str, *, reading: bool, writing: bool
) -> list[Entry]:
    """The entries that keep the file tools, and the commands that name a file, from these."""
    tools = READERS * reading + WRITERS * writing
    access = ("read",) * reading + ("write",) * writing
    in_shell = Test("command", "shell_path", tuple(globs), (("access", access),))
    return [
        Entry(verdict, tools, place, Test("path", "path", tuple(globs))),
        Entry(verdict, SHELL, place, in_shell),
    ]
