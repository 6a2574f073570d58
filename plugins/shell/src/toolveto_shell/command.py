"""A command as the ops see it."""

from __future__ import annotations

import functools
from typing import Any

import attrs

from toolveto import Call
from toolveto_shell.bash.reader import Redirect
from toolveto_shell.bash.words import Word
from toolveto_shell.folders import Folders
from toolveto_shell.invocation import Invocation
from toolveto_shell.places import Locator


@attrs.define(eq=False, slots=False)
class Line:
    """What the commands of one line share."""

    call: Call
    #: The values that each variable might have when it is used. One may be unknown.
    variables: dict[str, list[Word]] = attrs.Factory(dict)
    #: The files that each command names, once an op has asked.
    cache: dict[Command, Any] = attrs.Factory(dict)

    @functools.cached_property
    def locator(self) -> Locator:
        return Locator(self.call)


@attrs.define(eq=False)
class Command:
    """One command that would run."""

    line: Line
    text: str
    #: What runs it, outermost first, and then the command itself. Empty if it only redirects.
    chain: tuple[Invocation, ...] = ()
    assignments: tuple[tuple[str, Word], ...] = ()
    redirects: tuple[Redirect, ...] = ()
    folders: Folders = (".",)
    #: The command that pipes into it.
    upstream: Command | None = None
    #: The `find` whose files it is given.
    finder: Invocation | None = None
    #: Text that is not known went into its script.
    injected: bool = False
    #: It is a shell or an interpreter that reads its program from a pipe.
    runs_input: bool = False

    def __str__(self) -> str:
        return self.text
