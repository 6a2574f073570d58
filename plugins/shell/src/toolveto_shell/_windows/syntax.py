"""PowerShell's syntax, as a tree. Operators have no precedence in it, since few are evaluated."""

import re
from collections.abc import Callable
from typing import Literal

import attrs

from toolveto_shell._bash.lexer import Unreadable
from toolveto_shell._bash.reader import MAX_DEPTH
from toolveto_shell._limits import PastLimit

Kind = Literal[
    "text",  # Literal text.
    "string",  # Its parts, joined. The node's text is its source.
    "variable",
    "splat",
    "array",
    "table",
    "group",  # Statements in (), $() or @().
    "block",  # Statements in {}.
    "type",  # With a part, a cast. With the arguments of an attribute as further parts.
    "property",  # The object, and the name if that is computed.
    "method",  # The object, the name, and the arguments.
    "operation",
    "parameter",  # With a part, `-Name:value`.
    "verbatim",  # What follows `--%`.
    "redirect",
    "command",  # The name or the operator `&` or `.`, then arguments and redirects.
    "pipeline",
    "operator",  # `;`, `&&`, `||` or `&`, between statements.
    "assignment",
    "keyword",
]

TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH}"

# PowerShell takes typographic quotes and dashes for plain ones.
_SINGLE, _DOUBLE, _DASH = "'\u2018-\u201b", '"\u201c-\u201e', "\u2013-\u2015\\-"
_ENDS = r"\s{}();,|&"
_AT_END = rf"(?=[{_ENDS}]|\Z)"
_BLANK = r"[^\S\r\n]++|`(?:\r\n?|\s)|<#.*?#>|#[^\r\n]*+"
_BLANKS = re.compile(rf"(?:{_BLANK})*+", re.DOTALL)
_BLANK_LINES = re.compile(rf"(?:{_BLANK}|[\r\n])*+", re.DOTALL)
_SEPARATORS = re.compile(rf"(?:{_BLANK}|[\r\n;])*+", re.DOTALL)
_BARE_TEXT = re.compile(rf"[^{_ENDS}`${_SINGLE}{_DOUBLE}]++")
_QUOTED_TEXT = re.compile(rf"[^`${_DOUBLE}]++")
_HERE_TEXT = re.compile(r"[^`$]++")
_SINGLE_QUOTED = re.compile(rf"[{_SINGLE}]((?:[^{_SINGLE}]|[{_SINGLE}]{{2}})*+)[{_SINGLE}]")
_DOUBLED = re.compile(rf"[{_SINGLE}]([{_SINGLE}])")
_DOUBLE_QUOTE = re.compile(rf"[{_DOUBLE}]")
_QUOTE = re.compile(rf"[{_SINGLE}{_DOUBLE}]")
_HERE_STRING = re.compile(rf"@(?:([{_SINGLE}])|[{_DOUBLE}])[^\S\r\n]*+(?=[\r\n])")
_HERE_ENDS = [re.compile(rf"(?:\r\n?|\n)[{quotes}]@") for quotes in (_DOUBLE, _SINGLE)]
_ESCAPE = re.compile(r"`(?:u\{(10[0-9a-fA-F]{4}|0?[0-9a-fA-F]{1,5})\}|(.)|\Z)", re.DOTALL)
# A NUL would mark a hole, and no file's name has one.
_ESCAPED = dict(zip("0abefnrtv", "\ufffd\a\b\x1b\f\n\r\t\v", strict=True))
_VARIABLE = re.compile(r"\$(?:\{((?:[^}`]|`.)++)\}|([$^]|[\w?](?:[\w?]|:(?!:))*+))", re.DOTALL)
_WHOLE_VARIABLE = re.compile(rf"{_VARIABLE.pattern}(?=[{_ENDS}.\[]|::|\Z)", re.DOTALL)
_SPLAT = re.compile(r"@(\w[\w:]*+)")
_PARAMETER = re.compile(rf"[{_DASH}]([^\W\d][\w-]*+|\?)(?:(:)|(?=[.\[])|{_AT_END})")
_REDIRECT = re.compile(r"[1-6*]?>&[12]|[1-6*]?(>>?)")
_VERBATIM = re.compile(rf'--%{_AT_END}((?:[^\r\n|"&]|&(?!&)|"[^"\r\n]*+"?)*+)')
_DIGITS = r"(?:0x[\da-f]++|0b[01]++|(?:\d++(?:\.(?!\.)\d*+)?|\.\d++)(?:e[-+]?\d++)?)"
_NUMBER = re.compile(rf"{_DIGITS}(?:u?[lsy]|[dnu])?(?:[kmgtp]b)?", re.IGNORECASE)
_STARTS_EXPRESSION = re.compile(
    rf"[$(@\[{{,+{_SINGLE}{_DOUBLE}]|!(?![^\W\d])|[{_DASH}](?:[^a-z]|(?:b?not|split|join)\b)"
    rf"|{_NUMBER.pattern}(?=[{_ENDS}!#%*+/<=>\]{_DASH}]|\.\.|\Z)",
    re.IGNORECASE,
)
_CALL = re.compile(rf"&(?!&)|\.(?=[\s$({{{_SINGLE}{_DOUBLE}])")
_UNARY = re.compile(rf"[{_DASH}](?:b?not|[ci]?split|join)\b|[!+,{_DASH}]", re.IGNORECASE)
_STEP = re.compile(rf"\+\+|[{_DASH}]{{2}}")
_BINARY = re.compile(rf"[{_DASH}][a-zA-Z]++|\.\.|(?:\?\?|[+*/%{_DASH}])(?!=)|\?(?!\?)|:")
_ASSIGNS = re.compile(rf"(?:\?\?|[+*/%{_DASH}])?=")
_MEMBER = re.compile(r"\??\.(?![.\s]|\Z)|::")
_NAME = re.compile(r"\w++")
_KEY = re.compile(r"[^\W\d][\w.-]*+")
_NAMED_ARGUMENT = re.compile(r"[^\W\d]\w*+\s*+=?")
_ATTRIBUTE = re.compile(r"\[[\w.]++\(")
_TYPE_NAME = re.compile(r"\s*+[\w.+`]++")
_TYPE_ARGUMENTS = re.compile(r"[\w.+`,\s=]*+")
_CHAIN = re.compile(r"&&|\|\|")
_PIPE = re.compile(r"\|(?!\|)")
_LABEL = re.compile(r":\w++\s++(?=(?:foreach|for|while|do|switch)[\s({])", re.IGNORECASE)
_NOT_A_NAME = re.compile(rf"[<\]:=,{_DASH}]|[1-6*]?>")
_WORD = re.compile(rf"[a-zA-Z]++{_AT_END}")
_IN = re.compile(r"in\b", re.IGNORECASE)
_CLAUSE = re.compile(r"[a-zA-Z]++(?=[\s({\[])")

