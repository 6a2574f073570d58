"""Finding the tables that a statement touches."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from toolveto_sql._dialects import Dialect
from toolveto_sql._parsing import original
from toolveto_sql._pragmas import describes_a_table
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
