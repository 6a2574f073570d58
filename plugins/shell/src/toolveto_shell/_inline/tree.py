"""The small language into which each real one is translated, so that one evaluator serves all."""

from __future__ import annotations

from collections.abc import Sequence

import attrs


@attrs.define
class Text:
    """A literal. A number, `true` or a symbol is its spelling."""

    text: str


@attrs.define
class Name:
    """A variable. If the code has not set it, it is the library's thing of that name."""

    name: str


@attrs.define
class Member:
    """`owner.key` or `owner[key]`."""

    owner: Node
    key: Node


@attrs.define
class Call:
    """A call. Keyword arguments are a table at the end of `arguments`."""

    function: Node
    arguments: Sequence[Node]
    #: The user's text.
    quote: str = ""


@attrs.define
class Verb:
    """A function that does what a verb in the languages' tables does, with all its arguments."""

    name: str


@attrs.define
class Joined:
    """Texts or lists, one after another."""

    parts: Sequence[Node]


@attrs.define
class Items:
    """A list."""

    items: Sequence[Node]


@attrs.define
class Spread:
    """A list whose items stand in its place, as in `*words`."""

    items: Node


@attrs.define
class Table:
    """A dictionary, an object or a hash."""

    pairs: Sequence[tuple[Node, Node]]


@attrs.define
class Assign:
    """Sets a variable. For a list or a table of names, it takes the value apart."""

    target: Node
    value: Node


@attrs.define
class Loop:
    """Runs its body for each item."""

    target: Node
    items: Node
    body: Node


@attrs.define
class Function:
    """A function, a lambda or a block."""

    parameters: Sequence[Node]
    body: Node


@attrs.define
class Either:
    """One of several values, as in `a or b`."""

    choices: Sequence[Node]


@attrs.define
class Block:
    """Any other construct. Its parts run in order, and its value is unknown or the last one's."""

    parts: Sequence[Node] = ()
    gives_last: bool = False


Node = (
    Text | Name | Member | Call | Verb | Joined | Items | Spread | Table | Assign | Loop
    | Function | Either | Block
)  # fmt: skip

_LONGEST_QUOTE = 300


def quoted(data: bytes, start: int, end: int) -> str:
    """A call's text for messages. Only the start of a long one is kept."""
    text = data[start : min(end, start + _LONGEST_QUOTE)].decode(errors="ignore")
    return text if end - start <= _LONGEST_QUOTE else f"{text}…"


def builtin(verb: str, *arguments: Node, quote: str = "") -> Call:
    """Syntax that does what a verb does, as backticks do `line`."""
    return Call(Verb(verb), arguments, quote)
