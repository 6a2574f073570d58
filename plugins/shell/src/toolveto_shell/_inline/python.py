"""The reader of Python, on the standard library's parser."""

import ast
import itertools
import re
import warnings
from collections.abc import Iterable

from toolveto_shell._inline import tree
from toolveto_shell._inline.evaluator import steps_of
from toolveto_shell._inline.source import Source
from toolveto_shell._inline.tree import Block, Node, builtin
from toolveto_shell.languages import Budget, Step

_FILE_NAME = "<toolveto inline code>"
_PRINT_STATEMENT = re.compile(rb"^print\s+(?!\()")
_MOST_STATEMENTS_ALONE = 5000


def read(code: str, work: Budget) -> list[Step]:
    return steps_of("python", code, _translate, work)


def _translate(source: Source) -> Node:
    # The parser warns of such things as "\d", which are the code's business and not the host's.
    warnings.filterwarnings("ignore", module=_FILE_NAME)
    if whole := _parsed(source.data.lstrip(b" \t")):
        return whole
    # Code for another version of Python still has statements that this one can read.
    lines = source.data.splitlines()[:_MOST_STATEMENTS_ALONE]
    return Block([each for line in lines for each in _statements(line.strip())])


def _statements(line: bytes) -> Iterable[Node]:
    if whole := _parsed(line + b" pass" if line.endswith(b":") else line):
        return [whole]
    parts = (_PRINT_STATEMENT.sub(b"", each.strip()) for each in line.split(b";"))
    return filter(None, map(_parsed, itertools.islice(parts, _MOST_STATEMENTS_ALONE)))


def _parsed(data: bytes) -> Node | None:
    try:
        module = ast.parse(data.decode(), _FILE_NAME)
    except (SyntaxError, ValueError):
        return None
    except MemoryError:  # This is how the parser says that its stack is full.
        raise RecursionError from None
    return _Translator(data).body(module.body)


