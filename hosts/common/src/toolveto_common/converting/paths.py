"""Rules about files, which must hold for every tool that can reach a file."""

from collections.abc import Sequence

from toolveto_common.converting.commands import SHELL
from toolveto_common.converting.conversion import Conversion, Entry, Test, Verdict

READERS = ("read", "grep", "glob", "list_dir")
WRITERS = ("write", "edit")


def restrict_files(
    conversion: Conversion,
    verdict: Verdict,
    globs: Sequence[str],
    place: str,
    *,
    reading: bool,
    writing: bool,
) -> None:
    """Add the entries that keep the file tools, and the commands that name a file, from these."""
    tools = READERS * reading + WRITERS * writing
    access = ("read",) * reading + ("write",) * writing
    in_shell = Test("command", "shell_path", tuple(globs), (("access", access),))
    conversion.add(
        Entry(verdict, tools, place, Test("path", "path", tuple(globs))),
        Entry(verdict, SHELL, place, in_shell),
    )
    if reading:
        cause = "A search of a folder above the path still reads it, so keep this rule there too."
        conversion.note("left to the agent", place, cause)
