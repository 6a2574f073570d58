"""Cutting text into statements of tokens, as the database would.

sqlglot's tokenizer is not trusted with this: where it and a server disagree about the end of a
string or a comment, a write could hide.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from toolveto_sql._dialects import Syntax

_COMMENT_MARK = re.compile(r"/\*|\*/")
_RUNNABLE_COMMENT = re.compile(r"/\*(M?![0-9]*)")
_ODD_LINE_BREAK = re.compile("[\v\f\x1c-\x1e\x85\u2028\u2029]")
_LONE_RETURN = re.compile(r"\r++[^\n]")
_OPENING_QUOTE = re.compile(r"""\$\w*\$|'''|\"\"\"|['"`\[]""")
_LONGEST_SHOWN = 20

UNCLOSED = "a quote is not closed, or databases disagree on where it ends"


class Token(NamedTuple):
    """One word, name, literal or symbol of a statement."""

    #: word, name (a quoted one), string, number, symbol, separator or fault.
    kind: str
    #: The text without its quotes. For a fault, why the rest of the text cannot be read.
    text: str
    #: A word in lower case, or a symbol. Empty for anything else, so data never looks like syntax.
    key: str
    start: int
    end: int


# Twice as quick as calling Token, which runs Python code.
_new = tuple.__new__


def key_at(tokens: Sequence[Token], position: int) -> str:
    return tokens[position].key if 0 <= position < len(tokens) else ""


class _UnreadableError(Exception):
    """Raised where the rest of a text has no sure reading."""


def split(sql: str, syntax: Syntax, *, every_row: bool = False) -> list[list[Token]]:
    """The statements that have any code. The last may end in a fault.

    Unless `every_row` is set, an INSERT lacks the rows of plain literals that come before another.
    """
    tokens: list[Token] = []
    statements = [tokens]
    start = end = 0
    in_runnable_comment = False
    versions: set[str] = set()
    next_token = syntax.token.match
    try:
        while found := next_token(sql, end):
            kind = found.lastgroup or ""
            start, end = found.span(kind)
            text = sql[start:end]
            if in_runnable_comment and sql.startswith("*/", start):
                in_runnable_comment, end = False, start + 2
            elif kind == "word" or kind == "symbol":
                # Unicode case folding would turn some other letters into a keyword's.
                key = text.lower() if text.isascii() else ""
                tokens.append(_new(Token, (kind, text, key, start, end)))
                if key == "values" and not every_row and _starts_inserted_rows(tokens):
                    end = rows.end() if (rows := syntax.earlier_rows.match(sql, end)) else end
            elif kind == "number":
                tokens.append(_new(Token, (kind, text, "", start, end)))
            elif kind == "string" or kind == "name":
                tokens.append(_new(Token, (kind, _unquoted(text, kind), "", start, end)))
            elif kind == "separator":
                statements.append(tokens := [])
            elif kind not in ("block", "line"):
                raise _UnreadableError(_why_unreadable(kind, text))
            elif in_runnable_comment:
                raise _UnreadableError("it has a comment inside /*! */")
            elif kind == "block":
                end, in_runnable_comment = _open_comment(sql, start, syntax, versions)
            else:
                _check_line_comment(found, syntax)
        if in_runnable_comment:
            start = len(sql)
            raise _UnreadableError("a comment is not closed")
    except _UnreadableError as error:
        tokens.append(Token("fault", str(error), "", start, len(sql)))
        # In a statement that cannot be read, any string may be code.
        if tokens[0].key == "insert" and not every_row:
            statements[-1] = split(sql, syntax, every_row=True)[-1]
    return [tokens for tokens in statements if tokens]


def _starts_inserted_rows(tokens: Sequence[Token]) -> bool:
    """Whether the VALUES that these tokens end in is an INSERT's own, and not a subquery."""
    return tokens[0].key == "insert" and tokens[-2].key != "("


def _why_unreadable(kind: str, text: str) -> str:
    if kind == "unclosed":
        return UNCLOSED
    return f"{text[:_LONGEST_SHOWN]!r} has no sure meaning in this dialect"


def _unquoted(text: str, kind: str) -> str:
    opening = _OPENING_QUOTE.search(text)
    assert opening
    width = 1 if kind == "name" else len(opening[0])
    return text[opening.start() + width : -width].replace(text[-1] * 2, text[-1])


def _check_line_comment(found: re.Match[str], syntax: Syntax) -> None:
    ends_at_return = _LONE_RETURN.match(found.string, found.end())
    if _ODD_LINE_BREAK.search(found["line"]) or (ends_at_return and not syntax.return_ends_comment):
        raise _UnreadableError("a comment has a line break that only some programs honour")


def _open_comment(sql: str, start: int, syntax: Syntax, versions: set[str]) -> tuple[int, bool]:
    """Where code goes on after a `/*`, and whether that is still inside the comment."""
    nests = syntax.comments_nest
    if syntax.runs_versioned is not None and (runnable := _RUNNABLE_COMMENT.match(sql, start)):
        is_versioned = runnable[1] != "!"
        if is_versioned:
            versions.add(runnable[1])
        if len(versions) > 1 or len(runnable[1].lstrip("M!")) not in (0, 5, 6):
            raise _UnreadableError("which of its /*! */ comments run depends on the server")
        if syntax.runs_versioned or not is_versioned:
            return runnable.end(), True
        nests = None
    if nests is False:
        if (end := sql.find("*/", start + 2)) >= 0:
            return end + 2, False
    else:
        depth = 0
        for mark in _COMMENT_MARK.finditer(sql, start):
            depth += 1 if mark[0] == "/*" else -1
            if depth == 0:
                return mark.end(), False
            if depth > 1 and not nests:
                raise _UnreadableError("it has a comment inside a comment")
    raise _UnreadableError("a comment is not closed")
