"""Cutting text into statements of tokens, as the database would.

sqlglot's tokenizer is not trusted with this: where it and a server disagree about the end of a
string or a comment, a write could hide.
"""

import re
from collections.abc import Iterator, Sequence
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


def key_at(tokens: Sequence[Token], position: int) -> str:
    return tokens[position].key if 0 <= position < len(tokens) else ""


def split(sql: str, syntax: Syntax) -> list[list[Token]]:
    """The statements that have any code. The last may end in a fault."""
    statements: list[list[Token]] = [[]]
    for token in _tokens(sql, syntax):
        if token.kind == "separator":
            statements.append([])
        else:
            statements[-1].append(token)
    return [tokens for tokens in statements if tokens]


class _UnreadableError(Exception):
    """Raised where the rest of a text has no sure reading."""


def _tokens(sql: str, syntax: Syntax) -> Iterator[Token]:
    position = 0
    in_runnable_comment = False
    versions: set[str] = set()
    try:
        while found := syntax.token.match(sql, position):
            kind, end = found.lastgroup or "", found.end()
            if in_runnable_comment and sql.startswith("*/", position):
                in_runnable_comment, end = False, position + 2
            elif in_runnable_comment and kind in ("block", "line"):
                raise _UnreadableError("it has a comment inside /*! */")
            elif kind == "block":
                end, in_runnable_comment = _open_comment(sql, position, syntax, versions)
            elif kind == "line":
                _check_line_comment(found, syntax)
            elif kind != "space":
                yield _token(kind, found)
            position = end
        if in_runnable_comment:
            raise _UnreadableError("a comment is not closed")
    except _UnreadableError as error:
        yield Token("fault", str(error), "", position, len(sql))


def _token(kind: str, found: re.Match[str]) -> Token:
    text, key = found[0], ""
    if kind == "unclosed":
        raise _UnreadableError(UNCLOSED)
    if kind in ("disputed", "stray"):
        raise _UnreadableError(f"{text[:_LONGEST_SHOWN]!r} has no sure meaning in this dialect")
    if kind in ("string", "name"):
        text = _unquoted(text, kind)
    elif kind != "number" and text.isascii():
        # Unicode case folding would turn some other letters into a keyword's.
        key = text.lower()
    return Token(kind, text, key, *found.span())


def _unquoted(text: str, kind: str) -> str:
    opening = _OPENING_QUOTE.search(text)
    assert opening
    width = 1 if kind == "name" else len(opening[0])
    return text[opening.start() + width : -width].replace(text[-1] * 2, text[-1])


def _check_line_comment(found: re.Match[str], syntax: Syntax) -> None:
    ends_at_return = _LONE_RETURN.match(found.string, found.end())
    if _ODD_LINE_BREAK.search(found[0]) or (ends_at_return and not syntax.return_ends_comment):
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
