"""A command as the ops see it: the folders that `cd` may lead it to, and what `find` hands it."""

from __future__ import annotations

import operator
import posixpath
from collections.abc import Hashable
from typing import Any

import attrs

from toolveto import Call, Opaque
from toolveto_shell._bash.reader import Event, Redirect, Simple
from toolveto_shell._bash.words import FED, TOO_MANY, UNKNOWN, Word, has_hole
from toolveto_shell._invocation import Invocation
from toolveto_shell._limits import Budget
from toolveto_shell._places import LONGEST_PATH, SOME_NAME, Locator
from toolveto_shell.languages import Calls, Code

Folders = tuple[str, ...]

_MOST_FOLDERS = 4096
TOO_MANY_FOLDERS = (
    "the folders that its cd commands may lead to are past the limit in number or length; "
    "use absolute paths, or put each cd in a subshell"
)

_MOST_PATHS = 250_000
_TOO_MANY_PATHS = f"its words and wildcards reach past the limit of {_MOST_PATHS:,} paths"

_OPERATORS = ("(", ")", "!", ",")
_NEGATIONS = ("-not", "-prune")
# With only these options, `find` takes in everything under its starting points.
_SELECTS_ALL = {"-H", "-L", "-P", "-depth", "-mindepth", "-maxdepth", "-type", "-xdev"}


def enter(folders: Folders, target: str) -> Folders:
    """Where `cd target` leads from each of these folders."""
    if has_hole(target):
        return (UNKNOWN,)
    if target.startswith("/"):
        folders = ("/",)
    paths = (
        folder if has_hole(folder) else posixpath.normpath(posixpath.join(folder, target))
        for folder in folders
    )
    return _bounded(tuple(paths))


def union(one: Folders, other: Folders) -> Folders:
    return _bounded(one + other)


def _bounded(folders: Folders) -> Folders:
    distinct = dict.fromkeys(each if len(each) < LONGEST_PATH else TOO_MANY for each in folders)
    return (TOO_MANY,) if len(distinct) > _MOST_FOLDERS or TOO_MANY in distinct else tuple(distinct)


@attrs.define
class Whereabouts:
    """One shell's possible folders, as paths from the call's own.

    A `cd` that might fail or be skipped only adds a possibility, except along the `&&` chain
    that follows it, where it is known to have worked.
    """

    current: Folders = (".",)
    #: Where the shell might be once the current chain has ended.
    possible: Folders = (".",)
    #: Everywhere that it might have been.
    visited: Folders = (".",)
    #: Where `cd -` and `popd` lead.
    previous: Folders = (UNKNOWN,)
    pushed: tuple[Folders, ...] = ()
    #: The operator before the current command.
    before: str = ";"
    #: How many compound commands are open in this shell.
    depth: int = 0
    #: Whether the current command runs whatever those before it do, and whether it surely succeeds.
    is_reached: bool = True
    succeeds: bool = False
    #: Whether `set -e` is in force.
    exits_on_error: bool = False
    #: Folders that the shell has surely made, each with the number of removals before that.
    made: dict[str, int] = attrs.Factory(dict)
    #: Where a `cd` led, if it is just before the `||` that leads to the current command.
    unless_failed: Folders | None = None
    _arrived: Folders | None = None

    @staticmethod
    def at(folders: Folders) -> Whereabouts:
        return Whereabouts(folders, folders, folders)

    def subshell(self) -> Whereabouts:
        return Whereabouts(self.current, self.current, self.current, made=self.made.copy())

    def change(self, arrived: Folders, *, surely: bool) -> None:
        self.previous = self.current
        self.visited = union(self.visited, arrived)
        self.possible = arrived if surely and self.is_reached else union(self.possible, arrived)
        self._arrived = arrived if self.before in (";", "&&") else self.possible

    def operator(self, operator: str) -> None:
        if self._arrived and operator == ";" and self.exits_on_error and self.is_reached:
            self.possible = self.possible if self.depth else self._arrived
        self.unless_failed = self._arrived if operator == "||" else None
        goes_on = operator == "&&" and self.is_reached and self.succeeds
        self.is_reached, self.succeeds = goes_on or operator in (";", "&"), False
        # A pipeline or a background job runs in a shell of its own.
        if operator == "&" or (operator == "|" and self._arrived):
            self.possible = self.visited
        if operator == "&&" and self._arrived:
            self.current = self._arrived
        elif operator in (";", "||", "&") or self._arrived:
            self.current = self.possible
        self.before, self._arrived = ";" if operator == "&" else operator, None


