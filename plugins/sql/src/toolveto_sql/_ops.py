"""Ops `sql` and `sql_table`: what a statement does, and which tables it touches."""

from fnmatch import fnmatchcase

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_sql._dialects import find_dialect, refuse_unknown, words
from toolveto_sql._splitter import Statements
from toolveto_sql._statement import Name, Statement

_KNOWN = ("read", "write", "ddl", "unbounded", "destructive", *sorted(words("verbs")))
_READ_VERBS = words("verbs", "read")


@attrs.frozen
class StatementOp:
    """The settings that both ops take."""

    value: tuple[str, ...]
    dialect: str | None = None
    #: Functions that the policy's author vouches for.
    functions: tuple[str, ...] = attrs.field(default=())
    splitter: Statements = attrs.field(init=False, repr=False)
    trusted_functions: frozenset[str] = attrs.field(init=False, repr=False)

    @functions.validator
    def _are_names(self, _field: object, names: tuple[str, ...]) -> None:
        for name in names:
            if not name.strip() or not set(name).isdisjoint('()*"`[]'):
                raise ValueError(
                    f"{name!r} in functions is not a function's name. "
                    "Write it without quotes, wildcards or parentheses, as in billing.total."
                )

    @splitter.default
    def _choose_splitter(self) -> Statements:
        return Statements(find_dialect(self.dialect))

    @trusted_functions.default
    def _spell_functions(self) -> frozenset[str]:
        # A quoted call keeps its letter case, and an unquoted one is put in lower case.
        return frozenset((*self.functions, *map(str.lower, self.functions)))


@toolveto.op("sql")
@attrs.frozen
class Sql(StatementOp):
    """A SQL statement of this class or verb."""

    #: The classes and verbs asked for, with `ddl` spelt out.
    _wanted: frozenset[str] = attrs.field(init=False, repr=False)

    @_wanted.default
    def _spell_out(self) -> frozenset[str]:
        wanted = frozenset(map(str.lower, self.value))
        for each in sorted(wanted):
            refuse_unknown("class or verb", each, _KNOWN)
        return wanted | words("verbs", "ddl") if "ddl" in wanted else wanted

    def matches(self, piece: Statement, call: Call, permitting: bool) -> bool | Opaque:
        hidden = piece.hidden_effects(self.trusted_functions)
        if piece.writes and "write" in self._wanted:
            return True
        if not piece.writes and not hidden and "read" in self._wanted:
            return True
        return self._covers(piece, hidden) if permitting else self._finds(piece, hidden)

    def _finds(self, piece: Statement, hidden: Opaque | None) -> bool | Opaque:
        if not self._wanted.isdisjoint(piece.verbs | piece.implied_verbs):
            return True
        if piece.unbounded and "unbounded" in self._wanted:
            return True
        if piece.destructive and "destructive" in self._wanted:
            return True
        still_possible = self._wanted - {"read"} if piece.writes else self._wanted
        return hidden if hidden and still_possible else False

    def _covers(self, piece: Statement, hidden: Opaque | None) -> bool | Opaque:
        """Whether all that the statement does was asked for."""
        verbs = piece.verbs
        if piece.writes and verbs <= _READ_VERBS:
            return False  # Allowing `select` does not allow SELECT … FOR UPDATE.
        if "read" in self._wanted and piece.writes:
            verbs -= _READ_VERBS
        if "unbounded" in self._wanted and piece.unbounded:
            verbs -= {"update", "delete"}
        if not verbs <= self._wanted or not piece.writing_functions <= self.trusted_functions:
            return False if piece.writes else hidden or False
        # Whoever allows CALL knows that it runs a procedure.
        return piece.runs_code or hidden or True


@toolveto.op("sql_table")
@attrs.frozen
class SqlTable(StatementOp):
    """A SQL statement that uses this table."""

    _patterns: tuple[Name, ...] = attrs.field(init=False, repr=False)

    @_patterns.default
    def _split_names(self) -> tuple[Name, ...]:
        patterns = tuple(tuple(name.lower().split(".")) for name in self.value)
        for name, parts in zip(self.value, patterns, strict=True):
            if not all(p and p == p.strip() for p in parts) or not set(name).isdisjoint('"`[]?,'):
                raise ValueError(
                    f"{name!r} is not a table's name. "
                    "Write one without quotes, as in orders, sales.orders or sales.*."
                )
        return patterns

    def matches(self, piece: Statement, call: Call, permitting: bool) -> bool | Opaque:
        hidden = piece.hidden_effects(self.trusted_functions)
        if not hidden and piece.table_doubt:
            hidden = Opaque(piece.table_doubt)
        named = [self._names(table, permitting) for table in piece.tables]
        if permitting:
            return all(named) and (hidden or bool(named))
        if not hidden and any(map(self._may_stand_for, piece.tables)):
            hidden = Opaque("a wildcard stands for tables that it does not name")
        return any(named) or hidden or False

    def _names(self, table: Name, permitting: bool) -> bool:
        # A statement that leaves the schema out might mean the one in the pattern, or might not.
        return any(
            all(map(fnmatchcase, reversed(table), reversed(pattern)))
            for pattern in self._patterns
            if not permitting or len(table) >= len(pattern)
        )

    def _may_stand_for(self, table: Name) -> bool:
        """Whether it is a wildcard, such as BigQuery's `events_*`, that could take in a value."""
        if not table[-1].endswith("*"):
            return False
        prefix = table[-1].partition("*")[0]
        for pattern in self._patterns:
            head, star, _ = pattern[-1].partition("*")
            overlaps = head.startswith(prefix) or (star and prefix.startswith(head))
            if overlaps and all(map(fnmatchcase, reversed(table[:-1]), reversed(pattern[:-1]))):
                return True
        return False
