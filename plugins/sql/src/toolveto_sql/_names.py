"""The names in a statement's tokens: functions, SQLite's pragmas, and what may be tables.

Tokens are read because sqlglot forgets how a function that it knows was spelt, and gives no tree
for some statements, such as those with Teradata's LOCKING clauses.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from toolveto_sql._dialects import Dialect, words
from toolveto_sql._lexer import Token, key_at
from toolveto_sql._parsing import Tree
from toolveto_sql._statement import MOST_PARTS, Name

_BUILT_IN_SCHEMAS = {"postgres": "pg_catalog.", "bigquery": "safe."}
_RUN_SQL = words("functions_that_run_sql")
_ATTRIBUTES = words("teradata", "attributes")
_KEYWORDS = words("before_parentheses")

_READING = words("sqlite", "reading_pragmas")
_SETTINGS = words("sqlite", "setting_pragmas")
_ABOUT_A_TABLE = ("foreign_key_list", "index_list", "table_info", "table_xinfo")
_PREFIX = "pragma_"

_INTRODUCERS = words("before_described_tables")

_SEVERITIES = ("access", "read", "share", "write", "excl", "exclusive", "checksum")
_LOCK_KEYWORDS = (
    "row",
    "table",
    "view",
    "database",
    "for",
    "in",
    "mode",
    "nowait",
    ".",
    *_SEVERITIES,
)
_ACCESS_CLAUSE = re.compile(
    r"(row|((table|view|database) )?name( \. name)?)( for| in)? access( mode)?( nowait)?"
)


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


def is_reading_pragma(tokens: Sequence[Token]) -> bool:
    position = 3 if key_at(tokens, 2) == "." else 1
    name, is_bare = key_at(tokens, position), position + 1 == len(tokens)
    return tokens[0].key == "pragma" and (name in _READING or (is_bare and name in _SETTINGS))


def is_pragma_table(name: str, dialect: Dialect) -> bool:
    """Whether selecting from it may run a pragma."""
    return dialect.name in ("sqlite", "") and name.lower().startswith(_PREFIX)


def is_reading_pragma_table(name: str, dialect: Dialect) -> bool:
    return (
        dialect.name == "sqlite" and name.startswith(_PREFIX) and name[len(_PREFIX) :] in _READING
    )


def describes_a_table(name: str, dialect: Dialect) -> bool:
    return is_pragma_table(name, dialect) and name[len(_PREFIX) :].lower() in _ABOUT_A_TABLE


def find_mentions(tokens: Sequence[Token]) -> Iterator[Name]:
    """Every name, for a statement whose grammar is not known well enough to pick out tables."""
    name: Name = ()
    for position, token in enumerate(tokens):
        if token.kind in ("word", "name"):
            qualifiers = name if key_at(tokens, position - 1) == "." else ()
            name = (*qualifiers, *token.text.lower().split("."))[-MOST_PARTS:]
            if key_at(tokens, position + 1) != ".":
                yield name


def find_described(tokens: Sequence[Token]) -> Iterator[Name]:
    """The names in a SHOW, DESCRIBE or PRAGMA, without the words that say what to show."""
    verb = tokens[0].key
    if verb == "pragma":
        start = next(
            (at for at, token in enumerate(tokens) if token.key in ("(", "=")), len(tokens)
        )
        return ((token.text.lower(),) for token in tokens[start:] if token.kind != "symbol")
    start = 1
    if verb == "show":
        start = next((at for at, t in enumerate(tokens) if t.key in _INTRODUCERS), len(tokens))
    if key_at(tokens, start) in _INTRODUCERS and start + 1 < len(tokens):
        start += 1
    return find_mentions(tokens[start:])


class Locks(NamedTuple):
    """What a statement's LOCKING clauses ask for."""

    #: Whether every clause asks for ACCESS, which holds up no reader or writer.
    only_access: bool
    tables: frozenset[Name]
    table_doubt: str


def read_locks(tokens: Sequence[Token]) -> Locks:
    """The clauses in tokens that start with LOCK or LOCKING."""
    clauses: list[list[Token]] = []
    for token in tokens:
        if token.key in ("lock", "locking"):
            clauses.append([])
        else:
            clauses[-1].append(token)
    names = [t for t in tokens if t.key == "." or t.key not in (*_LOCK_KEYWORDS, "lock", "locking")]
    locks_database = any(token.key == "database" for token in tokens)
    return Locks(
        only_access=all(_ACCESS_CLAUSE.fullmatch(" ".join(map(_shape, c))) for c in clauses),
        tables=frozenset(find_mentions(names)),
        table_doubt="it locks every table of a database" if locks_database else "",
    )


def _shape(token: Token) -> str:
    if token.key in _LOCK_KEYWORDS:
        return token.key
    return "name" if token.kind in ("word", "name") else token.kind