_JUMPS = ("return", "exit", "throw", "break", "continue")
_SECTIONS = ("begin", "process", "end", "clean", "dynamicparam")
_WITH_CONDITION = ("if", "elseif", "while", "until", "for", "foreach", "switch")
_WITH_BODY = (*_WITH_CONDITION, "do", "try", "trap", "function", "filter")
_CONTINUATIONS = {"if": ("elseif", "else"), "try": ("catch", "finally"), "do": ("while", "until")}


@attrs.define
class Node:
    """One part of a script."""

    kind: Kind
    text: str = ""
    parts: list["Node"] = attrs.Factory(list)


def parse(source: str) -> list[Node]:
    """A script's statements, with operators between them. Raises Unreadable."""
    return _Parser(source).statements("")


class _Parser:
    """A cursor over a script."""

    def __init__(self, source: str, depth: int = 0) -> None:
        self._source = source
        self._at = 0
        self._depth = depth

    def _accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._source, self._at):
            self._at = found.end()
        return found

    def _take(self, text: str) -> bool:
        is_there = self._source.startswith(text, self._at)
        self._at += len(text) * is_there
        return is_there

    def _peek(self, skipped: re.Pattern[str] = _BLANKS) -> str:
        """The next character after blanks and comments."""
        self._accept(skipped)
        return self._source[self._at : self._at + 1]

    def _expect(self, text: str) -> None:
        self._peek(_BLANK_LINES)
        if not self._take(text):
            raise Unreadable(f"a {text} is missing")

    def _on_a_later_line(self, pattern: re.Pattern[str], *among: str) -> str | None:
        """Take what follows, even after line breaks, if it fits."""
        start = self._at
        self._peek(_BLANK_LINES)
        if (found := self._accept(pattern)) and (not among or found[0].lower() in among):
            return found[0].lower()
        self._at = start
        return None

    # Statements

    def statements(self, closer: str, read: Callable[[], list[Node]] | None = None) -> list[Node]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise PastLimit(TOO_DEEP)
        found: list[Node] = []
        while (char := self._peek(_SEPARATORS)) != closer:
            if not char:
                raise Unreadable(f"a {closer} is missing")
            found += [*(read or self._statement)(), Node("operator", ";")]
        self._at += len(closer)
        self._depth -= 1
        return found[:-1]

    def _statement(self) -> list[Node]:
        self._accept(_LABEL)
        attributes = []
        while _ATTRIBUTE.match(self._source, self._at):
            attributes.append(self._type())
            self._peek(_BLANK_LINES)
        return attributes + self._plain_statement()

    def _plain_statement(self) -> list[Node]:
        start = self._at
        keyword = word[0].lower() if (word := self._accept(_WORD)) else ""
        if keyword in _JUMPS:
            has_value = self._peek() not in "\r\n;)}"
            if keyword in ("break", "continue"):
                self._accept(_NAME)
                return [Node("keyword", keyword)]
            return [Node("keyword", keyword, self._statement() if has_value else [])]
        if keyword in _WITH_BODY or (keyword in _SECTIONS and self._peek() == "{"):
            return [self._compound(keyword)]
        if keyword == "param" and self._peek(_BLANK_LINES) == "(":
            return [Node("keyword", keyword, self._arguments())]
        if keyword == "class":
            raise Unreadable("it defines a class")
        self._at = start
        found = [self._pipeline()]
        while chain := self._accept(_CHAIN):
            self._peek(_BLANK_LINES)
            found += [Node("operator", chain[0]), self._pipeline()]
        if self._take("&"):
            found.append(Node("operator", "&"))
        elif found[-1].kind != "assignment" and self._peek() not in "\r\n;)}":
            raise Unreadable(f"{self._source[self._at]!r} is not expected")
        return found

    def _compound(self, keyword: str) -> Node:
        node = Node("keyword", keyword)
        if keyword in ("function", "filter"):
            self._peek(_BLANK_LINES)
            self._bare()
            if self._peek(_BLANK_LINES) == "(":
                node.parts.append(Node("keyword", "param", self._arguments()))
        clause: str | None = keyword
        while clause:
            if clause in _WITH_CONDITION:
                node.parts += self._condition(clause)
            if keyword == "do" and clause != "do":
                break
            while self._peek(_BLANK_LINES) in ("[", ",") and clause in ("catch", "trap"):
                if not self._take(","):
                    self._type()
            self._expect("{")
            read = self._switch_case if keyword == "switch" else None
            node.parts.append(Node("block", "", self.statements("}", read)))
            following = _CONTINUATIONS.get(keyword)
            clause = self._on_a_later_line(_CLAUSE, *following) if following else None
        return node

    def _condition(self, keyword: str) -> list[Node]:
        while self._peek(_BLANK_LINES) and (option := self._accept(_PARAMETER)):
            if "file".startswith(option[1].lower()):
                self._peek()
                return [Node("command", "switch", [Node("text", "Get-Content"), self._argument()])]
        self._expect("(")
        found = []
        if keyword == "foreach":
            self._peek(_BLANK_LINES)
            found.append(self._unary())
            if not self._on_a_later_line(_IN):
                raise Unreadable("foreach has no in")
        return [*found, Node("group", "", self.statements(")"))]

    def _switch_case(self) -> list[Node]:
        return [self._argument()]

    def _entry(self) -> list[Node]:
        key = [] if self._accept(_KEY) else [self._unary()]
        self._expect("=")
        self._peek(_BLANK_LINES)
        return key + self._statement()

    def _pipeline(self) -> Node:
        start = self._at
        if _STARTS_EXPRESSION.match(self._source, start) and not _REDIRECT.match(
            self._source, start
        ):
            first = self._expression()
            if assigns := self._accept(_ASSIGNS):
                self._peek(_BLANK_LINES)
                parts = [first, Node("text", assigns[0]), Node("group", "", self._statement())]
                return Node("assignment", self._source[start : self._at].strip(), parts)
            stages = [first]
            while self._peek() and (redirect := self._redirect()):
                stages.append(redirect)
        else:
            stages = [self._command()]
        while self._on_a_later_line(_PIPE):
            self._peek(_BLANK_LINES)
            stages.append(self._command())
        return Node("pipeline", self._source[start : self._at].strip(), stages)

    # Commands

    def _command(self) -> Node:
        start = self._at
        if call := self._accept(_CALL):
            if self._peek() in "<>":
                raise Unreadable(f"{call[0]} has no command")
            parts = [Node("operator", call[0]), self._argument()]
        elif _NOT_A_NAME.match(self._source, start):
            raise Unreadable(f"a command cannot start with {self._source[start]}")
        else:
            parts = [self._bare()]
        end = self._at
        while self._peek() not in "\r\n;)}|&":
            if redirect := self._redirect():
                parts.append(redirect)
            elif verbatim := self._accept(_VERBATIM):
                parts.append(Node("verbatim", verbatim[1]))
            elif parameter := self._accept(_PARAMETER):
                value = [self._argument_list()] if parameter[2] and self._peek() else []
                parts.append(Node("parameter", parameter[1], value))
            else:
                parts.append(self._argument_list())
            end = self._at
        return Node("command", self._source[start:end].rstrip(), parts)

    def _redirect(self) -> Node | None:
        if self._take("<"):
            raise Unreadable("PowerShell has no <")
        if not (found := self._accept(_REDIRECT)):
            return None
        target = [self._argument()] if found[1] and self._peek() else []
        return Node("redirect", found[1] or ">&", target)

    def _argument_list(self) -> Node:
        start = self._at
        items = [] if self._source.startswith(",", start) else [self._argument()]
        end = self._at
        while self._peek() == ",":
            self._at += 1
            self._peek(_BLANK_LINES)
            items.append(self._argument())
            end = self._at
        return items[0] if len(items) == 1 else Node("array", self._source[start:end], items)

    def _argument(self) -> Node:
        source, at = self._source, self._at
        if splat := self._accept(_SPLAT):
            return Node("splat", splat[1])
        is_value = source.startswith(("(", "{", "@", "$("), at) or _QUOTE.match(source, at)
        if is_value or _WHOLE_VARIABLE.match(source, at):
            return self._postfix(self._primary())
        return self._bare()

    def _bare(self) -> Node:
        """A word that starts with no quote, though it may hold some."""
        start = self._at
        parts: list[Node] = []
        while True:
            parts += self._expandable(_BARE_TEXT)
            if not _QUOTE.match(self._source, self._at):
                break
            quoted = self._primary()
            parts += quoted.parts if quoted.kind == "string" else [quoted]
        if self._at == start:
            raise Unreadable("a word is missing")
        return Node("string", self._source[start : self._at], parts)

    def _expandable(self, plain: re.Pattern[str]) -> list[Node]:
        parts = []
        while True:
            if text := self._accept(plain):
                parts.append(Node("text", text[0]))
            elif escape := self._accept(_ESCAPE):
                char = chr(int(escape[1], 16) or 0xFFFD) if escape[1] else None
                parts.append(Node("text", char or _ESCAPED.get(escape[2], escape[2] or "`")))
            elif self._take("$("):
                parts.append(Node("group", "", self.statements(")")))
            elif variable := self._variable():
                parts.append(variable)
            elif self._take("${"):
                raise Unreadable("a variable's name is not closed")
            elif self._take("$"):
                parts.append(Node("text", "$"))
            else:
                return parts

    def _variable(self) -> Node | None:
        found = self._accept(_VARIABLE)
        return Node("variable", found[2] or found[1].replace("`", "")) if found else None

    # Expressions

    def _expression(self, *, commas: bool = True) -> Node:
        operands, operators = [self._unary()], set()
        while self._peek():
            if commas and self._take(","):
                operators.add(",")
            elif operator := self._accept(_BINARY):
                operators.add(operator[0])
            else:
                break
            self._peek(_BLANK_LINES)
            operands.append(self._unary())
        if not operators:
            return operands[0]
        kind: Kind = "array" if operators == {","} else "operation"
        return Node(kind, "+" if operators == {"+"} else "", operands)

    def _unary(self) -> Node:
        start = self._at
        if self._accept(_STEP):
            self._peek()
            return self._stepped(self._unary(), start)
        if self._accept(_UNARY):
            self._peek(_BLANK_LINES)
            return Node("operation", "", [self._unary()])
        node = self._primary()
        if node.kind == "type" and not _MEMBER.match(self._source, self._at):
            is_attribute = node.text.endswith("()")
            char = self._peek(_BLANK_LINES if is_attribute else _BLANKS)
            if char not in ",-" and _STARTS_EXPRESSION.match(self._source, self._at):
                node.parts.insert(0, self._unary())
            return node
        node = self._postfix(node)
        return self._stepped(node, start) if self._accept(_STEP) else node

    def _stepped(self, target: Node, start: int) -> Node:
        parts = [target, Node("text", "+="), Node("operation")]
        return Node("assignment", self._source[start : self._at], parts)

    def _postfix(self, node: Node) -> Node:
        while True:
            start = self._at
            if self._accept(_MEMBER):
                if name := self._accept(_NAME):
                    member = Node("text", name[0])
                elif _STARTS_EXPRESSION.match(self._source, self._at):
                    member = self._primary()
                else:
                    self._at = start
                    return node
                if self._source.startswith("(", self._at):
                    node = Node("method", "", [node, member, *self._arguments()])
                elif self._source.startswith("{", self._at):
                    node = Node("method", "", [node, member, self._primary()])
                else:
                    node = Node("property", "", [node, member])
                node.text = self._source[start : self._at]
            elif self._take("[") or self._take("?["):
                self._peek(_BLANK_LINES)
                node = Node("operation", "", [node, self._expression()])
                self._expect("]")
            else:
                return node

    def _arguments(self) -> list[Node]:
        """What a method or an attribute is given, or the parameters that a function declares."""
        self._expect("(")
        found = []
        while self._peek(_BLANK_LINES) != ")":
            self._accept(_NAMED_ARGUMENT)
            if self._peek(_BLANK_LINES) not in (",", ")"):
                found.append(self._expression(commas=False))
            if self._peek(_BLANK_LINES) == "=":
                self._at += 1
            elif self._peek() != ")":
                self._expect(",")
        self._at += 1
        return found

    def _primary(self) -> Node:
        start = self._at
        if self._take("(") or self._take("$(") or self._take("@("):
            return Node("group", "", self.statements(")"))
        if self._take("@{"):
            return Node("table", "", self.statements("}", self._entry))
        if self._take("{"):
            statements = self.statements("}")
            return Node("block", self._source[start + 1 : self._at - 1], statements)
        if self._source.startswith("[", start):
            return self._type()
        if here := self._accept(_HERE_STRING):
            return self._here_string(is_literal=bool(here[1]))
        if quoted := self._accept(_SINGLE_QUOTED):
            return Node("text", _DOUBLED.sub(r"\1", quoted[1]))
        if self._accept(_DOUBLE_QUOTE):
            parts = []
            while True:
                parts += self._expandable(_QUOTED_TEXT)
                if not self._accept(_DOUBLE_QUOTE):
                    raise Unreadable("a quote is not closed")
                if not (doubled := self._accept(_DOUBLE_QUOTE)):
                    return Node("string", self._source[start : self._at], parts)
                parts.append(Node("text", doubled[0]))
        if number := self._accept(_NUMBER):
            return Node("text", number[0])
        if variable := self._variable():
            return variable
        raise Unreadable("a value is missing, or a quote is not closed")

    def _here_string(self, *, is_literal: bool) -> Node:
        end = _HERE_ENDS[is_literal].search(self._source, self._at)
        if not end:
            raise Unreadable("a here-string is not closed")
        body = self._source[self._at : end.start()].removeprefix("\r").removeprefix("\n")
        self._at = end.end()
        if is_literal:
            return Node("text", body)
        return Node("string", '"', _Parser(body, self._depth)._expandable(_HERE_TEXT))

    def _type(self) -> Node:
        self._at += 1
        if not (name := self._accept(_TYPE_NAME)):
            raise Unreadable("a type's name is missing")
        node = Node("type", name[0].strip().lower().removeprefix("system."))
        if self._source.startswith("(", self._at):
            node = Node("type", f"{node.text}()", self._arguments())
        depth = 1
        while depth:
            self._accept(_TYPE_ARGUMENTS)
            if self._take("["):
                depth += 1
            else:
                self._expect("]")
                depth -= 1
        return node
