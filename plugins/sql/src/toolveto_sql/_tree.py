"""What a statement's tree shows: the tables it touches, and whether its WHERE is a real one."""

from __future__ import annotations

import enum
import operator
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from sqlglot import exp

from toolveto_sql._dialects import Dialect
from toolveto_sql._names import describes_a_table
from toolveto_sql._parsing import original
from toolveto_sql._statement import Name

_HAVE_TARGETS = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into, exp.Schema, exp.Create)
# In other dialects, whether letter case matters in a table's name can depend on the server.
_FOLDS = {"postgres": str.lower, "sqlite": str.lower, "snowflake": str.upper, "teradata": str.upper}
_RECURSIVE_WITHOUT_SAYING = ("sqlite", "tsql")
_JOIN_BY_QUALIFIER = ("teradata", "")
_UPDATE_BY_ALIAS = ("tsql", "teradata")
_HOLD_A_SOURCE = (exp.From, exp.Join, exp.Lateral)
# The walk finds whatever tables these hold.
_KNOWN_SOURCES = (exp.Table, exp.Query, exp.Values, exp.Lateral, exp.TableFromRows)
# BigQuery's payroll@-3600 and payroll$20200101 are a snapshot and a partition of payroll.
_DECORATOR = re.compile(r"[@$].*", re.DOTALL)


class _Scope(NamedTuple):
    """The CTEs of one WITH, of which the first `visible` can be named from here."""

    order: dict[str, int]
    visible: int
    outer: _Scope | None

    def has(self, name: str) -> bool:
        scope: _Scope | None = self
        while scope and scope.order.get(name, scope.visible) >= scope.visible:
            scope = scope.outer
        return scope is not None


def find_tables(root: exp.Expr, dialect: Dialect) -> Iterator[Name | None]:
    """Each table, without CTEs. None stands for one that has no plain name."""
    implicit = dict(_implicit_joins(root)) if dialect.name in _JOIN_BY_QUALIFIER else {}
    aliases: set[int] = set()
    pending = [(root, _Scope({}, 0, None))]
    while pending:
        node, scope = pending.pop()
        ctes = node.args.get("with_")
        if isinstance(ctes, exp.With):
            order: dict[str, int] = {}
            sees_itself = ctes.recursive or dialect.name in _RECURSIVE_WITHOUT_SAYING
            for number, cte in enumerate(ctes.expressions):
                order.setdefault(_spelling(cte.args["alias"].this, dialect), number)
                pending.append((cte, _Scope(order, number + bool(sees_itself), scope)))
            scope = _Scope(order, len(ctes.expressions), scope)
        pending += [(child, scope) for child in node.iter_expressions() if child is not ctes]
        if isinstance(node, (exp.Update, exp.Delete)):
            aliases.update(map(id, _targets_by_alias(node, dialect)))
        if id(node) in aliases:
            continue
        if parts := _reference(node) or implicit.get(id(node), ()):
            is_target = isinstance(node.parent, exp.Returning) and node.arg_key == "into"
            is_target |= isinstance(node.parent, _HAVE_TARGETS) and node.arg_key in (
                "this",
                "tables",
            )
            if not all(isinstance(part, exp.Identifier) for part in parts):
                yield None
            elif len(parts) > 1 or is_target or not scope.has(_spelling(parts[0], dialect)):
                *qualifiers, name = map(_plain_name, parts)
                yield (
                    *qualifiers,
                    _DECORATOR.sub("", name) if dialect.name == "bigquery" else name,
                )
        yield from _described_by_pragma(node, dialect)


def _plain_name(part: exp.Expr) -> str:
    # sqlglot takes the # off a temporary table's name, and SQL Server ignores trailing spaces.
    prefix = "##" if part.args.get("global_") else "#" if part.args.get("temporary") else ""
    return prefix + original(part.name).lower().rstrip(" ")


def _reference(node: exp.Expr) -> Sequence[exp.Expr]:
    """The parts of the table's name, if the node names one."""
    if isinstance(node, exp.TableFromRows):
        return () if _is_function(node.this) else (node,)
    if isinstance(node.parent, exp.In) and node.arg_key == "field":  # SQLite's `x IN table`
        return node.parts if isinstance(node, exp.Column) else (node,)
    if isinstance(node.parent, exp.Returning) and node.arg_key == "into":  # T-SQL's OUTPUT
        if isinstance(node, exp.Anonymous):  # The "arguments" are its columns.
            return (exp.to_identifier(node.name),)
        return () if isinstance(node, exp.Parameter) else _dotted(node)
    is_source = isinstance(node.parent, _HOLD_A_SOURCE) and node.arg_key == "this"
    if is_source and not isinstance(node, _KNOWN_SOURCES):
        return _odd_source(node)
    if not isinstance(node, exp.Table) or isinstance(node.parent, exp.Lock):
        return ()
    return () if _is_function(node.this) else node.parts


