"""Splitting SQL text into statements, only where every dialect would split it the same way."""

import re
from typing import NamedTuple

_MAX_CHARACTERS = 1024 * 1024
_WHITESPACE = " \t\n\r\f"

_TOKEN = re.compile(
    r"""
      (?P<space>    [ \t\n\r\f]+ )
    | (?P<end>      ; )
    | (?P<line>     --[^\r\n]*+ (?! \r(?!\n) ) )  # Only some dialects end it at a lone CR.
    | (?P<block>    /\* (?! M?! ) (?: (?! /\* | \*/ ) . )*+ \*/ )
    | (?P<quoted>   (?! '{3} | "{3} ) (?: '(?:[^'\\]|'')*+' | "(?:[^"\\]|"")*+" ) )
    | (?P<disputed> ['"`\[\]\#\\] | -- | /\* | // | \$[\w\x80-\U0010ffff]*+\$ | [nN]?[qQ]' )
    | (?P<code>     \w+ | . )
    """,
    re.VERBOSE | re.DOTALL,
)
# MySQL needs a space after `--`. Without one, these would be code there.
_ACTIVE_IF_CODE = re.compile(r"""[;'"`\\#]|/\*""")


class Statement(NamedTuple):
    #: With each run of whitespace outside quotes and comments made one character.
    text: str
    #: The same from its first word on, without leading comments. Empty if it has no code.
    code: str


def split(sql: str) -> list[Statement] | None:
    """What lies between the semicolons. None if dialects might disagree about that."""
    # Some drivers end the text at a NUL, even in a quote or a comment.
    if len(sql) > _MAX_CHARACTERS or "\0" in sql:
        return None
    statements = []
    parts: list[str] = []
    code_from = previous = None
    for token in _TOKEN.finditer(sql.strip(_WHITESPACE) + "\n;"):
        kind, text = token.lastgroup, token[0]
        if kind == "disputed" or (kind == "line" and _is_code_in_mysql(text)):
            return None
        if kind == "end":
            code = "" if code_from is None else "".join(parts[code_from:])
            statements.append(Statement("".join(parts).strip(_WHITESPACE), code.strip(_WHITESPACE)))
            parts, code_from = [], None
        elif kind == "space":
            parts.append("\n" if previous == "line" else " ")
        else:
            if code_from is None and kind in ("quoted", "code"):
                code_from = len(parts)
            parts.append(text)
        previous = kind
    if len(statements) > 1 and not statements[-1].text:
        statements.pop()
    return statements


def _is_code_in_mysql(comment: str) -> bool:
    return comment[2:3] not in " \t" and _ACTIVE_IF_CODE.search(comment) is not None
