"""A command as the ops see it."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any

import attrs

from toolveto import Call
from toolveto_shell.bash.reader import Redirect
from toolveto_shell.bash.words import Word
from toolveto_shell.folders import Folders
from toolveto_shell.invocation import Invocation
from toolveto_shell.places import Locator


@attrs.define(eq=False)
class Line:
    """What the commands of one line share."""

    call: Call
    #: The values that each variable might have when it is used. One may be unknown.
    variables: dict[str, list[Word]] = attrs.Factory(dict)
    #: The files that each word stands for, once an op has asked.
    cache: dict[Hashable, Any] = attrs.Factory(dict)
    _locator: Locator | None = None

    @property
    def locator(self) -> Locator:
        self._locator = self._locator or Locator(self.call)
        return self._locator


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

    def copy(self) -> Command:
        """Quicker than attrs.evolve, which matters because most lines have a wrapper."""
        return Command(*_FIELDS(self))

    def __str__(self) -> str:
        return self.text


_FIELDS = operator.attrgetter(*attrs.fields_dict(Command))