def _odd_source(node: exp.Expr) -> Sequence[exp.Expr]:
    """A source that sqlglot does not call a table. All but a function is taken for one."""
    # sqlglot makes `hr.payroll` an UNNEST with no offset if an earlier source is called hr.
    if isinstance(node, exp.Unnest):
        return () if "offset" in node.args else _dotted(node.expressions[0])
    parts = _dotted(node)
    return () if _is_function(parts[-1]) else parts


def _dotted(node: exp.Expr) -> Sequence[exp.Expr]:
    if isinstance(node, exp.Dot):
        return (*_dotted(node.this), *_dotted(node.expression))
    return (node.parts if isinstance(node, exp.Column) else ()) or (node,)


def _described_by_pragma(node: exp.Expr, dialect: Dialect) -> Iterator[Name | None]:
    """The table in `pragma_table_info('payroll')`."""
    if not isinstance(node, exp.Table) or not (source := node.this):
        return
    if isinstance(source, exp.Expr) and describes_a_table(original(source.name), dialect):
        argument = next(iter(source.expressions), None)
        yield (_plain_name(argument),) if argument and argument.is_string else None


def _implicit_joins(root: exp.Expr) -> Iterator[tuple[int, Sequence[exp.Expr]]]:
    """Each column's qualifier that FROM lacks, by the column's id. Teradata joins that table."""
    # The names of each enclosing statement's sources.
    pending: list[tuple[exp.Expr, tuple[set[str], ...]]] = [(root, ())]
    while pending:
        node, visible = pending.pop()
        is_derived = isinstance(node.parent, (*_HOLD_A_SOURCE, exp.CTE)) and node.arg_key == "this"
        if is_derived and isinstance(node.unnest(), (exp.Select, exp.SetOperation)):
            visible = ()
        if isinstance(node, (exp.Select, exp.Update, exp.Delete, exp.Merge)):
            visible += ({source.alias_or_name.lower() for source in _sources(node)},)
        if isinstance(node, exp.Column) and node.table:
            is_in_from = not node.db and any(node.table.lower() in names for names in visible)
            if not is_in_from:
                yield (
                    id(node),
                    [p for key in ("catalog", "db", "table") if (p := node.args.get(key))],
                )
        pending += [(child, visible) for child in node.iter_expressions()]


def _sources(statement: exp.Expr) -> Iterator[exp.Expr]:
    """What a statement's own columns can be qualified by."""
    keys = ("this", "from_", "joins", "using")
    pending = [child for child in statement.iter_expressions() if child.arg_key in keys]
    while pending:
        node = pending.pop()
        pending += node.args.get("joins") or ()
        if isinstance(node, (exp.From, exp.Join)):
            pending.append(node.this)
        elif isinstance(node, exp.Subquery) and not node.alias:
            if not isinstance(node.this, (exp.Select, exp.SetOperation)):  # Joins in parentheses.
                pending.append(node.this)
        else:
            yield node


