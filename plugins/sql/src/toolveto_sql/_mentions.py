"""Finding what may be tables in a statement that has no tree."""

from collections.abc import Iterator, Sequence

from toolveto_sql._lexer import Token, key_at
from toolveto_sql._statement import MOST_PARTS, Name
from toolveto_sql._vocabulary import words

_INTRODUCERS = words("before_described_tables")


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