@attrs.define(eq=False)
class Line:
    """What the commands of one line share."""

    call: Call
    pieces: list[Command | Opaque] = attrs.Factory(list)
    #: The values that each variable might have when it is used. One may be unknown.
    variables: dict[str, list[Word]] = attrs.Factory(dict)
    #: The values that the line itself may give each variable.
    assigned: dict[str, list[Word]] = attrs.Factory(dict)
    #: What each substitution prints, by the name of its hole.
    outputs: dict[str, str] = attrs.Factory(dict)
    #: The folders that `mktemp -d` makes.
    fresh_folders: set[str] = attrs.Factory(set)
    #: The commands that copy, move or link files, in order.
    transfers: list[Command] = attrs.Factory(list)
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
    #: Whether its output is all that goes into the pipe after it.
    fills_pipe: bool = False
    #: The code that it is given, if its program has a language.
    code: tuple[Code, ...] = ()
    #: The functions that its code calls.
    calls: tuple[Calls, ...] = ()
    #: The command whose code does this.
    within: Command | None = None
    #: Whether only what is known of it is judged, so that its holes make no rule ask.
    lenient: bool = False
    #: How many of the line's `transfers` may run before it. None for all.
    transfers_before: int | None = None

    def copy(self) -> Command:
        """A shallow copy. It is quicker than attrs.evolve, and most lines need one."""
        return Command(*_FIELDS(self))

    def __str__(self) -> str:
        return self.text


_FIELDS = operator.attrgetter(*attrs.fields_dict(Command))


_SELECTS_ALL |= {"-delete", "-exec", "-execdir", "-print", "-print0"}


def feed(words: list[Word], invocation: Invocation, command: Command, work: Budget) -> list[Word]:
    """Put a hole where each item goes, and note on the command which `find` gives them."""
    is_find = invocation.facts.runs == "find"
    command.finder = invocation if is_find else _upstream_find(command, work)
    marks = (value.text for flag, value in invocation.values if flag.role == "replace")
    mark = next(filter(None, marks), "{}")
    if Word(mark).computed:
        return [Word(UNKNOWN, splits=True)]
    fed = [
        word if word.computed or mark not in word.text else Word(word.text.replace(mark, FED))
        for word in words
    ]
    return fed if is_find or fed != words else [*words, Word(FED)]


def _upstream_find(command: Command, work: Budget) -> Invocation | None:
    source = command.upstream
    while source and source.chain:
        work.spend(1)
        invocation = source.chain[-1]
        if invocation.facts.runs == "find":
            return invocation
        # With a file of its own to read, or -o, a filter's output is not some of its input.
        has_own_input = len(invocation.arguments) > invocation.facts.script_operand
        if not invocation.facts.filters or has_own_input or "-o" in invocation.flags:
            return None
        source = source.upstream
    return None


def roots(find: Invocation) -> list[Word]:
    """The folders that a `find` starts from."""
    words = (each.word for each in find.arguments if each.after is None)
    return [word for word in words if word.text not in _OPERATORS] or [Word(".")]


def found_by(find: Invocation) -> list[Word]:
    """Paths that stand for what it selects: its roots themselves if it leaves nothing out."""
    if find.flags <= _SELECTS_ALL:
        return roots(find)
    names = [value.text for flag, value in find.values if flag.names[0] in ("-name", "-iname")]
    if find.has(_NEGATIONS) or any(each.word.text == "!" for each in find.arguments):
        names = []
    # `.env*` takes in `.env`, but `*.env` is not meant to.
    stems = [name.rstrip("*") for name in names if name.strip("*") and "/" not in name]
    return [Word(f"{root.text}/{name}") for root in roots(find) for name in stems or [SOME_NAME]]
