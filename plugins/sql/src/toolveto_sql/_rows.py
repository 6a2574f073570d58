"""Leaving out an INSERT's data, which is most of a long one and slow to parse."""

import re
from collections.abc import Sequence

from toolveto_sql._lexer import Token

_SHAPES = {
    **dict.fromkeys(("null", "true", "false", "default"), "x"),
    **{symbol: symbol for symbol in "(),-"},
    "values": "V",
}
_ROW = r"\(-?x(?:,-?x)*+\)"
_LATER_ROWS = re.compile(rf"V{_ROW}((?:,{_ROW})++)")


def without_plain_rows(tokens: Sequence[Token]) -> Sequence[Token]:
    """Of the rows of literals that open a VALUES, keep only the first."""
    shape = "".join(
        "x" if token.kind in ("string", "number") else _SHAPES.get(token.key, "?")
        for token in tokens
    )
    rows = _LATER_ROWS.search(shape)
    return [*tokens[: rows.start(1)], *tokens[rows.end(1) :]] if rows else tokens
