"""The files that `find` selects, and how it and `xargs` hand them to a command."""

from __future__ import annotations

from toolveto_shell._bash.words import FED, UNKNOWN, Word
from toolveto_shell._command import Command
from toolveto_shell._invocation import Invocation
from toolveto_shell._limits import Budget
from toolveto_shell._places import SOME_NAME

_FILTERS = ("grep", "head", "sort", "tail")
_OPERATORS = ("(", ")", "!", ",")
_NEGATIONS = ("-not", "-prune")
# With only these options, `find` takes in everything under its starting points.
_SELECTS_ALL = {"-H", "-L", "-P", "-depth", "-mindepth", "-maxdepth", "-type", "-xdev"}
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
        if invocation.name not in _FILTERS or has_own_input or "-o" in invocation.flags:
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
