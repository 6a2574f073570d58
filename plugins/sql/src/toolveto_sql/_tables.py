"""Finding the tables that a statement touches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from toolveto_sql._dialects import Dialect
from toolveto_sql._lexer import Token, key_at
from toolveto_sql._parsing import original
from toolveto_sql._statement import Name

_CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into, exp.Schema, exp.Create)
# Elsewhere, whether letter case matters in a table's name can depend on the server.
_FOLDS = {"postgres": str.lower, "sqlite": str.lower, "snowflake": str.upper, "teradata": str.upper}
_RECURSIVE_WITHOUT_SAYING = ("sqlite", "tsql")
_MOST_PARTS = 4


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
    """Each table, without CTEs. None stands for one whose name is computed."""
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
        if parts := _reference(node):
            is_target = isinstance(node.parent, _CHANGES) and node.arg_key in ("this", "tables")
            if not all(isinstance(part, exp.Identifier) for part in parts):
                yield None
            elif len(parts) > 1 or is_target or not scope.has(_spelling(parts[0], dialect)):
                yield tuple(map(_plain_name, parts))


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
    if not isinstance(node, exp.Table) or isinstance(node.parent, exp.Lock):
        return ()
    if _is_function(node.this) or _is_alias_of_a_source(node):
        return ()
    return node.parts


def _is_function(node: exp.Expr | None) -> bool:
    """Functions in FROM are judged as functions."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower() not in ("identifier", "table")
    return isinstance(node, exp.Func) and not isinstance(node, exp.DynamicIdentifier)


def _is_alias_of_a_source(table: exp.Table) -> bool:
    """Whether it is the `o` of `DELETE o FROM orders o`."""
    change = table.parent
    if isinstance(change, exp.Delete) and table.arg_key == "tables":
        source = change.this
        return isinstance(source, exp.Table) and not table.db and source.alias == table.name
    return False


def _spelling(name: exp.Expr, dialect: Dialect) -> str:
    return name.name if name.args.get("quoted") else _FOLDS.get(dialect.name, str)(name.name)


def find_mentions(tokens: Sequence[Token]) -> Iterator[Name]:
    """Every name, for a statement whose grammar is not known well enough to pick out tables."""
    name: Name = ()
    for position, token in enumerate(tokens):
        if token.kind in ("word", "name"):
            qualifiers = name if key_at(tokens, position - 1) == "." else ()
            name = (*qualifiers, *token.text.lower().split("."))[-_MOST_PARTS:]
            if key_at(tokens, position + 1) != ".":
                yield name
