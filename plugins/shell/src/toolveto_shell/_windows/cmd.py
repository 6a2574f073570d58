"""Reading a line of cmd.exe into simple commands."""

import re

from toolveto import Opaque
from toolveto_shell._bash.lexer import Unreadable
from toolveto_shell._bash.reader import BRANCH, DEFINITION, Event, Redirect, Simple
from toolveto_shell._bash.words import UNKNOWN, Word, has_hole
from toolveto_shell._limits import Budget, PastLimit
from toolveto_shell._windows.paths import as_path, environment
from toolveto_shell._windows.syntax import TOO_DEEP
from toolveto_shell._windows.translation import program

_FIX_SYNTAX = "Correct its syntax, or split it into simpler commands."
_VARIABLE = re.compile(r"%([\w()]{2,99})(:[^%\n]{0,99})?%|!\w{2,99}!")
_LOOP_VARIABLE = re.compile(r"%%?(~[fdpnxsatz]{0,9})?([A-Za-z])")
_BLANKS = re.compile(r"(?:[^\S\n]|\^\r?\n)*+")
_BEFORE_COMMAND = re.compile(r"(?:[^\S\n]|[@,;])*+")
_OPERATOR = re.compile(r"&&|\|\||[&|\n]")
_REDIRECT = re.compile(r"\d?(?:[<>]&\d|(>>|[<>]))")
_WORD = re.compile(r'(?:[^\s"^&|<>]|\^(?:\r?\n)?.?|"[^"\n]*+"?)++')
_WORD_IN_GROUP = re.compile(r'(?:[^\s"^&|<>)]|\^(?:\r?\n)?.?|"[^"\n]*+"?)++')
_QUOTING = re.compile(r'\^(?:\r?\n)?(.?)|"([^"]*+)"?')
_COMMENT = re.compile(r"(?:rem(?=\s|\Z)|:)[^\n]*+", re.IGNORECASE)
_IF = re.compile(r"if\s++(?:/i\s++)?(?:not\s++)?", re.IGNORECASE)
_ELSE = re.compile(r"else(?=[\s(])", re.IGNORECASE)
_FOR = re.compile(r"for\s", re.IGNORECASE)
_LOOP = re.compile(
    r'((?:"[^"\n]*+"|[^"%\n]|%(?!%?[a-z]\s))*+)%%?([a-z])\s++in\s*+'
    r'\(((?:"[^"]*+"|\^.|[^")])*+)\)\s*+do(?=[\s(])',
    re.IGNORECASE,
)
# A builtin's name also ends at one of these, as in `cd..` and `rd/s/q`.
_JOINED = re.compile(r"(cd(?=[.\\])|echo(?=[.:(])|(?:cd|rd|rmdir|del|erase|dir)(?=/))(.+)", re.I)
_TESTS = ("exist", "defined", "errorlevel", "cmdextversion")
_DELETES = ("rd", "rmdir", "del", "erase")


def expand_variables(text: str) -> str:
    """The text with the usual folders for their variables, and a hole for any other."""
    return _VARIABLE.sub(lambda each: UNKNOWN if each[2] else environment(each[1] or ""), text)


def read(source: str, work: Budget) -> list[Event]:
    """A line's events in order."""
    # cmd's status is hard to foresee, so its success proves nothing of its commands.
    events: list[Event] = [DEFINITION, ";"]
    try:
        if "\0" in source:
            raise Unreadable("it has a NUL character")
        _Reader(source, work, events, {}).commands(in_group=False)
    except Unreadable as error:
        events.append(Opaque(f"it does not parse as cmd ({error})", source, fix=_FIX_SYNTAX))
    except RecursionError:
        raise PastLimit(TOO_DEEP) from None
    return events