class _Translator:
    """Turns Python's tree into the evaluator's."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._line_starts = [0, 0, *itertools.accumulate(map(len, data.splitlines(keepends=True)))]

    def body(self, nodes: Iterable[ast.AST]) -> Node:
        return Block(self._all(nodes), gives_last=True)

    def _all(self, nodes: Iterable[ast.AST]) -> list[Node]:
        return [self._node(each) for each in nodes]

    def _node(self, node: ast.AST) -> Node:
        match node:
            case ast.Name(name):
                return tree.Name(name)
            case ast.Constant(value):
                if isinstance(value, bytes):
                    return tree.Text(value.decode(errors="replace"))
                is_text = isinstance(value, str) or (isinstance(value, int) and value < 2**64)
                return tree.Text(str(value)) if is_text else Block()
            case ast.Attribute(owner, name):
                return tree.Member(self._node(owner), tree.Text(name))
            case ast.Call():
                return self._call(node)
            case ast.Expr(inner) | ast.Await(inner) | ast.FormattedValue(inner):
                return self._node(inner)
            case ast.Return(ast.expr() as inner):
                return self._node(inner)
            case ast.Subscript(owner, key):
                return tree.Member(self._node(owner), self._node(key))
            case ast.JoinedStr(parts):
                return tree.Joined([tree.Text(""), *self._all(parts)])
            case ast.BinOp(left, operator, right):
                return self._operation(left, operator, right)
            case ast.BoolOp(_, choices):
                return tree.Either(self._all(choices))
            case ast.IfExp(test, one, other):
                return tree.Either([Block([self._node(test)]), *self._all((one, other))])
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return tree.Items(self._all(items))
            case ast.Starred(inner):
                return tree.Spread(self._node(inner))
            case ast.Dict(keys, values):
                names = [self._node(key) if key else Block() for key in keys]
                return tree.Table(list(zip(names, self._all(values), strict=True)))
            case (
                ast.ListComp(inner, loops)
                | ast.SetComp(inner, loops)
                | ast.GeneratorExp(inner, loops)
            ):
                return self._comprehension(self._node(inner), loops)
            case ast.DictComp(key, inner, loops):
                return self._comprehension(self.body((key, inner)), loops)
            case ast.Lambda(parameters, inner):
                return self._function(parameters, [inner])
        return self._statement(node)

    def _statement(self, node: ast.AST) -> Node:
        match node:
            case ast.Assign(targets, value):
                assigned = self._node(value)
                for target in targets:
                    assigned = tree.Assign(self._node(target), assigned)
                return assigned
            case (
                ast.AnnAssign(target, _, ast.expr() as value)
                | ast.NamedExpr(target, value)
                | ast.withitem(value, ast.expr() as target)
            ):
                return tree.Assign(self._node(target), self._node(value))
            case ast.AugAssign(target, operator, value):
                return tree.Assign(self._node(target), self._operation(target, operator, value))
            case ast.For(target, items, body, rest) | ast.AsyncFor(target, items, body, rest):
                return tree.Loop(self._node(target), self._node(items), self.body(body + rest))
            case ast.FunctionDef(name, parameters, body) | ast.AsyncFunctionDef(
                name, parameters, body
            ):
                return tree.Assign(tree.Name(name), self._function(parameters, body))
            case ast.ClassDef(body=body):
                # As a function's body, it keeps its methods' names to itself.
                return tree.Function([], self.body(body))
            case ast.Import(names):
                return Block([_bound(each.asname, each.name) for each in names if each.asname])
            case ast.ImportFrom(module, [ast.alias("*")]):
                return builtin("open_module", tree.Text(module or ""))
            case ast.ImportFrom(module, names):
                return Block([_bound(n.asname or n.name, f"{module}.{n.name}") for n in names])
        return Block(self._all(ast.iter_child_nodes(node)))

    def _call(self, node: ast.Call) -> Node:
        arguments = self._all(node.args)
        if node.keywords:
            pairs = [(tree.Text(each.arg or ""), self._node(each.value)) for each in node.keywords]
            arguments.append(tree.Table(pairs))
        start = self._line_starts[node.lineno] + node.col_offset
        end = self._line_starts[node.end_lineno or 0] + (node.end_col_offset or 0)
        return tree.Call(self._node(node.func), arguments, tree.quoted(self._data, start, end))

    def _operation(self, left: ast.expr, operator: ast.operator, right: ast.expr) -> Node:
        sides = self._all((left, right))
        match operator:
            case ast.Add():
                return tree.Joined(sides)
            case ast.Div():
                return builtin("path", *sides)
            case ast.Mod():
                return builtin("percent", *sides)
            case ast.BitOr():
                return tree.Either(sides)
        return Block(sides)

    def _comprehension(self, body: Node, loops: list[ast.comprehension]) -> Node:
        for loop in reversed(loops):
            body = Block([*self._all(loop.ifs), body])
            body = tree.Loop(self._node(loop.target), self._node(loop.iter), body)
        return body

    def _function(self, given: ast.arguments, body: Iterable[ast.AST]) -> Node:
        parameters: list[Node] = [tree.Name(each.arg) for each in (*given.posonlyargs, *given.args)]
        if given.vararg:
            parameters.append(tree.Spread(tree.Name(given.vararg.arg)))
        parameters += (tree.Name(each.arg) for each in given.kwonlyargs)
        positional = reversed((*given.posonlyargs, *given.args))
        defaults = (
            *zip(positional, reversed(given.defaults), strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        )
        start = [
            _defaulted(tree.Name(each.arg), self._node(default))
            for each, default in defaults
            if default
        ]
        return tree.Function(parameters, Block([*start, self.body(body)], gives_last=True))


def _defaulted(name: Node, default: Node) -> Node:
    return tree.Assign(name, tree.Either([name, default]))


def _bound(name: str, imported: str) -> Node:
    return tree.Assign(tree.Name(name), builtin("module", tree.Text(imported)))
