"""The reader of JavaScript and TypeScript."""

import tree_sitter
import tree_sitter_typescript
from tree_sitter import Node as Syntax

from toolveto_shell._inline import tree
from toolveto_shell._inline.evaluator import steps_of
from toolveto_shell._inline.grammar import Translator
from toolveto_shell._inline.tree import Block, Node, builtin
from toolveto_shell.languages import Budget, Step

_LANGUAGE = tree_sitter.Language(tree_sitter_typescript.language_typescript())


def read(code: str, work: Budget) -> list[Step]:
    return steps_of(
        "javascript", code, lambda s: _JavaScript(s, _LANGUAGE, work).translated(), work
    )


class _JavaScript(Translator):
    transparent = (
        "expression_statement", "parenthesized_expression", "await_expression", "statement_block",
        "template_substitution", "non_null_expression", "return_statement", "sequence_expression",
        "computed_property_name",
    )  # fmt: skip
    literals = ("string_fragment", "number", "true", "false", "property_identifier")
    names = ("identifier", "import")

    on_string = on_template_string = Translator.string
    on_binary_expression = Translator.binary
    on_assignment_expression = on_augmented_assignment_expression = Translator.assignment

    def on_member_expression(self, syntax: Syntax) -> Node:
        return tree.Member(self.field(syntax, "object"), self.field(syntax, "property"))

    def on_subscript_expression(self, syntax: Syntax) -> Node:
        return tree.Member(self.field(syntax, "object"), self.field(syntax, "index"))

    def on_call_expression(self, syntax: Syntax) -> Node:
        function = syntax.child_by_field_name("function")
        function = function or syntax.child_by_field_name("constructor")
        given = syntax.child_by_field_name("arguments")
        is_tagged = given and given.type == "template_string"
        arguments = [self.node(given)] if is_tagged else self.children(given)
        return tree.Call(self.node(function), arguments, self.quote(syntax))

    on_new_expression = on_call_expression

    def on_as_expression(self, syntax: Syntax) -> Node:
        return self.node(syntax.named_child(0))

    def on_ternary_expression(self, syntax: Syntax) -> Node:
        choices = [self.field(syntax, "consequence"), self.field(syntax, "alternative")]
        return tree.Either([Block([self.field(syntax, "condition")]), *choices])

    def on_array(self, syntax: Syntax) -> Node:
        return tree.Items(self.children(syntax))

    on_array_pattern = on_array

    def on_spread_element(self, syntax: Syntax) -> Node:
        return tree.Spread(self.node(syntax.named_child(0)))

    on_rest_pattern = on_spread_element

    def on_object(self, syntax: Syntax) -> Node:
        members = (each for each in syntax.named_children if each.type != "comment")
        return tree.Table([self._pair(each) for each in members])

    on_object_pattern = on_named_imports = on_object

    def _pair(self, syntax: Syntax) -> tuple[Node, Node]:
        if syntax.type.startswith("pair"):
            return self.field(syntax, "key"), self.field(syntax, "value")
        if syntax.type.startswith("shorthand"):
            return tree.Text(self.text(syntax)), tree.Name(self.text(syntax))
        if syntax.type == "import_specifier":
            name = self.text_of(syntax, "name")
            return tree.Text(name), tree.Name(self.text_of(syntax, "alias") or name)
        return Block(), self.node(syntax)

    def on_variable_declarator(self, syntax: Syntax) -> Node:
        return tree.Assign(self.field(syntax, "name"), self.field(syntax, "value"))

    def on_import_statement(self, syntax: Syntax) -> Node:
        module = builtin("module", self.field(syntax, "source"))
        clauses = (each for each in syntax.named_children if each.type == "import_clause")
        return Block([tree.Assign(name, module) for c in clauses for name in self.children(c)])

    on_namespace_import = on_required_parameter = on_optional_parameter = on_as_expression

    def on_for_in_statement(self, syntax: Syntax) -> Node:
        return tree.Loop(*(self.field(syntax, name) for name in ("left", "right", "body")))

    def on_arrow_function(self, syntax: Syntax) -> Node:
        given = syntax.child_by_field_name("parameters")
        parameters = self.children(given) if given else [self.field(syntax, "parameter")]
        return tree.Function(parameters, self.field(syntax, "body"))

    on_function_expression = on_method_definition = on_arrow_function

    def on_function_declaration(self, syntax: Syntax) -> Node:
        return tree.Assign(self.field(syntax, "name"), self.on_arrow_function(syntax))

    def translated(self) -> Node:
        # A function can be called above its declaration.
        parts = sorted(self.root.named_children, key=lambda s: s.type != "function_declaration")
        return Block(self.all(parts), gives_last=True)
