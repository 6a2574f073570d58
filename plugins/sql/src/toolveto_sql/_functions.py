"""Finding the functions that a statement calls.

Names are taken from the tokens, since sqlglot forgets how a function that it knows was spelt.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from toolveto_sql._dialects import Dialect
from toolveto_sql._lexer import Token, key_at
from toolveto_sql._parsing import Tree
from toolveto_sql._pragmas import is_reading_pragma_table
from toolveto_sql._statement import MOST_PARTS
from toolveto_sql._vocabulary import words

_BUILT_IN_SCHEMAS = {"postgres": "pg_catalog.", "bigquery": "safe."}
_RUN_SQL = words("functions_that_run_sql")
_ATTRIBUTES = words("teradata", "attributes")
_KEYWORDS = words("before_parentheses")


class Functions(NamedTuple):
    """The functions in a statement that are not known to be harmless."""

    unknown: frozenset[str]
    writing: frozenset[str]


def find_functions(
    tokens: Sequence[Token], tree: Tree | None, dialect: Dialect, *, only_parsed: bool = False
) -> Functions:
    """The calls that are not known to be harmless. `only_parsed` leaves out mere `name(`."""
    harmless = words("harmless_functions", "all", dialect.name)
    writers = words("writing_functions", *filter(None, [dialect.name]))
    unknown, writing = set(), set()
    for position in _calls(tokens, tree, dialect, only_parsed):
        name = _name_ending_at(tokens, position)
        built_in = name.removeprefix(_BUILT_IN_SCHEMAS.get(dialect.name, ""))
        if built_in in writers:
            writing.add(name)
        is_plain = all(each.key for each in tokens[position - 2 * name.count(".") : position + 1])
        is_known = built_in in harmless or (built_in in writers and built_in not in _RUN_SQL)
        is_known |= is_reading_pragma_table(name, dialect)
        if not (is_known and is_plain):
            unknown.add(name)
    return Functions(frozenset(unknown), frozenset(writing))


def _calls(
    tokens: Sequence[Token], tree: Tree | None, dialect: Dialect, only_parsed: bool
) -> Iterator[int]:
    """The position of each name before a parenthesis, unless it is surely not a function's."""
    parsed, declared = set(), set()
    if tree:
        for node in tree.nodes:
            if isinstance(node, exp.Func):
                parsed.add(tree.position_of(node))
            elif isinstance(node, exp.Identifier) and (
                _takes_a_column_list(node) or _has_attributes(node, tokens, tree, dialect)
            ):
                declared.add(tree.position_of(node))
    for position, token in enumerate(tokens):
        if token.kind in ("symbol", "number") or key_at(tokens, position + 1) != "(":
            continue
        if token.kind == "string" and dialect.name == "teradata":  # '2020-01-01' (DATE)
            continue
        is_keyword = token.key in _KEYWORDS and key_at(tokens, position - 1) != "."
        if position in parsed or not (only_parsed or is_keyword or position in declared):
            yield position


def _takes_a_column_list(name: exp.Identifier) -> bool:
    owner = name.parent
    if isinstance(owner, exp.Table):
        return isinstance(owner.parent, (exp.Schema, exp.Insert))
    return isinstance(owner, exp.TableAlias)


def _has_attributes(name: exp.Expr, tokens: Sequence[Token], tree: Tree, dialect: Dialect) -> bool:
    """Whether what follows a name in parentheses could not be a function's arguments."""
    if dialect.name not in ("tsql", "teradata") or (position := tree.position_of(name)) is None:
        return False
    first = position + 2
    if dialect.name == "tsql":
        return isinstance(name.parent, exp.Table) and key_at(tokens, first) == "nolock"
    # DATE alone is today's date, so f(DATE) may be a call.
    if key_at(tokens, first) in ("date", "time") and key_at(tokens, first + 1) == ",":
        first += 2
    return isinstance(name.parent, exp.Column) and key_at(tokens, first) in _ATTRIBUTES


def _name_ending_at(tokens: Sequence[Token], position: int) -> str:
    parts = [tokens[position]]
    while position > 1 and key_at(tokens, position - 1) == "." and len(parts) <= MOST_PARTS:
        position -= 2
        parts.insert(0, tokens[position])
    # Quotes make letter case matter, so "Lower" is not lower.
    return ".".join(part.key or part.text for part in parts)
