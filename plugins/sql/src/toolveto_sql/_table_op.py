"""Op `sql_table`: which tables a statement touches."""

from fnmatch import fnmatchcase

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_sql._base_op import StatementOp
from toolveto_sql._statement import Name, Statement


@toolveto.op("sql_table")
@attrs.frozen
class SqlTable(StatementOp):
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