class _Reader:
    """A cursor that turns a line into events."""

    def __init__(
        self, source: str, work: Budget, events: list[Event], loops: dict[str, list[str]]
    ) -> None:
        self._source = source
        self._at = 0
        self._work = work
        self._events = events
        #: What the variable of each open `for` may hold.
        self._loops = loops
        self._depth = 0

    def _accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._source, self._at):
            self._at = found.end()
        return found

    def _peek(self) -> str:
        self._accept(_BLANKS)
        return self._source[self._at : self._at + 1]

    def commands(self, *, in_group: bool, is_one_line: bool = False) -> None:
        while True:
            self._command(in_group)
            char = self._peek()
            if not char or (in_group and char == ")") or (is_one_line and char == "\n"):
                return
            if not (operator := self._accept(_OPERATOR)):
                if is_one_line and _ELSE.match(self._source, self._at):
                    return
                raise Unreadable(f"{char!r} is not expected")
            self._events.append(";" if operator[0] in "&\n" else operator[0])

    def _branch(self, *, in_group: bool, is_one_line: bool) -> None:
        self._events.append(BRANCH)
        self._depth += 1
        self.commands(in_group=in_group, is_one_line=is_one_line)
        self._depth -= 1
        self._events.append("}")

    def _command(self, in_group: bool) -> None:
        self._accept(_BEFORE_COMMAND)
        if self._accept(_COMMENT):
            return
        if self._peek() == "(":
            self._at += 1
            self._branch(in_group=True, is_one_line=False)
            if self._peek() != ")":
                raise Unreadable("a ) is missing")
            self._at += 1
            if not (self._peek() and _ELSE.match(self._source, self._at)):
                self._simple(in_group)
        elif self._accept(_IF):
            self._condition(in_group)
            self._branch(in_group=in_group, is_one_line=True)
            if self._accept(_ELSE):
                self._branch(in_group=in_group, is_one_line=True)
        elif self._accept(_FOR):
            self._for(in_group)
        else:
            self._simple(in_group)

    def _condition(self, in_group: bool) -> None:
        first = self._word(in_group)
        if first.lower() in _TESTS or first.endswith("=="):
            self._word(in_group)
        elif "==" not in first:
            comparison = self._word(in_group)
            if comparison == "==" or not comparison.startswith("=="):
                self._word(in_group)

    def _for(self, in_group: bool) -> None:
        if not (loop := self._accept(_LOOP)):
            raise Unreadable("its for has no variable, list or do")
        options, name, items = loop[1].lower(), loop[2], loop[3].strip()
        values = [UNKNOWN]
        if "/f" in options and items[:1] in ("'", "`"):
            self._work.spend(len(items))
            self._events.append(BRANCH)
            inner = re.sub(r"\^(.)", r"\1", items[1:-1])
            _Reader(inner, self._work, self._events, self._loops).commands(in_group=False)
            self._events.append("}")
        elif "/f" in options:
            files = [as_path(_unquoted(each)) for each in _WORD.findall(items)]
            self._events += [Simple(f"for {loop[0]}", [Word("cat"), *files]), ";"]
        else:
            folders = [each for each in _WORD.findall(loop[1]) if not each.startswith("/")]
            start = "".join(f"{_unquoted(each)}/" for each in folders[:1])
            values = [start + _unquoted(each) for each in _WORD.findall(items.replace(",", " "))]
        outer, self._loops = self._loops, {**self._loops, name: values}
        self._branch(in_group=in_group, is_one_line=True)
        self._loops = outer

    def _word(self, in_group: bool) -> str:
        """The next word as it is written."""
        self._peek()
        if not (word := self._accept(_WORD_IN_GROUP if in_group else _WORD)):
            raise Unreadable("a word is missing")
        return word[0]

    def _words(self, written: str) -> list[Word]:
        text = _unquoted(written)
        loop = next((m for m in _LOOP_VARIABLE.finditer(text) if m[2] in self._loops), None)
        if not loop:
            return [Word(text, splits=has_hole(text) and '"' not in written)]
        values = self._loops[loop[2]] if loop[1] in (None, "~", "~f") else [UNKNOWN]
        self._work.spend(len(values) * (1 + len(text) // 16))
        filled = (text.replace(loop[0], value) for value in values)
        words = [Word(_LOOP_VARIABLE.sub(UNKNOWN, each)) for each in filled]
        return words or [Word(UNKNOWN)]

    def _simple(self, in_group: bool) -> None:
        start = self._at
        written: list[str] = []
        redirects = []
        while self._peek() not in ("&|\n)" if in_group else "&|\n"):
            if not (redirect := self._accept(_REDIRECT)):
                written.append(self._word(in_group))
            elif redirect[1]:
                for word in self._words(self._word(in_group)):
                    path = "/dev/null" if word.text.lower() == "nul" else word.text
                    redirects.append(Redirect(redirect[1], as_path(path)))
        text = self._source[start : self._at].strip()
        while written and _unquoted(written[0]).lower() == "call":
            del written[0]
        if written and (joined := _JOINED.fullmatch(written[0].replace("^", ""))):
            written[:1] = joined.groups()
        name = _unquoted(written[0]).lower() if written else ""
        if name in _DELETES:  # They also take commas and semicolons between paths.
            parts = (re.findall(r'(?:[^",;]|"[^"]*+"?)++', each) for each in written)
            written = [part for each in parts for part in each]
        words = [word for each in written for word in self._words(each)]
        if name == "set" and "=" in text:
            variable, _, value = " ".join(word.text for word in words[1:]).partition("=")
            simple = Simple(text, [], [(f"%{variable.upper()}", Word(value))], redirects)
            if not has_hole(environment(variable)):
                why = f"it changes {variable}, and with it what paths mean"
                self._events.append(Opaque(why, text, fix="Write the paths literally."))
        elif name == "start":
            simple = self._started(text, written, redirects)
        elif words:
            if name in ("echo", "pushd", "popd"):
                words[0] = Word(name)
            elif written[1:] and len(self._words(written[0])) > 1:
                words[0] = Word(UNKNOWN)
            simple = program(text, words, redirects, in_cmd=True)
        else:
            simple = Simple(text, redirects=redirects)
        simple.repeats, simple.outermost = bool(self._loops), not self._depth
        self._events.append(simple)

    def _started(self, text: str, written: list[str], redirects: list[Redirect]) -> Simple:
        """`start`, and before it the command that it starts, after a title and switches."""
        rest, has_title = written[:0:-1], False
        folder = None
        while rest and (rest[-1][0] == "/" or (rest[-1][0] == '"' and not has_title)):
            word = rest.pop()
            has_title |= word[0] == '"'
            if word.lower() == "/d" and rest:
                folder = as_path(_unquoted(rest.pop()))
        if words := [word for each in rest[::-1] for word in self._words(each)]:
            moves: list[Event] = [Simple(text, [Word("cd"), folder]), "&&"] if folder else []
            self._events += ["(", *moves, program(text, words, [], in_cmd=True), ")", ";"]
        return Simple(text, [Word("start")], redirects=redirects)


def _unquoted(word: str) -> str:
    return expand_variables(_QUOTING.sub(r"\1\2", word))
