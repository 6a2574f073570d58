"""The reader of awk: `system()`, pipes to and from commands, and redirects.

No grammar for awk is published as a wheel. These four forms need only its tokens and brackets.
"""

import re
from collections.abc import Iterator

from toolveto_shell._inline.source import Source
from toolveto_shell._places import expand_home
from toolveto_shell.languages import UNKNOWN, Budget, RunsCode, Step, UsesFile, has_hole

_MAY_ACT = re.compile(r"system|getline|[|>]")
_TOKEN = re.compile(
    r"(?:[ \t\r]|\\\n|#[^\n]*)*+"
    r'("(?:[^"\\\n]|\\.)*+"?|[\w.]++|\|[|&]|&&|>>|\+\+|--|[-+*%^<>=!]=|.)',
    re.DOTALL,
)
_REGEX_REST = re.compile(r"(?:\[\^?\]?(?:\[:\w+:\]|[^\]\n\\]|\\.){0,200}+\]|[^/\\\n]|\\.)*+/?")
_ESCAPE = re.compile(r"\\([0-7]{1,3}|.)", re.DOTALL)
_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}
_FIELD = re.compile(r"%[-+ #\d.]{0,9}[a-zA-Z%]")
_KEYWORDS = ("print", "printf", "getline", "return", "else", "do", "in", "if", "while", "for")
_ENDS_STATEMENT = (";", "\n", "{", "}")
_STANDARD_STREAMS = ("-", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty")
_SHELLS = ("sh", "bash", "/bin/sh", "/bin/bash")
_LONGEST_QUOTE = 300
_MOST_BRACKETS = 50


def read(code: str, work: Budget) -> list[Step]:
    if not _MAY_ACT.search(code):
        return []
    return list(dict.fromkeys(_Script(Source(code), work).steps()))


def _ends_value(token: str) -> bool:
    is_word = token[0] in '"_' or token[0].isalnum()
    return token in (")", "]", "++", "--") or (is_word and token not in _KEYWORDS)


class _Script:
    """One script's tokens, and the texts that its variables were last given."""

    def __init__(self, source: Source, work: Budget) -> None:
        self._source = source
        self._text = text = source.data.decode()
        self._work = work
        self._variables: dict[str, str] = {}
        self._tokens: list[str] = []
        self._spans: list[tuple[int, int]] = []
        #: For each bracket, the position of its partner.
        self._partner: dict[int, int] = {}
        opened: list[int] = []
        at = 0
        while found := _TOKEN.match(text, at):
            token, at = found[1], found.end()
            if token == "/" and not (self._tokens and _ends_value(self._tokens[-1])):
                rest = _REGEX_REST.match(text, at)
                token, at = "0", rest.end() if rest else at
            elif token == "\n" and self._tokens[-1:] in ([","], ["&&"], ["||"]):
                continue
            elif token in ("(", "["):
                opened.append(len(self._tokens))
            elif token in (")", "]") and opened:
                self._partner[len(self._tokens)] = opened[-1]
                self._partner[opened.pop()] = len(self._tokens)
            self._tokens.append(token)
            self._spans.append((found.start(1), at))

    def steps(self) -> Iterator[Step]:
        tokens = self._tokens
        # Where the current `print` starts, and where its current brackets end.
        printing, bracket_end = -1, 0
        for at, token in enumerate(tokens):
            is_outermost = printing >= 0 and at > bracket_end
            if token in ("print", "printf"):
                printing = bracket_end = at
            elif token in _ENDS_STATEMENT:
                printing = -1
            elif token in ("(", "["):
                bracket_end = max(bracket_end, self._partner.get(at, at))
            elif token == "=" and at:
                self._variables[tokens[at - 1]] = self._concatenation(at + 1)[0]
            elif token == "system" and tokens[at + 1 : at + 2] == ["("]:
                line, end = self._concatenation(at + 2)
                yield from self._runs(line, at, end + 1)
            elif token in ("|", "|&") and tokens[at + 1 : at + 2] == ["getline"]:
                start = self._start_of_value(at)
                yield from self._runs(self._concatenation(start)[0], start, at + 2)
            elif token in ("|", "|&") and is_outermost:
                line, end = self._concatenation(at + 1)
                if line.strip() in _SHELLS:
                    line = self._printed(printing)
                yield from self._runs(line, printing, end)
            elif token in (">", ">>") and is_outermost:
                yield from self._uses(at + 1, printing, writes=True)
            elif token == "getline":
                after = at + 1 if tokens[at + 1 : at + 2] == ["<"] else self._after_term(at + 1)
                if tokens[after : after + 1] == ["<"]:
                    yield from self._uses(after + 1, at, writes=False)

    def _runs(self, line: str, start: int, end: int) -> Iterator[Step]:
        if line.replace(UNKNOWN, "").strip():
            yield RunsCode(line, quote=self._quote(start, end), lenient=has_hole(line))

    def _uses(self, at: int, start: int, *, writes: bool) -> Iterator[Step]:
        path, end = self._concatenation(at)
        if path.replace(UNKNOWN, "") and path not in _STANDARD_STREAMS:
            quote = self._quote(start, end)
            yield UsesFile(path, "write" if writes else "read", quote=quote, lenient=True)

    def _quote(self, start: int, end: int) -> str:
        first, last = self._spans[start][0], self._spans[min(end, len(self._spans)) - 1][1]
        return self._source.as_written(self._text[first : min(last, first + _LONGEST_QUOTE)])

    def _start_of_value(self, end: int) -> int:
        at = end
        while at and (_ends_value(self._tokens[at - 1]) or self._tokens[at - 1] == "$"):
            self._work.spend(1)
            start = self._partner.get(at - 1, at - 1)
            if start and self._tokens[start - 1] in ("if", "while", "for"):
                break
            at = start
        return at

    def _after_term(self, at: int) -> int:
        """The position after a string, a variable, a field, a call or brackets."""
        tokens = self._tokens
        at += tokens[at : at + 1] == ["$"]
        if tokens[at : at + 1] != ["("]:
            at += 1
            is_attached = at < len(tokens) and self._spans[at - 1][1] == self._spans[at][0]
            if not (is_attached and tokens[at] in ("(", "[") and tokens[at - 1][0] != '"'):
                return at
        return self._partner.get(at, at) + 1

    def _concatenation(self, at: int, depth: int = 0) -> tuple[str, int]:
        """The text of the values that stand side by side from here, and where they end."""
        tokens, parts = self._tokens, []
        while at < len(tokens) and tokens[at] not in (")", "]"):
            if not (tokens[at] in ("(", "$") or _ends_value(tokens[at])):
                break
            end = self._after_term(at)
            parts.append(self._term(at, end, depth) if depth < _MOST_BRACKETS else UNKNOWN)
            self._work.spend(1 + len(parts[-1]) // 16)
            at = end
        return "".join(parts) if parts else UNKNOWN, at

    def _term(self, at: int, end: int, depth: int) -> str:
        token = self._tokens[at]
        if token[0] == '"':
            return self._source.with_holes(_ESCAPE.sub(_character, token[1:].removesuffix('"')))
        if token == "(":
            return self._concatenation(at + 1, depth + 1)[0]
        if token == "sprintf":
            return self._formatted(at + 2, depth + 1)
        if self._tokens[at : at + 4] == ["ENVIRON", "[", '"HOME"', "]"]:
            return expand_home("~")
        return self._variables.get(token, UNKNOWN) if end == at + 1 else UNKNOWN

    def _arguments(self, at: int, depth: int) -> list[str]:
        values = []
        while True:
            value, at = self._concatenation(at, depth)
            values.append(value)
            if self._tokens[at : at + 1] != [","]:
                return values
            at += 1

    def _formatted(self, at: int, depth: int) -> str:
        values = iter(self._arguments(at, depth))
        template = next(values)
        return _FIELD.sub(
            lambda field: "%" if field[0] == "%%" else next(values, UNKNOWN), template
        )

    def _printed(self, at: int) -> str:
        start = at + 1 + (self._tokens[at + 1] == "(")
        is_formatted = self._tokens[at] == "printf"
        return self._formatted(start, 0) if is_formatted else " ".join(self._arguments(start, 0))


def _character(found: re.Match[str]) -> str:
    escaped = found[1]
    return chr(int(escaped, 8)) if escaped[0] in "01234567" else _LETTERS.get(escaped, escaped)