def _is_function(node: exp.Expr | None) -> bool:
    """Whether a source in FROM is a function, which is judged as one and not as a table."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower() not in ("identifier", "table")
    return isinstance(node, exp.Func) and not isinstance(node, exp.DynamicIdentifier)


def _targets_by_alias(change: exp.Update | exp.Delete, dialect: Dialect) -> Iterator[exp.Table]:
    """The first `o` of `DELETE o FROM orders o` or `UPDATE o … FROM orders o`."""
    if isinstance(change, exp.Update):
        targets = [change.this] if dialect.name in _UPDATE_BY_ALIAS else []
    else:
        targets = change.args.get("tables") or []
    aliases = {source.alias for source in _sources(change)}
    for table in targets:
        is_bare = isinstance(table, exp.Table) and not (table.db or table.alias)
        # A temporary table's # is not part of the name that sqlglot gives.
        is_plain = is_bare and isinstance(table.this, exp.Identifier)
        if is_plain and table.name in aliases and not _plain_name(table.this).startswith("#"):
            yield table


def _spelling(name: exp.Expr, dialect: Dialect) -> str:
    return name.name if name.args.get("quoted") else _FOLDS.get(dialect.name, str)(name.name)


class _Rows(enum.Enum):
    """The rows for which a condition holds."""

    NONE = enum.auto()
    SOME = enum.auto()
    ALL = enum.auto()
    #: The condition does not depend on the row.
    ALL_OR_NONE = enum.auto()


_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    exp.EQ: operator.eq,
    exp.NullSafeEQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.NullSafeNEQ: operator.ne,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
}
_OPPOSITES: dict[type, type] = {exp.NEQ: exp.EQ, exp.LTE: exp.GT, exp.GTE: exp.LT}


def is_unbounded(change: exp.Update | exp.Delete) -> bool:
    where = change.args.get("where")
    return where is None or _rows(where.this, False) in (_Rows.ALL, _Rows.ALL_OR_NONE)


def _rows(condition: exp.Expr, negated: bool) -> _Rows:
    condition, negated = _without_negation(condition, negated)
    if isinstance(condition, (exp.And, exp.Or)):
        parts = list(condition.flatten())
        found = {_rows(part, negated) for part in parts}
        if isinstance(condition, exp.And) != negated:
            precedence = (_Rows.NONE, _Rows.SOME, _Rows.ALL_OR_NONE, _Rows.ALL)
        else:
            precedence = (_Rows.ALL, _Rows.ALL_OR_NONE, _Rows.SOME, _Rows.NONE)
            claims = {_claim(part) for part in parts}
            if any((claim, not denied) in claims for claim, denied in claims):
                return _Rows.ALL
        return next(rows for rows in precedence if rows in found)
    truth = _truth(condition)
    if truth is not None:
        return _Rows.ALL if truth != negated else _Rows.NONE
    return _Rows.SOME if condition.find(exp.Column) else _Rows.ALL_OR_NONE


def _without_negation(condition: exp.Expr, negated: bool) -> tuple[exp.Expr, bool]:
    while True:
        if isinstance(condition, exp.Is) and isinstance(condition.expression, exp.Boolean):
            negated ^= condition.expression.this == bool(condition.args.get("negate"))
        elif isinstance(condition, exp.Not):
            negated = not negated
        elif not isinstance(condition, exp.Paren):
            return condition, negated ^ bool(condition.args.get("negate"))
        condition = condition.this


def _claim(condition: exp.Expr) -> tuple[Hashable, bool]:
    """What a comparison claims, and whether it is negated: `a <> 1` negates `a = 1`."""
    condition, denied = _without_negation(condition, False)
    if not isinstance(condition, exp.Binary):
        return condition, denied
    kind = type(condition)
    claim = (_OPPOSITES.get(kind, kind), condition.left, condition.right)
    return claim, denied ^ (kind in _OPPOSITES)


def _truth(condition: exp.Expr) -> bool | None:
    """A condition's value for every row, nulls aside. None if that is not plain."""
    if isinstance(condition, exp.Boolean):
        return bool(condition.this)
    if isinstance(condition, exp.In):
        return any(_same(condition.this, item) for item in condition.expressions) or None
    if isinstance(condition, exp.Between):
        return all(_same(condition.this, condition.args[end]) for end in ("low", "high")) or None
    if isinstance(condition, (exp.Like, exp.ILike, exp.Is)):
        pattern = condition.expression
        matches_all = pattern.is_string and set(original(pattern.name)) == {"%"}
        return matches_all or _same(condition.this, pattern) or None
    if compare := _COMPARISONS.get(type(condition)):
        left, right = condition.this.unnest(), condition.expression.unnest()
        if _same(left, right):
            return compare(0, 0)
        if isinstance(left, exp.Literal) and left.is_number and right.is_number:
            try:
                return compare(Decimal(left.name), Decimal(right.sql()))
            except InvalidOperation:
                return None
    return None


def _same(left: exp.Expr, right: exp.Expr) -> bool:
    left, right = left.unnest(), right.unnest()
    if isinstance(left, exp.Column) and isinstance(right, exp.Column):
        tables = {left.table.lower(), right.table.lower()} - {""}
        return left.name.lower() == right.name.lower() and len(tables) < 2
    return left == right and not left.find(exp.Placeholder, exp.Rand)
