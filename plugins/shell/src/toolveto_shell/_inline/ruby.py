"""The reader of Ruby."""

import re

import tree_sitter
import tree_sitter_ruby
from tree_sitter import Node as Syntax

from toolveto_shell._inline import tree
from toolveto_shell._inline.evaluator import steps_of
from toolveto_shell._inline.grammar import Translator, unescaped_quotes
from toolveto_shell._inline.source import Source
from toolveto_shell._inline.tree import Block, Node, builtin
from toolveto_shell.languages import Budget, PastLimit, Step

_LANGUAGE = tree_sitter.Language(tree_sitter_ruby.language())

# The grammar's scanner overruns a buffer of 1,024 bytes, and crashes, if a here-document's marker
# just fills it. It stores each open marker with 4 more bytes, and 5 bytes for each open string.
_MARKER = re.compile(
    rb"""<<(?=[-~]?(?:(['"`])(.{0,1000}?)(?:\1|\Z)|(['"`])|([\w\x80-\xff]+)))""", re.DOTALL
)
_MOST_SCANNER_BYTES = 1000


def read(code: str, work: Budget) -> list[Step]:
    return steps_of("ruby", code, lambda source: _translate(source, work), work)


def _translate(source: Source, work: Budget) -> Node:
    stored = 5 * (source.data.count(b"#{") + 1)
    for marker in _MARKER.finditer(source.data):
        stored += _MOST_SCANNER_BYTES if marker[3] else 4 + len(marker[2] or marker[4] or b"")
        if stored > _MOST_SCANNER_BYTES:
            raise PastLimit("its Ruby is past the limit for here-documents and interpolations")
    return _Ruby(source, _LANGUAGE, work).translated()


class _Ruby(Translator):
    transparent = (
        "parenthesized_statements", "interpolation", "in", "block_body", "body_statement",
    )  # fmt: skip
    literals = ("integer", "true", "false", "hash_key_symbol", "heredoc_content")
    names = ("identifier", "constant", "global_variable", "instance_variable")

    on_string = on_chained_string = on_bare_string = Translator.string
    on_binary = Translator.binary
    on_assignment = on_operator_assignment = Translator.assignment

    def operation(self, syntax: Syntax, operator: str) -> Node:
        if verb := {"/": "path", "%": "percent"}.get(operator):
            return builtin(verb, self.field(syntax, "left"), self.field(syntax, "right"))
        return super().operation(syntax, operator)

    def on_string_content(self, syntax: Syntax) -> Node:
        return tree.Text(unescaped_quotes(self.text(syntax)))

    def on_simple_symbol(self, syntax: Syntax) -> Node:
        return tree.Text(self.text(syntax)[1:])

    def on_heredoc_beginning(self, syntax: Syntax) -> Node:
        body = self.heredoc_after(syntax, "heredoc_body")
        parts = body.named_children[:-1] if body else []
        return tree.Joined([tree.Text(""), *self.all(parts)])

    def on_subshell(self, syntax: Syntax) -> Node:
        return builtin("line", self.string(syntax), quote=self.quote(syntax))

    def on_scope_resolution(self, syntax: Syntax) -> Node:
        scope, name = syntax.child_by_field_name("scope"), self.text_of(syntax, "name")
        return tree.Member(self.node(scope), tree.Text(name)) if scope else tree.Name(name)

    def on_element_reference(self, syntax: Syntax) -> Node:
        owner, *keys = self.children(syntax)
        if owner == tree.Name("Dir"):
            return builtin("glob", *keys)
        return tree.Member(owner, Block(keys, gives_last=True))

    def on_call(self, syntax: Syntax) -> Node:
        receiver, name = syntax.child_by_field_name("receiver"), self.text_of(syntax, "method")
        # Methods and variables have separate names, so `system = 1` hides nothing.
        function = tree.Member(self.node(receiver), tree.Text(name)) if receiver else _method(name)
        given = syntax.child_by_field_name("arguments")
        written = given.named_children if given else []
        arguments = self.all(each for each in written if each.type != "pair")
        if any(each.type == "pair" for each in written):
            arguments.append(self._table(written))
        if block := syntax.child_by_field_name("block"):
            arguments.append(self.on_block(block))
        return tree.Call(function, arguments, self.quote(syntax))

    def _table(self, written: list[Syntax]) -> Node:
        pairs = (each for each in written if each.type == "pair")
        return tree.Table([(self.field(each, "key"), self.field(each, "value")) for each in pairs])

    def on_hash(self, syntax: Syntax) -> Node:
        return self._table(syntax.named_children)

    def on_array(self, syntax: Syntax) -> Node:
        return tree.Items(self.children(syntax))

    on_string_array = on_left_assignment_list = on_right_assignment_list = on_array

    def on_splat_argument(self, syntax: Syntax) -> Node:
        return tree.Spread(Block(self.children(syntax), gives_last=True))

    def on_block(self, syntax: Syntax) -> Node:
        parameters = self.children(syntax.child_by_field_name("parameters"))
        return tree.Function(parameters, self.field(syntax, "body"))

    def on_method(self, syntax: Syntax) -> Node:
        return tree.Assign(_method(self.text_of(syntax, "name")), self.on_block(syntax))

    def on_for(self, syntax: Syntax) -> Node:
        return tree.Loop(*(self.field(syntax, name) for name in ("pattern", "value", "body")))


def _method(name: str) -> Node:
    return tree.Name(f"Kernel.{name}")
