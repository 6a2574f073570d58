"""A command as the ops see it."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any

import attrs

from toolveto import Call
from toolveto_shell._bash.reader import Event, Redirect, Simple
from toolveto_shell._bash.words import Word
from toolveto_shell._folders import Folders
from toolveto_shell._invocation import Invocation
from toolveto_shell._limits import Budget
from toolveto_shell._places import Locator

_MOST_PATHS = 250_000
_TOO_MANY_PATHS = f"its words and wildcards reach past the limit of {_MOST_PATHS:,} paths"


@attrs.define(eq=False)
class Line:
    """What the commands of one line share."""

    call: Call
    #: The values that each variable might have when it is used. One may be unknown.
    variables: dict[str, list[Word]] = attrs.Factory(dict)
    #: Names of folders that do not exist, for which SOME_NAME stands in the commands' folders.
    merged_names: set[str] = attrs.Factory(set)
    #: What ops have worked out, such as the files that each word stands for.
    cache: dict[Hashable, Any] = attrs.Factory(dict)
    paths: Budget = attrs.Factory(lambda: Budget(_MOST_PATHS, _TOO_MANY_PATHS))
    _locator: Locator | None = None

    @property
    def locator(self) -> Locator:
        self._locator = self._locator or Locator(self.call)
        return self._locator


@attrs.define(eq=False)
class Script:
    """A line, or a text that one of its commands runs."""

    events: list[Event]
    #: The command that runs it. For a line, one with no program.
    outer: Command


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
    #: Whether text that is not known went into its script.
    injected: bool = False
    #: Where it is written. Neither is set for a whole line.
    script: Script | None = None
    simple: Simple | None = None
    #: Whether it may succeed without running all of its script.
    may_skip: bool = False
    #: Whether it is a shell or an interpreter that reads its program from a pipe.
    runs_input: bool = False

    def copy(self) -> Command:
        """A shallow copy. It is quicker than attrs.evolve, and most lines need one."""
        return Command(*_FIELDS(self))

    def __str__(self) -> str:
        return self.text


_FIELDS = operator.attrgetter(*attrs.fields_dict(Command))
