"""Handing sqlglot one statement, respelt so that it cannot take data for code or code for data."""

import itertools
import logging
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple
from urllib.parse import quote, unquote

import sqlglot
from sqlglot import exp

from toolveto_sql._dialects import Dialect, words
from toolveto_sql._lexer import Token, key_at

MAX_DEPTH = 100
# sqlglot backtracks, on some input exponentially. Abandoned nodes count towards this budget.
_NODES_PER_TOKEN = 20
_NESTING = {"(": 1, "[": 1, "{": 1, "case": 1, ")": -1, "]": -1, "}": -1, "end": -1}
_RARE_OPERATORS = words("postgres", "rare_operators")
_RARE_TYPES = words("postgres", "rare_types")
_TABLE_FUNCTIONS = ("json_table", "xmltable")
_QUERY_WORDS = frozenset({"select", "table", "insert", "update", "delete", "merge"})
_BEFORE_A_QUERY = ("(", "union", "except", "intersect", "all", "distinct")

# sqlglot logs the text that it cannot parse. Other users of sqlglot keep their messages.
_is_parsing = ContextVar("is_parsing", default=False)
logging.getLogger("sqlglot").addFilter(lambda _record: not _is_parsing.get())


class PastLimit(Exception):
    """Raised for a statement that is too much to parse. The message names the limit."""


class Tree(NamedTuple):
    """sqlglot's tree for a statement, with the way back to its tokens."""

    root: exp.Expr
    nodes: list[exp.Expr]
    #: For each offset in the text that sqlglot saw, the position of the token that starts there.
    positions: dict[int, int]

    def position_of(self, node: exp.Expr) -> int | None:
        return self.positions.get(node.meta.get("start", -1))


def original(text: str) -> str:
    """A name or a string in a tree, as the statement had it."""
    return unquote(text, errors="replace")


def is_too_deep(tokens: Sequence[Token]) -> bool:
    return max(itertools.accumulate(_NESTING.get(token.key, 0) for token in tokens)) > MAX_DEPTH


def parse(tokens: Sequence[Token], dialect: Dialect) -> Tree | None:
    """A statement's tree, if sqlglot understands it all. Raises PastLimit or RecursionError."""
    sql, positions = _respell(tokens, dialect)
    reader = sqlglot.Dialect.get_or_raise(dialect.name)
    undo = _is_parsing.set(True)
    try:
        retokenized = reader.tokenize(sql)
        if any(token.comments for token in retokenized):
            return None
        parser = reader.parser(max_nodes=_NODES_PER_TOKEN * (len(tokens) + 10))
        (root,) = parser.parse(retokenized, sql)
    except Exception as error:  # On odd input sqlglot raises IndexError and more.
        if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
            raise RecursionError from None
        if str(error).startswith("Maximum number of AST nodes"):
            why = f"parsing it takes more steps than the limit of {_NODES_PER_TOKEN} a word"
            raise PastLimit(why) from None
        return None
    finally:
        _is_parsing.reset(undo)
    if root is None:
        return None
    nodes = list(root.walk())
    return None if exp.Command in map(type, nodes) else Tree(root, nodes, positions)


def _respell(tokens: Sequence[Token], dialect: Dialect) -> tuple[str, dict[int, int]]:
    parts: list[str] = []
    positions: dict[int, int] = {}
    length = 0
    left_out = _table_function_arguments(tokens) if dialect.name in ("postgres", "mysql") else ()
    for position, token in enumerate(tokens):
        if position in left_out:
            continue
        if position and _needs_space(tokens[position - 1], token, dialect):
            parts.append(" ")
            length += 1
        positions[length] = position
        lost_arguments = position + 2 in left_out and position + 1 not in left_out
        parts.append("table_function" if lost_arguments else _spelling(tokens, position, dialect))
        length += len(parts[-1])
    return "".join(parts), positions


def _table_function_arguments(tokens: Sequence[Token]) -> set[int]:
    """The positions inside JSON_TABLE(…) and XMLTABLE(…), whose grammar sqlglot knows in part.

    Calls there are found among the tokens. Arguments that hold a query stay, for its tables.
    """
    inside: set[int] = set()
    start = depth = 0
    for position, token in enumerate(tokens):
        if depth:
            depth += (token.key == "(") - (token.key == ")")
            if not depth and _QUERY_WORDS.isdisjoint(each.key for each in tokens[start:position]):
                inside.update(range(start, position))
        elif token.key == "(" and key_at(tokens, position - 1) in _TABLE_FUNCTIONS:
            start, depth = position + 1, 1
    return inside


def _needs_space(left: Token, right: Token, dialect: Dialect) -> bool:
    if left.end < right.start or left.key == "{" or left.key == right.key == "-":
        return True
    if "string" in (left.kind, right.kind) or left.kind == right.kind == "name":
        return True
    # `1INTO t` is two tokens. In BigQuery it is an error, and `app-1.sales` is a name.
    return left.kind == "number" and right.kind != "symbol" and dialect.name != "bigquery"


def _spelling(tokens: Sequence[Token], position: int, dialect: Dialect) -> str:
    token = tokens[position]
    if token.kind in ("string", "name") or not token.text.isascii():
        mark = "'" if token.kind == "string" else dialect.quote
        return f"{mark}{quote(token.text, safe=' *:$', errors='replace')}{mark}"
    if token.key == "table" and dialect.name in ("postgres", "mysql", ""):
        starts_query = position == 0 or key_at(tokens, position - 1) in _BEFORE_A_QUERY
        if starts_query and key_at(tokens, position + 1) != "(":
            return "SELECT * FROM"
    if dialect.name == "sqlite" and token.key.startswith("?"):
        return "?"  # sqlglot does not know a numbered parameter.
    if dialect.name == "bigquery" and token.key == "merge" and key_at(tokens, position - 1) == ".":
        return "`merge`"  # HLL_COUNT.MERGE
    if dialect.name == "teradata" and token.key == "replace" and position:
        return "oreplace"  # sqlglot knows the word only as the start of REPLACE VIEW.
    if dialect.name == "postgres":
        # Which built-in operator or type it is makes no difference to what a statement does.
        if token.key in _RARE_OPERATORS:
            return " + "
        is_last = position + 1 == len(tokens)
        if token.key in _RARE_TYPES and not is_last and tokens[position + 1].kind == "string":
            return "text"
    return token.text
