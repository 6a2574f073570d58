"""The tool calls that are written in the JavaScript of Codex's `exec` tool. Nothing is run."""

import contextlib
import json
import re
from typing import Any, NamedTuple

_TOKEN = re.compile(
    r"""
    //[^\n]* | /\*.*?\*/
    | (?<=[(,=:!&|?]) \s* /(?![*/]) (?: \\. | \[ (?: \\. | [^\]\\\n] )*+ \] | [^/\\\n] )++ /
    | (?P<code> "(?: [^"\\\n]++ | \\. )*+" | '(?: [^'\\\n]++ | \\. )*+' | `(?: [^`\\]++ | \\. )*+`
        | [A-Za-z_$][\w$]* | -?\d[\d_.]* | => | \S )
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u\{(\w+)\}|u(\w{4})|x(\w\w)|(\r\n|.))", re.DOTALL)
_ESCAPED = dict(zip("bfnrtv0", "\b\f\n\r\t\v\0", strict=True)) | {"\n": "", "\r\n": ""}
_PLACEHOLDER = re.compile(r"(?<!\\)(?:\\\\)*\$\{")
_CALLS_IN_PLACEHOLDER = re.compile(r"\$\{[^}]*\btools\b")
_QUOTES = "\"'`"
_LONGEST_PARAMETERS = 32


class Site(NamedTuple):
    """One place where a script calls a tool."""

    #: None if that is computed.
    tool: str | None
    #: None if that is computed.
    input: Any = None


def sites_in(script: str) -> list[Site]:
    return _Parser([each["code"] for each in _TOKEN.finditer(script) if each["code"]]).sites()


class _Parser:
    """A reader of literals, and of constants that hold text. It raises ValueError at all else."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens
        self._at = 0
        self._constants: dict[str, str] = {}

    def sites(self) -> list[Site]:
        sites = []
        for at, token in enumerate(self._tokens):
            self._at, before = at + 1, self._tokens[at - 1] if at else ""
            if token == "tools" and before != "." and self._peek() != ":":
                sites.append(self._site())
            elif token in ("const", "let", "var"):
                self._declare(token)
            elif token in ("=>", "function"):
                self._forget_parameters(at)
            elif token in _QUOTES or (token[0] == "`" and _CALLS_IN_PLACEHOLDER.search(token)):
                sites.append(Site(None))  # What seems to be text may hide a call.
        return sites

    def _site(self) -> Site:
        tool = None
        with contextlib.suppress(ValueError, RecursionError):
            if self._takes("["):
                tool = str(self._value())
                self._expect("]")
            else:
                self._expect(".")
                tool = self._next()
            self._expect("(")
            given = {} if self._peek() == ")" else self._value()
            self._takes(",")
            self._expect(")")
            return Site(tool, given)
        return Site(tool)

    def _declare(self, keyword: str) -> None:
        if self._peek() in ("[", "{"):
            self._forget(self._tokens[self._at : self._at + _LONGEST_PARAMETERS], ("=", "of"))
        with contextlib.suppress(ValueError, RecursionError):
            name = self._next()
            self._constants.pop(name, None)
            self._expect("=")
            value, following = self._value(), self._peek()
            is_whole = following in (";", ",", "") or following[0].isalpha()
            if keyword == "const" and isinstance(value, str) and is_whole:
                self._constants[name] = value

    def _forget_parameters(self, at: int) -> None:
        """Forget the constants that a function's parameters may hide."""
        if self._tokens[at] == "function":
            self._forget(self._tokens[at : at + _LONGEST_PARAMETERS], (")",))
        else:
            self._forget(self._tokens[max(0, at - _LONGEST_PARAMETERS) : at][::-1], ("(", "="))

    def _forget(self, names: list[str], ends: tuple[str, ...]) -> None:
        for name in names:
            if name in ends:
                return
            self._constants.pop(name, None)

    def _value(self) -> Any:
        value = self._term()
        while self._takes("+"):
            more = self._term()
            if not (isinstance(value, str) and isinstance(more, str)):
                raise ValueError
            value += more
        return value

    def _term(self) -> Any:
        token = self._next()
        if token == "{":
            return dict(self._items("}", self._property))
        if token == "[":
            return self._joined(self._items("]", self._value))
        if token[0] in _QUOTES:
            return _text_of(token)
        if token == "String" and self._takes(".") and self._takes("raw"):
            return _text_of(self._next(), is_raw=True)
        if token in self._constants:
            return self._constants[token]
        return json.loads(token.replace("_", ""))

    def _items(self, closing: str, read_item: Any) -> list[Any]:
        items = []
        while not self._takes(closing):
            items.append(read_item())
            if self._peek() != closing:
                self._expect(",")
        return items

    def _property(self) -> tuple[str, Any]:
        token = self._next()
        if self._takes(":"):
            return _text_of(token) if token[0] in _QUOTES else token, self._value()
        self._at -= 1
        return token, self._term()

    def _joined(self, items: list[Any]) -> Any:
        """A list, or the text that `.join(...)` makes of it, as is usual for a patch's lines."""
        if not self._takes("."):
            return items
        self._expect("join")
        self._expect("(")
        separator = self._value()
        self._expect(")")
        if not all(isinstance(each, str) for each in (separator, *items)):
            raise ValueError
        return separator.join(items)

    def _peek(self) -> str:
        return self._tokens[self._at] if self._at < len(self._tokens) else ""

    def _next(self) -> str:
        if not (token := self._peek()):
            raise ValueError
        self._at += 1
        return token

    def _takes(self, token: str) -> bool:
        is_next = self._peek() == token
        self._at += is_next
        return is_next

    def _expect(self, token: str) -> None:
        if not self._takes(token):
            raise ValueError


def _text_of(literal: str, *, is_raw: bool = False) -> str:
    if len(literal) < 2 or (literal[0] == "`" and _PLACEHOLDER.search(literal)):
        raise ValueError
    if is_raw:
        return literal[1:-1]
    text = _ESCAPE.sub(_unescaped, literal[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins the pairs.


def _unescaped(escape: re.Match[str]) -> str:
    if digits := escape[1] or escape[2] or escape[3]:
        return chr(min(int(digits, 16), 0x110000))
    return _ESCAPED.get(escape[4], escape[4])
