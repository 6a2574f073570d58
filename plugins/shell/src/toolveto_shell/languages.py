"""What a reader of a language returns, for code that a line gives to a program.

A reader is a function in the entry-point group `toolveto.shell_languages`, under the name that
programs' tables give as their `language`. In any text here, a hole stands for an unknown part.
"""

from collections.abc import Callable, Iterable
from typing import Literal

import attrs

from toolveto import Opaque
from toolveto_shell._bash.words import UNKNOWN, has_hole, split_holes
from toolveto_shell._limits import Budget, PastLimit

__all__ = [
    "UNKNOWN",
    "Budget",
    "Calls",
    "Code",
    "PastLimit",
    "Reader",
    "RunsCode",
    "RunsProgram",
    "Step",
    "UsesFile",
    "has_hole",
    "split_holes",
]

#: Where a call's argument is cut.
LONGEST_ARGUMENT = 1000


@attrs.frozen
class Code:
    """Text that a program is given to run. It is one hole if nothing is known of it."""

    language: str
    text: str


@attrs.frozen(kw_only=True)
class _Step:
    """One thing that code does."""

    #: The user's own text, for messages to quote.
    quote: str = ""
    #: Where it happens, as a path from the program's own folder.
    folder: str = "."
    #: Whether only what is known of it is judged, so that its holes make no rule ask.
    lenient: bool = False


@attrs.frozen
class RunsCode(_Step):
    """The code runs this text, which is in bash or in a language that has a reader."""

    text: str
    language: str = "bash"


@attrs.frozen
class RunsProgram(_Step):
    """The code runs this argument list, which no shell expands."""

    words: tuple[str, ...]


@attrs.frozen
class UsesFile(_Step):
    """The code uses this file. Rules see a read as `<`, a write as `>` and a deletion as `rm`."""

    path: str
    access: Literal["read", "write", "delete"]
    recursive: bool = False
    #: Whether the path is a pattern with wildcards.
    glob: bool = False


@attrs.frozen
class Calls(_Step):
    """The code calls this function, which the op `shell_call` can name."""

    #: The names that lead to it, joined by dots, as in `redis.Redis.flushdb`.
    name: str
    #: Its first argument: a text, a list's first item, `{key}` with a table's first key, `{}` for
    #: an empty table or list, or nothing if it has no arguments.
    argument: str


Step = Calls | RunsCode | RunsProgram | UsesFile | Opaque
#: Takes the code and the line's budget, which has already paid for the code's length.
Reader = Callable[[str, Budget], Iterable[Step]]
