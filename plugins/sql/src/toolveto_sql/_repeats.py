"""Finding what differs only in its data, so that sqlglot, which is slow, need parse it only once.

Large SQL is mostly repeats: the rows of an INSERT, the items of an IN, the statements of a script.
A literal can also name a table or make a WHERE always true. Only one that cannot counts as data.
"""

import re
from collections.abc import Hashable, Iterator, Sequence

from toolveto_sql._lexer import Token, key_at

_INSERTS = ("insert", "replace")
_VERBS = frozenset({*_INSERTS, "select", "with", "update", "delete"})
_CHANGING_WORDS = frozenset({"update", "upd", "delete", "del"})
# Without one of these, an expression can neither name a table nor hold a WHERE that is judged.
_QUERY_WORDS = _CHANGING_WORDS | {"select", "sel", "table", "from", "in", "join", "with"}
_COMPARISONS = frozenset({"=", "<", ">", "!", "<=", ">=", "<>", "!="})
_DECIMAL = re.compile(r"[0-9]+(?:\.[0-9]+)?")


def _is_plain_literal(token: Token) -> bool:
    if token.kind == "number":
        return token.text.isdigit() or bool(_DECIMAL.fullmatch(token.text))
    return token.kind == "string"


def shape(sql: str, tokens: Sequence[Token]) -> Hashable:
    """A statement's text without its data. Statements of one shape do the same."""
    start, end = tokens[0].start, tokens[-1].end
    # Where `*/` ends a comment depends on the text before the statement.
    if tokens[0].key not in _VERBS or tokens[-1].kind == "fault" or "*/" in sql[start:end]:
        return tuple(tokens)
    parts: list[Hashable] = []
    keys = [token.key for token in tokens]
    rest = 0
    if keys[0] in _INSERTS and "values" in keys:
        first = keys.index("values") + 1
        if _QUERY_WORDS.isdisjoint(keys[:first]) and (rows := dict(_rows(tokens, first))):
            rest = max(rows.values())
            parts += sql[start : tokens[first - 1].end], frozenset(rows)
            start = tokens[rest - 1].end
    # Which values are equal matters: `a = 1 OR a <> 1` holds for every row.
    numbers: dict[str, int] = {}
    for position, token in enumerate(tokens[rest:], rest):
        if not token.key and _is_plain_literal(token):
            # A literal that stays in the text is numbered too, since one that goes may equal it.
            parts.append(numbers.setdefault(token.text, len(numbers)))
            if _is_compared_to_a_name(tokens, position):
                parts += sql[start : token.start], token.kind
                start = token.end
    return *parts, sql[start:end]


def _is_compared_to_a_name(tokens: Sequence[Token], position: int) -> bool:
    """Whether a literal stands as in `name = 1`, and is no part of a longer expression."""
    name = position - 1
    while tokens[name].key in _COMPARISONS:
        name -= 1
    if name == position - 1 or tokens[name].kind not in ("word", "name"):
        return False
    after = tokens[position + 1 : position + 2]
    return all(token.kind == "word" or token.key in (",", ")") for token in after)


def without_repeats(tokens: Sequence[Token]) -> Sequence[Token]:
    """A query or a change, without the rows and the items of IN that add only data."""
    keys = [token.key for token in tokens]
    # In a change, one list may be the same as another, and so undo its condition.
    lists_matter = keys.count("in") > 1 and not _CHANGING_WORDS.isdisjoint(keys)
    kept: list[Token] = []
    position = 0
    while position < len(tokens):
        kept.append(tokens[position])
        position += 1
        if keys[position - 1] == "values" and keys[0] in _INSERTS:
            position = _keep_unlike_rows(tokens, position, kept)
        elif keys[position - 1] == "in" and not lists_matter:
            position = _keep_last_literal(tokens, position, kept)
    return kept


def _keep_unlike_rows(tokens: Sequence[Token], start: int, kept: list[Token]) -> int:
    """Keep one row of each shape from those at `start`, and return the position after them."""
    seen: set[tuple[str, ...]] = set()
    for row, end in _rows(tokens, start):
        if row not in seen:
            seen.add(row)
            kept += tokens[start:end]  # With its comma, unless it is the first.
        start = end
    return start


def _rows(tokens: Sequence[Token], start: int) -> Iterator[tuple[tuple[str, ...], int]]:
    """The shape and the end of each row from `start`, for as long as they have one."""
    while key_at(tokens, start) == "(" and (row := _row_shape(tokens, start)):
        end = start + len(row)
        yield row, end
        if key_at(tokens, end) != ",":
            return
        start = end + 1


def _row_shape(tokens: Sequence[Token], start: int) -> tuple[str, ...]:
    """One text for each token of a row. Empty if the row is not closed, or is more than data."""
    row: list[str] = []
    depth = 0
    for position in range(start, len(tokens)):
        token = tokens[position]
        if not (key := token.key):
            row.append(token.kind.upper() + ("" if _is_plain_literal(token) else token.text))
            continue
        if key in _QUERY_WORDS or key in ("values", "into"):
            break
        if key in ("(", ".") and tokens[position - 1].kind == "string":  # MySQL's "name"(…)
            break
        row.append(key)
        if key == "(":
            depth += 1
        elif key == ")" and not (depth := depth - 1):
            return tuple(row)
    return ()


def _keep_last_literal(tokens: Sequence[Token], start: int, kept: list[Token]) -> int:
    """Skip to the last of the literals that open `name IN (…)`, and return its position."""
    name = tokens[start - 2 - (key_at(tokens, start - 2) == "not")]
    if key_at(tokens, start) != "(" or name.kind not in ("word", "name"):
        return start
    kept.append(tokens[start])
    last = start + 1
    for position in range(start + 1, len(tokens) - 1, 2):
        after = tokens[position + 1].key
        if after not in (",", ")") or not _is_plain_literal(tokens[position]):
            break
        last = position
        if after == ")":
            break
    return last
