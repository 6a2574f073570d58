"""Reading one word: its quotes, escapes and expansions."""

import abc
import os
import re

from toolveto_shell._bash.words import FED, FED_VARIABLE, HERE, UNKNOWN, Word, expand, hole
from toolveto_shell._limits import Budget

#: What a process substitution becomes: a path that is no file of the user's.
PIPE_PATH = "/dev/fd/63"

_SIMPLE_WORD = re.compile(r"""[^ \t\n'"\\$`;&|<>(){*?\[~]++(?=[ \t\n;&|)]|\Z)""")
_SIMPLY_QUOTED = re.compile(r"""(?:'([^']*+)'|"([^"\\$`]*+)"|\\([;()!]))(?=[ \t\n;&|)]|\Z)""")
_UNQUOTED = re.compile(r"""[^ \t\n'"\\$`;&|<>()]+""")
_IN_DOUBLE_QUOTES = re.compile(r'[^"\\$`]+')
_IN_BRACKETS = re.compile(r"""[^'"\\$`<>(){}\[\]]+""")
_PARAMETER = re.compile(r"[A-Za-z_][A-Za-z_0-9]*|[0-9@*#?$!-]")
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_ANSI_C = re.compile(r"'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_ANSI_C_ESCAPE = re.compile(
    r"\\(?:([0-7]{1,3})|(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8})|c(.)|(.))",
    re.DOTALL,
)
_ANSI_C_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
# An expansion that only reads a variable. Others can assign one, or evaluate its value.
_ONLY_READS = re.compile(
    r"#?(\w+|[@*#?$!-])(\[(@|\*|\d+)\])?(:?[-+?].*|[#%/^,].*|[ :\d-]*)", re.DOTALL
)
_HARMLESS_OUTPUT = re.compile(r"(whoami|nproc|id -[ug]n?|date( -u)? \+[%\w:-]+)")
_PRINTS_A_REVISION = re.compile(
    r"git (branch --show-current|merge-base \w[\w/.]* \w[\w/.]*"
    r"|rev-parse (--abbrev-ref |--short )?HEAD)"
)
_WITH_DEFAULT = re.compile(r"[A-Za-z_]\w*:-[\w./-]*", re.ASCII)
_NUMBER = "1"


class Unreadable(Exception):
    """The text is not bash, or not bash that can be judged."""


