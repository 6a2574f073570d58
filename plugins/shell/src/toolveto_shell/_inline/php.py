"""The reader of PHP."""

import tree_sitter
import tree_sitter_php
from tree_sitter import Node as Syntax

from toolveto_shell._inline import tree
from toolveto_shell._inline.evaluator import steps_of
from toolveto_shell._inline.grammar import Translator, unescaped
from toolveto_shell._inline.source import Source
from toolveto_shell._inline.tree import Block, Node, builtin
from toolveto_shell.languages import Budget, Step

_CODE = tree_sitter.Language(tree_sitter_php.language_php_only())
_PAGE = tree_sitter.Language(tree_sitter_php.language_php())


def read(code: str, work: Budget) -> list[Step]:
    return steps_of("php", code, lambda source: _translate(source, work), work)


def _translate(source: Source, work: Budget) -> Node:
    # `php -r` takes bare code, and the input is a page with tags.
    is_page = source.data.lstrip().startswith(b"<") or b"?>" in source.data
    return _Php(source, _PAGE if is_page and b"<?" in source.data else _CODE, work).translated()


class _Php(Translator):
    transparent = (
        "expression_statement", "parenthesized_expression", "argument", "return_statement",
        "compound_statement", "error_suppression_expression", "array_element_initializer",
    )  # fmt: skip
    literals = ("string_content", "nowdoc_string", "integer", "boolean")
    names = ("variable_name",)
    joiner = "."

    on_string = on_encapsed_string = Translator.string
    on_binary_expression = Translator.binary
    on_assignment_expression = on_augmented_assignment_expression = Translator.assignment

    def on_name(self, syntax: Syntax) -> Node:
        return tree.Name(self.text(syntax).lower().lstrip("\\").replace("\\", "."))

    on_qualified_name = on_name

    def on_heredoc(self, syntax: Syntax) -> Node:
        body = syntax.child_by_field_name("value")
        # The line breaks lie between the body's children.
        return self.interpolated(body, unescaped) if body else tree.Text("")

    on_nowdoc = on_heredoc

    def on_shell_command_expression(self, syntax: Syntax) -> Node:
        return builtin("line", self.string(syntax), quote=self.quote(syntax))

    def on_subscript_expression(self, syntax: Syntax) -> Node:
        owner, *keys = self.children(syntax)
        return tree.Member(owner, Block(keys, gives_last=True))

    def on_member_access_expression(self, syntax: Syntax) -> Node:
        owner = syntax.child_by_field_name("object") or syntax.child_by_field_name("scope")
        return tree.Member(self.node(owner), tree.Text(self.text_of(syntax, "name")))

    def on_member_call_expression(self, syntax: Syntax) -> Node:
        return self._call(self.on_member_access_expression(syntax), syntax)

    on_scoped_call_expression = on_nullsafe_member_call_expression = on_member_call_expression

    def on_function_call_expression(self, syntax: Syntax) -> Node:
        return self._call(self.field(syntax, "function"), syntax)

    def _call(self, function: Node, syntax: Syntax) -> Node:
        arguments = self.children(syntax.child_by_field_name("arguments"))
        return tree.Call(function, arguments, self.quote(syntax))

    def on_object_creation_expression(self, syntax: Syntax) -> Node:
        lists = (each for each in syntax.named_children[1:] if each.type == "arguments")
        arguments = self.children(next(lists, None))
        return tree.Call(self.node(syntax.named_child(0)), arguments, self.quote(syntax))

    def on_include_expression(self, syntax: Syntax) -> Node:
        return builtin("read", *self.children(syntax), quote=self.quote(syntax))

    on_include_once_expression = on_include_expression
    on_require_expression = on_require_once_expression = on_include_expression

    def on_array_creation_expression(self, syntax: Syntax) -> Node:
        items = [self.children(each) for each in syntax.named_children if each.named_child_count]
        if any(len(each) > 1 for each in items):
            return tree.Table([(each[0] if each[1:] else Block(), each[-1]) for each in items])
        return tree.Items([each[0] for each in items if each])

    def on_foreach_statement(self, syntax: Syntax) -> Node:
        parts = self.children(syntax)
        return tree.Loop(parts[1], parts[0], Block(parts[2:])) if parts[1:] else Block(parts)

    def on_simple_parameter(self, syntax: Syntax) -> Node:
        return self.field(syntax, "name")

    def on_anonymous_function(self, syntax: Syntax) -> Node:
        parameters = self.children(syntax.child_by_field_name("parameters"))
        return tree.Function(parameters, self.field(syntax, "body"))

    on_arrow_function = on_method_declaration = on_anonymous_function

    def on_function_definition(self, syntax: Syntax) -> Node:
        return tree.Assign(self.field(syntax, "name"), self.on_anonymous_function(syntax))
