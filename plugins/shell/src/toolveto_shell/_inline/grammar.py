"""What the readers on tree-sitter grammars share: parsing within a limit, and decoding strings."""

import bisect
import re
import sys
import time
from collections.abc import Callable, Iterable
from typing import ClassVar

import tree_sitter
from tree_sitter import Node as Syntax

from toolveto_shell._inline import tree
from toolveto_shell._inline.source import Source
from toolveto_shell._inline.tree import Block, Node
from toolveto_shell._limits import Budget, PastLimit

# Recovering from faults can take a parser quadratic time. It is handed the text in chunks, so that
# it can be stopped. Sound code of the greatest size takes a fraction of this time.
_CHUNK = 256
_MOST_SECONDS = 1
_WORK_PER_SECOND = 400_000

_ESCAPE = re.compile(
    r"\\(?:[xu]\{([0-9a-fA-F]{1,6})\}|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|([0-7]{1,3})|(.))",
    re.DOTALL,
)
_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}
_ESCAPED_QUOTE = re.compile(r"\\([\\'])")


class Translator:
    """Turns a grammar's tree into the evaluator's. A method `on_TYPE` takes that type of node.

    The parser recovers from errors, so the parts of faulty code that do parse are still read.
    """

    #: Types whose value is their last child's, types that are their own spelling, and variables.
    transparent: ClassVar[tuple[str, ...]] = ()
    literals: ClassVar[tuple[str, ...]] = ()
    names: ClassVar[tuple[str, ...]] = ()
    #: The operator that joins texts.
    joiner = "+"

    def __init__(self, source: Source, language: tree_sitter.Language, work: Budget) -> None:
        self.data = source.data
        self._language = language
        self._bodies: list[Syntax] | None = None
        self.root = _parse(self.data, language, work)

    def translated(self) -> Node:
        return Block(self.children(self.root), gives_last=True)

    def node(self, syntax: Syntax | None) -> Node:
        if syntax is None:
            return Block()
        sort = syntax.type
        if sort in self.names:
            return tree.Name(self.text(syntax))
        if sort in self.literals:
            return tree.Text(self.text(syntax))
        if method := getattr(self, f"on_{sort}", None):
            translated: Node = method(syntax)
            return translated
        return Block(self.children(syntax), sort in self.transparent)

    def all(self, nodes: Iterable[Syntax]) -> list[Node]:
        return [self.node(each) for each in nodes if each.type != "comment"]

    def children(self, syntax: Syntax | None) -> list[Node]:
        return self.all(syntax.named_children) if syntax else []

    def field(self, syntax: Syntax, name: str) -> Node:
        return self.node(syntax.child_by_field_name(name))

    def text(self, syntax: Syntax | None) -> str:
        return self.between(syntax.start_byte, syntax.end_byte) if syntax else ""

    def between(self, start: int, end: int) -> str:
        return self.data[start:end].decode(errors="replace")

    def text_of(self, syntax: Syntax, field: str) -> str:
        return self.text(syntax.child_by_field_name(field))

    def quote(self, syntax: Syntax) -> str:
        return tree.quoted(self.data, syntax.start_byte, syntax.end_byte)

    def assignment(self, syntax: Syntax) -> Node:
        """`left = right`, or its like with another operator."""
        operator = self.text_of(syntax, "operator").removesuffix("=")
        value = self.operation(syntax, operator) if operator else self.field(syntax, "right")
        return tree.Assign(self.field(syntax, "left"), value)

    def binary(self, syntax: Syntax) -> Node:
        return self.operation(syntax, self.text_of(syntax, "operator"))

    def operation(self, syntax: Syntax, operator: str) -> Node:
        sides = [self.field(syntax, "left"), self.field(syntax, "right")]
        if operator == self.joiner:
            return tree.Joined(sides)
        return tree.Either(sides) if operator in ("||", "??", "//", "or", "|") else Block(sides)

    def interpolated(self, syntax: Syntax, decode: Callable[[str], str]) -> Node:
        """A string whose text, with its escapes, lies between its other children."""
        parts: list[Node] = []
        at = syntax.start_byte
        for child in syntax.named_children:
            if not child.type.startswith("escape"):
                parts += tree.Text(decode(self.between(at, child.start_byte))), self.node(child)
                at = child.end_byte
        return tree.Joined([*parts, tree.Text(decode(self.between(at, syntax.end_byte)))])

    def heredoc_after(self, marker: Syntax, sort: str) -> Syntax | None:
        """The body of a here-document, which the grammar puts after its marker's statement."""
        if self._bodies is None:
            query = tree_sitter.Query(self._language, f"({sort}) @body")
            found = tree_sitter.QueryCursor(query).captures(self.root).get("body", [])
            self._bodies = sorted(found, key=lambda each: each.start_byte)
        at = bisect.bisect_left(self._bodies, marker.end_byte, key=lambda each: each.start_byte)
        return self._bodies.pop(at) if at < len(self._bodies) else None

    def on_escape_sequence(self, syntax: Syntax) -> Node:
        return tree.Text(unescaped(self.text(syntax)))

    def string(self, syntax: Syntax) -> Node:
        """A string whose children are its texts, escapes and expressions."""
        return tree.Joined([tree.Text(""), *self.children(syntax)])


def _parse(data: bytes, language: tree_sitter.Language, work: Budget) -> Syntax:
    # Perl's scanner loops for ever if the text ends inside a line of a here-document. So the text
    # ends in a line break, and so does one that is cut short.
    data += b"\n"
    start, cut = time.thread_time(), -1

    def read(offset: int, _point: object) -> bytes:
        nonlocal cut
        if time.thread_time() - start <= _MOST_SECONDS:
            return data[offset : offset + _CHUNK]
        if offset == cut:
            return b""
        cut = offset + 1
        return b"\n"

    root = tree_sitter.Parser(language).parse(read).root_node
    seconds = time.thread_time() - start
    if seconds > _MOST_SECONDS:
        raise PastLimit("parsing its code passes the limit of one second of processor time")
    work.spend(int(seconds * _WORK_PER_SECOND))
    return root


def unescaped(text: str) -> str:
    """The text of a string in double quotes."""
    return _ESCAPE.sub(_character, text)


def unescaped_quotes(text: str) -> str:
    """The text of a string in single quotes."""
    return _ESCAPED_QUOTE.sub(r"\1", text)


def _character(found: re.Match[str]) -> str:
    if found[5]:
        return _LETTERS.get(found[5], found[5])
    number = int(found[4], 8) if found[4] else int(found[1] or found[2] or found[3], 16)
    return "\ufffd" if number > sys.maxunicode or 0xD800 <= number < 0xE000 else chr(number)