class Lexer(abc.ABC):
    """A cursor over bash text. A subclass says what to do with the commands inside a word."""

    def __init__(self, source: str, work: Budget) -> None:
        self.source = source
        self.work = work
        self.at = 0

    @abc.abstractmethod
    def read_substitution(self) -> str:
        """Read commands up to and including their closing parenthesis. Returns their output."""

    @abc.abstractmethod
    def read_script(self, text: str) -> str:
        """Read the commands of a separate text. Returns a hole for their output."""

    @abc.abstractmethod
    def read_expansions(self, text: str) -> Word:
        """Read a separate text in which only expansions count, such as a here-document."""

    @abc.abstractmethod
    def note_evaluation(self, text: str) -> None:
        """Note an expansion that can set a variable or evaluate what one holds."""

    def words(self) -> list[Word] | None:
        """The word at the cursor, which braces can make several. None if there is none."""
        source, start = self.source, self.at
        if simple := _SIMPLE_WORD.match(source, start):
            self.at = simple.end()
            return [Word(simple[0])]
        if quoted := _SIMPLY_QUOTED.match(source, start):
            self.at = quoted.end()
            return [Word(quoted[quoted.lastindex or 0])]
        text: list[str] = []
        bare: list[str] = []
        splits = False
        while self.at < len(source):
            if run := _UNQUOTED.match(source, self.at):
                self.at = run.end()
                text.append(run[0])
                bare.append(run[0])
            elif source[self.at] == "(" and bare and bare[-1].endswith(tuple("?*+@!")):
                self.at += 1
                # zsh can run the text in these parentheses as code.
                self.note_evaluation(f"({self.skip_to(')')})")
                # `*` stands in for an extglob, since it matches at least as much.
                text[-1] = bare[-1] = text[-1][:-1] + "*"
            elif (part := self._quoted_or_expanded()) is not None:
                text.append(part.text)
                bare.append("\0" * len(part.text))
                splits = splits or part.splits
            else:
                break
        if self.at == start:
            return None
        return expand("".join(text), "".join(bare), splits, self.work)

    def double_quoted(self, closer: str = '"') -> Word:
        """Text in which only expansions and a few escapes count, up to a closer or the end."""
        source = self.source
        parts = []
        while self.at < len(source):
            char = source[self.at]
            if run := _IN_DOUBLE_QUOTES.match(source, self.at):
                self.at = run.end()
                parts.append(run[0])
            elif (
                char == "\\" and (escaped := source[self.at + 1 : self.at + 2]) in f"$`\\\n{closer}"
            ):
                self.at += 2
                parts.append(escaped.strip("\n"))
            elif char == "$":
                parts.append(self._dollar(quoted=True).text)
            elif char == "`":
                parts.append(self._backticks(closer).text)
            else:
                self.at += 1
                if char == closer:
                    return Word("".join(parts))
                parts.append(char)
        if closer:
            raise Unreadable("a double quote is not closed")
        return Word("".join(parts))

    def skip_to(self, closer: str) -> str:
        """Pass a bracketed text, reading the commands inside it, and return it."""
        source, start = self.source, self.at
        opener = {")": "(", "]": "["}.get(closer)
        depth = 0
        while self.at < len(source):
            char = source[self.at]
            if run := _IN_BRACKETS.match(source, self.at):
                self.at = run.end()
            elif (part := self._quoted_or_expanded()) is not None:
                if char == "'":
                    # Here bash sometimes expands what is in single quotes.
                    self.read_expansions(part.text)
            else:
                self.at += 1
                depth += (char == opener) - (char == closer)
                if depth < 0:
                    return source[start : self.at - 1]
        raise Unreadable(f"a {closer} is missing")

    def arithmetic(self) -> None:
        """Pass `((…))`, with the cursor on its second parenthesis."""
        self.at += 1
        expression = self.skip_to(")")
        if not self.source.startswith(")", self.at):
            raise Unreadable("(( could be arithmetic or two subshells; put a space between them")
        self.at += 1
        self._note_arithmetic(expression)

    def _quoted_or_expanded(self) -> Word | None:
        source, at = self.source, self.at
        char = source[at]
        if char == "'":
            end = source.find("'", at + 1)
            if end < 0:
                raise Unreadable("a single quote is not closed")
            self.at = end + 1
            return Word(source[at + 1 : end])
        if char == '"':
            self.at += 1
            return self.double_quoted()
        if char == "\\":
            self.at = min(at + 2, len(source))
            return Word((source[at + 1 : at + 2] or "\\").strip("\n"))
        if char == "$":
            return self._dollar(quoted=False)
        if char == "`":
            return self._backticks("")
        if source.startswith(("<(", ">("), at):
            self.at += 2
            self.read_substitution()
            return Word(PIPE_PATH)
        return None

    def _dollar(self, *, quoted: bool) -> Word:
        source = self.source
        self.at += 1
        if source.startswith("\\\n", self.at):
            raise Unreadable("a line break follows a $")
        start = self.at
        char = source[start : start + 1]
        if source.startswith("((", start):
            self.at += 1
            self.arithmetic()
            return Word(_NUMBER)
        if char in ("(", "{", "["):
            self.at += 1
        if char == "(":
            output = self.read_substitution()
            return _output_of(source[start + 1 : self.at - 1], output)
        if char == "{":
            return self._braced()
        if char == "[":
            self._note_arithmetic(self.skip_to("]"))
            return Word(_NUMBER)
        if char == "'" and not quoted:
            return self._ansi_c()
        if name := _PARAMETER.match(source, start):
            self.at = name.end()
            if source.startswith("\\\n", self.at):
                # The variable's name may continue after this point.
                return Word(UNKNOWN, splits=True)
            return _variable(name[0])
        return Word("" if char == '"' and not quoted else "$")

    def _braced(self) -> Word:
        inside = self.skip_to("}")
        if _PARAMETER.fullmatch(inside):
            return _variable(inside)
        if not _PARAMETER.match(inside) or inside.endswith("@P"):
            raise Unreadable("this form of ${…} can run commands")
        if not _ONLY_READS.fullmatch(inside):
            self.note_evaluation(f"${{{inside}}}")
        if _WITH_DEFAULT.fullmatch(inside):
            return Word(hole(inside), splits=True)
        name, required, _ = inside.partition(":?")
        return _variable(name if required and name.isidentifier() else "")

    def _backticks(self, closer: str) -> Word:
        found = _BACKTICKS.match(self.source, self.at)
        if found is None:
            raise Unreadable("a backtick is not closed")
        self.at = found.end()
        script = re.sub(rf"\\([$`\\{closer}])|\\\n", r"\1", found[1])
        return _output_of(script, self.read_script(script))

    def _ansi_c(self) -> Word:
        found = _ANSI_C.match(self.source, self.at)
        if found is None:
            raise Unreadable("a single quote is not closed")
        self.at = found.end()
        return Word(_ANSI_C_ESCAPE.sub(_unescape, found[1]).partition("\0")[0])

    def _note_arithmetic(self, expression: str) -> None:
        if re.search(r"[A-Za-z_$`]", expression):
            self.note_evaluation(f"(({expression}))")


def _variable(name: str) -> Word:
    if name == "HOME":
        return Word(os.path.expanduser("~"))
    if name == FED_VARIABLE:
        return Word(FED)
    if name == "PWD":
        return Word(HERE)
    return Word(_NUMBER) if name in ("#", "?", "$", "!") else Word(hole(name), splits=True)


def _output_of(script: str, output: str) -> Word:
    if script in ("pwd", "pwd -L"):
        return Word(HERE)
    if _PRINTS_A_REVISION.fullmatch(script):
        return Word(UNKNOWN)  # One word, as if it were quoted.
    # These commands print one word that is no flag or path, so any number can stand for it.
    return Word(_NUMBER) if _HARMLESS_OUTPUT.fullmatch(script) else Word(output, splits=True)


def _unescape(escape: re.Match[str]) -> str:
    octal, hexadecimal, control, letter = escape.groups()
    if octal:
        return chr(int(octal, 8) & 0xFF)
    if hexadecimal:
        return chr(min(int(hexadecimal[1:], 16), 0x10FFFF))
    return chr(ord(control) & 0x1F) if control else _ANSI_C_LETTERS.get(letter, escape[0])
