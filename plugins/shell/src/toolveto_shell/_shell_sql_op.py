"""Op `shell_sql`: match what a shell line does to a database, through the `sql` op."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_shell._command import Command
from toolveto_shell._commands import split_commands
from toolveto_shell._launchers import is_database_tool, launched_tools

_WIPE = "wipe"
_CLASSES = frozenset({"read", "write", "destructive"})


@toolveto.op("shell_sql")
@attrs.frozen
class ShellSql:
    """A shell line that gives a client SQL of this class or verb, or that wipes a database."""

    value: tuple[str, ...]
    #: Functions that the policy's author vouches for.
    functions: tuple[str, ...] = ()
    _classes: tuple[str, ...] = attrs.field(init=False, repr=False)
    _finds_wipes: bool = attrs.field(init=False, repr=False)
    _sql_ops: dict[tuple[str | None, bool], Any] = attrs.field(
        init=False, repr=False, eq=False, factory=dict
    )

    splitter = split_commands
    verb = "does to a database"

    @_classes.default
    def _leave_out_wipe(self) -> tuple[str, ...]:
        return tuple(each.lower() for each in self.value if each.lower() != _WIPE)

    @_finds_wipes.default
    def _names_a_wipe(self) -> bool:
        return not {_WIPE, "write"}.isdisjoint(map(str.lower, self.value))

    def __attrs_post_init__(self) -> None:
        # A missing plugin or a wrong value must show when the policy loads. Otherwise the plugin
        # is imported when a line has SQL, since a hook loads the default pack for each call.
        is_sure = _CLASSES.issuperset(self._classes) and not self.functions
        if self._classes and not (is_sure and "sql" in toolveto.catalog.ops.names()):
            self._sql_op(None, in_memory=False)

    def _sql_op(self, dialect: str | None, *, in_memory: bool) -> Any:
        if (dialect, in_memory) not in self._sql_ops:
            value = tuple(each for each in self._classes if not in_memory or each != "destructive")
            op = toolveto.catalog.ops.load("sql")(value, dialect, self.functions)
            self._sql_ops[dialect, in_memory] = op
        return self._sql_ops[dialect, in_memory]

    def matches(self, piece: Command, call: Call, permitting: bool) -> bool | Opaque:
        if not _may_reach_a_database(piece):
            return False
        from toolveto_shell import _databases as databases  # Most lines never need it.

        if permitting and not databases.is_plain_client(piece):
            return False
        if not permitting and self._finds_wipes and databases.wipes(piece):
            return True
        answers: list[bool | Opaque] = []
        for given in databases.sql_given(piece) if self._classes else ():
            if isinstance(given, Opaque):
                answers.append(given)
                continue
            op = self._sql_op(given.dialect, in_memory=given.in_memory and not permitting)
            key = (op.splitter, given.text)
            if key not in piece.line.cache:
                piece.line.cache[key] = op.splitter(given.text, call)
            found = (
                each if isinstance(each, Opaque) else op.matches(each, call, permitting)
                for each in piece.line.cache[key]
            )
            answers += (each for each in found if each is True or not given.lenient)
            if permitting and not piece.line.cache[key]:  # It has only commands such as `\dt`.
                answers.append("read" in self._classes)
        doubts = [each for each in answers if isinstance(each, Opaque)]
        doubt = max(doubts, key=lambda each: each.past_limit, default=None)
        if permitting:
            return bool(answers) and False not in answers and (doubt or True)
        return True in answers or doubt or False

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Callable[[Command], tuple[()] | None]:
        return lambda piece: None if _may_reach_a_database(piece) else ()


def _may_reach_a_database(piece: Command) -> bool:
    if not piece.chain:
        return False
    call = piece.chain[-1]
    return is_database_tool(call.facts, call.program) or bool(
        piece.calls or (call.facts.launches and launched_tools(call))
    )
