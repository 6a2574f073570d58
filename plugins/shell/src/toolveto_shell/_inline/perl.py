"""The reader of Perl."""

import ctypes

import tree_sitter
import tree_sitter_perl
from tree_sitter import Node as Syntax

from toolveto_shell._inline import tree
from toolveto_shell._inline.evaluator import steps_of
from toolveto_shell._inline.grammar import Translator, unescaped, unescaped_quotes
from toolveto_shell._inline.tree import Block, Node, builtin
from toolveto_shell.languages import Budget, Step

# This grammar gives a bare address, and tree-sitter wants one in a capsule. A capsule keeps only a
# pointer to its name, so the name has to live as long.
_CAPSULE_NAME = b"tree_sitter.Language"
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_GRAMMAR = tree_sitter_perl.language()
_LANGUAGE = tree_sitter.Language(
    _new_capsule(_GRAMMAR, _CAPSULE_NAME, None) if isinstance(_GRAMMAR, int) else _GRAMMAR
)


def read(code: str, work: Budget) -> list[Step]:
    return steps_of("perl", code, lambda s: _Perl(s, _LANGUAGE, work).translated(), work)


class _Perl(Translator):
    transparent = ("expression_statement", "parenthesized_expression", "block")
    literals = ("number", "autoquoted_bareword", "method")
    joiner = "."

    on_binary_expression = on_lowprec_logical_expression = Translator.binary

    def on_string_content(self, syntax: Syntax) -> Node:
        # The grammar ends an escape such as `\x41` after its letter, so whole texts are decoded.
        return self.interpolated(syntax, unescaped)

    on_heredoc_content = on_string_content

    def on_assignment_expression(self, syntax: Syntax) -> Node:
        assigned = self.assignment(syntax)
        if isinstance(assigned, tree.Assign) and isinstance(assigned.target, tree.Spread):
            return tree.Assign(assigned.target.items, _as_list(assigned.value))
        return assigned

    def on_scalar(self, syntax: Syntax) -> Node:
        return tree.Name("$" + self.text(syntax)[1:].strip("{}"))

    def on_array(self, syntax: Syntax) -> Node:
        return tree.Spread(tree.Name(self.text(syntax)))

    def on_bareword(self, syntax: Syntax) -> Node:
        name = self.text(syntax).lstrip("&").removeprefix("CORE::")
        return tree.Name(name.replace("::", "."))

    on_function = on_bareword

    def on_variable_declaration(self, syntax: Syntax) -> Node:
        if several := syntax.children_by_field_name("variables"):
            return tree.Items(self.all(each for each in several if each.is_named))
        return self.field(syntax, "variable")

    def on_hash_element_expression(self, syntax: Syntax) -> Node:
        if syntax.child_by_field_name("hash") is None:
            return Block(self.children(syntax))
        return tree.Member(
            tree.Name("%" + self.text_of(syntax, "hash")[1:]), self.field(syntax, "key")
        )

    def on_string_literal(self, syntax: Syntax) -> Node:
        return tree.Text(unescaped_quotes(self.text_of(syntax, "content")))

    def on_interpolated_string_literal(self, syntax: Syntax) -> Node:
        return tree.Joined([tree.Text(""), *self.children(syntax)])

    def on_heredoc_token(self, syntax: Syntax) -> Node:
        return self.node(self.heredoc_after(syntax, "heredoc_content"))

    def on_heredoc_end(self, syntax: Syntax) -> Node:
        return tree.Text("")

    def on_command_string(self, syntax: Syntax) -> Node:
        return builtin("line", self.field(syntax, "content"), quote=self.quote(syntax))

    def on_command_heredoc_token(self, syntax: Syntax) -> Node:
        return builtin("line", self.on_heredoc_token(syntax), quote=self.quote(syntax))

    def on_quoted_word_list(self, syntax: Syntax) -> Node:
        words = self.text_of(syntax, "content").split()
        return tree.Spread(tree.Items([tree.Text(word) for word in words]))

    def on_fileglob_expression(self, syntax: Syntax) -> Node:
        return builtin("glob", self.field(syntax, "content"))

    def on_list_expression(self, syntax: Syntax) -> Node:
        return tree.Spread(tree.Items(self.children(syntax)))

    def on_anonymous_array_expression(self, syntax: Syntax) -> Node:
        return tree.Items(self.children(syntax))

    def on_anonymous_hash_expression(self, syntax: Syntax) -> Node:
        lists = (
            e.named_children if e.type == "list_expression" else [e] for e in syntax.named_children
        )
        items = [*self.all(each for items in lists for each in items), Block()]
        return tree.Table(list(zip(items[::2], items[1::2], strict=False)))

    def on_function_call_expression(self, syntax: Syntax) -> Node:
        function = syntax.child_by_field_name("function")
        arguments = self.all(each for each in syntax.named_children if each != function)
        name = self.on_bareword(function) if function else Block()
        return tree.Call(name, arguments, self.quote(syntax))

    on_ambiguous_function_call_expression = on_function_call_expression
    on_func1op_call_expression = on_function_call_expression

    def on_method_call_expression(self, syntax: Syntax) -> Node:
        method = tree.Member(self.field(syntax, "invocant"), self.field(syntax, "method"))
        given = (each for each in syntax.children_by_field_name("arguments") if each.is_named)
        return tree.Call(method, self.all(given), self.quote(syntax))

    def on_eval_expression(self, syntax: Syntax) -> Node:
        if any(each.type in ("block", "filename") for each in syntax.named_children):
            return Block(self.children(syntax))
        return builtin("eval", *self.children(syntax))

    def on_subroutine_declaration_statement(self, syntax: Syntax) -> Node:
        function = tree.Function([tree.Spread(tree.Name("@_"))], self.field(syntax, "body"))
        return tree.Assign(self.field(syntax, "name"), function)

    def on_for_statement(self, syntax: Syntax) -> Node:
        variable = syntax.child_by_field_name("variable")
        target = self.node(variable) if variable else tree.Name("$_")
        return tree.Loop(target, self._list(syntax), self.field(syntax, "block"))

    def on_postfix_for_expression(self, syntax: Syntax) -> Node:
        return tree.Loop(tree.Name("$_"), self._list(syntax), self.node(syntax.named_child(0)))

    def _list(self, syntax: Syntax) -> Node:
        given = self.all(each for each in syntax.children_by_field_name("list") if each.is_named)
        return tree.Items([tree.Spread(each) for each in given])


def _as_list(value: Node) -> Node:
    return tree.Items([tree.Spread(value)])
