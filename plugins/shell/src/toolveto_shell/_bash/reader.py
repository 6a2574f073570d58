"""Reading a script into its simple commands and the operators between them."""

from __future__ import annotations

import itertools
import re

import attrs

from toolveto import Opaque
from toolveto_shell._bash.grammar import COMMAND, Outline
from toolveto_shell._bash.lexer import PIPE_PATH, Lexer, Unreadable
from toolveto_shell._bash.words import HERE, TOO_MANY, UNKNOWN, TooManyWords, Word, hole
from toolveto_shell._limits import Budget, PastLimit

MAX_DEPTH = 100
_FIX_SYNTAX = "Correct its syntax, or split it into simpler commands."
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH}"
_LONGEST_SUBSCRIPT = 200
# tree-sitter's recovery from an error takes more than linear time.
_MAX_OUTLINE = 20_000

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*)?")
# Most arguments need no lexing, so a run of them is taken in one step.
_PLAIN_WORD = r"[ \t]++(?:[\w./+=:,@%^-]++|\{\})(?=[ \t\n;&|)]|\Z)"
_PLAIN_WORDS = re.compile(rf"(?:{_PLAIN_WORD})++", re.ASCII)
# Nor does a program's plain name, which can be no assignment or redirect.
_PLAIN_START = re.compile(rf"[A-Za-z./][\w./-]*+(?=[ \t\n;&|)]|\Z)(?:{_PLAIN_WORD})*+", re.ASCII)
_OPERATOR = re.compile(r"&&|\|\||\|&?|;;&?|;&?|&(?!>)")
_KEYWORD = re.compile(
    r"(if|then|elif|else|fi|while|until|do|done|for|select|case|esac|function|coproc|time|\[\[|[{}!])"
    r"(?=(?:\\\n)*(?:[ \t\n;&|()<>]|\Z))"
)
_IN = re.compile(r"in(?=[ \t\n;]|\Z)")
_END_OF_TEST = re.compile(r"\]\](?=[ \t\n;&|()<>]|\Z)")
_FUNCTION_PARENTHESES = re.compile(r"\([ \t]*\)")
_TIME_OPTIONS = re.compile(r"(?:[ \t]+(?:-p|--)(?=[ \t]))*")
_COPROCESS_NAME = re.compile(r"[ \t]+\w+(?=[ \t]+(?:[{(]|(?:if|while|until|for|case)\b))")
_REDIRECT = re.compile(r"(?:\d+|\{\w+\})?(<<<|<<-?|<[>&]|>[>|&]|&>>?|[<>](?!\())")
# An assignment, or the start of one whose subscript is too long to match.
_ASSIGNMENT = re.compile(
    rf"([A-Za-z_]\w*+)(?:(\[[^\]\n]{{0,{_LONGEST_SUBSCRIPT}}}\])?(\+?)="
    rf"|\[[^\]\n]{{{_LONGEST_SUBSCRIPT + 1}}})",
    re.ASCII,
)
_DELIMITER = re.compile(
    r"""(?:[^ \t\n;&|<>()'"\\$`]|\\[^\n]|'[^'\n]*'|"[^"\\$`\n]*")++(?![\\$`'"])"""
)
_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""")
_LINE = re.compile(r"([^\n]*)\n?")
_JOINED_LINE = re.compile(r"((?:[^\n\\]|\\.?)*+)\n?", re.DOTALL)

_NOT_FILES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", PIPE_PATH)
_DESCRIPTOR = re.compile(r"\d*-?")
_NESTING = {"if": 1, "while": 1, "until": 1, "{": 1, "fi": -1, "done": -1, "esac": -1, "}": -1}


@attrs.define
class Redirect:
    """One redirection: its operator, and what that points at."""

    operator: str
    #: A file, a descriptor, or the text of a here-document or here-string.
    target: Word
    #: The descriptor that is written before the operator, if any.
    descriptor: str = ""

    @property
    def takes_output(self) -> bool:
        return self.descriptor == "1" or (not self.descriptor and self.operator[0] != "<")

    @property
    def names_file(self) -> bool:
        if self.operator.startswith("<<") or self.target.text in _NOT_FILES:
            return False
        return not (self.operator.endswith("&") and _DESCRIPTOR.fullmatch(self.target.text))


@attrs.define
class Spelling:
    """Another form of a command, such as the cmdlet that it was translated from."""

    words: list[Word]
    #: Whether the translation says all that it does, so that allowing that allows this.
    is_exact: bool = True
    #: Whether it fails whenever the translation would.
    passes_status: bool = False


@attrs.define
class Simple:
    """A simple command. One with no words only assigns, redirects or evaluates."""

    text: str = ""
    words: list[Word] = attrs.Factory(list)
    assignments: list[tuple[str, Word]] = attrs.Factory(list)
    redirects: list[Redirect] = attrs.Factory(list)
    #: Whether it is in a loop or a function, and so may run again or later than it is written.
    repeats: bool = False
    #: Whether it is in no compound command or substitution.
    outermost: bool = False
    #: Whether it is the head of a `for` loop, whose variable takes each value in turn.
    is_loop: bool = False
    #: Whether it may run before, or in the middle of, assignments that come first among the events.
    runs_early: bool = False
    #: If it is alone in a substitution, the name of the hole for what it prints.
    output: str | None = None
    spellings: tuple[Spelling, ...] = ()


class Definition(str):
    """The mark DEFINITION, with the name of the function."""

    name: str


#: A command, what could not be read, one of `&&`, `||`, `|`, `&`, `;` and `!`, or a mark below.
Event = Simple | Opaque | str
#: Each runs in a shell of its own, up to a `)`.
SUBSHELL, SUBSTITUTION = "(", "$("
#: Each lasts up to a `}`. A branch is an `if`, a `case` or a loop, whose commands may not run.
GROUP, BRANCH = "{", "if"
#: The compound command after it is a function's body.
DEFINITION = "()"
#: An `else`, an `elif` or a case's pattern. It follows a `;`.
ALTERNATIVE = "else"

_output_numbers = itertools.count()


def read(source: str, work: Budget) -> list[Event]:
    """A script's events in order. What is read before a fault is kept, since bash may run it."""
    events: list[Event] = []
    try:
        if "\0" in source:
            raise Unreadable("it has a NUL character")
        _Reader(source, work, events, 0, False).commands(closer=False)
    except Unreadable as error:
        events.append(Opaque(f"it does not parse ({error})", source, fix=_FIX_SYNTAX))
    except RecursionError:
        raise PastLimit(_TOO_DEEP) from None
    return events


@attrs.define
class _Heredoc:
    """A here-document whose body has not been read yet."""

    redirect: Redirect
    delimiter: str
    expands: bool


class _Reader(Lexer):
    """A lexer that turns a script into events."""

    def __init__(
        self, source: str, work: Budget, events: list[Event], depth: int, repeats: bool
    ) -> None:
        super().__init__(source, work)
        self._events = events
        #: For each compound command that is open, whether its body repeats.
        self._open = [repeats] * (depth + 1)
        self._heredocs: list[_Heredoc] = []
        self._in_substitution = False
        self._may_lose_semicolon = False
        self._defining = False

    def commands(self, *, closer: bool) -> None:
        """Read to the end of the text, or to the parenthesis that closes a substitution."""
        source = self.source
        outline = Outline()
        subshells = 0
        while char := self._peek():
            if char == "\n":
                self._newline()
                if outline.ends_in_command:
                    self._operator(";", outline)
            elif char == ")" and not subshells:
                break
            elif char == "(" and source.startswith("((", self.at):
                self.at += 1
                self.arithmetic()
                # An empty subshell stands for this command, which has only a status.
                self._events += [SUBSHELL, ")"]
                outline.add(COMMAND)
            elif char in "()":
                self.at += 1
                subshells += 1 if char == "(" else -1
                self._nest(1 if char == "(" else -1)
                self._events.append(char)
                outline.add(char)
            elif char in "&|;" and (operator := _OPERATOR.match(source, self.at)):
                self.at = operator.end()
                if operator[0] == ";" and self._may_lose_semicolon:
                    why = "bash 5.2 can drop a ; that follows a here-document in a substitution"
                    self._events.append(Opaque(why, source, fix="Use a new line in its place."))
                self._operator(operator[0], outline)
            elif keyword := _KEYWORD.match(source, self.at):
                self.at = keyword.end()
                self._keyword(keyword[1], outline)
            else:
                self._simple(outline)
        if closer != (char == ")"):
            raise Unreadable("its parentheses do not pair up")
        if self._heredocs:
            raise Unreadable("a here-document has no body")
        if len(outline) > _MAX_OUTLINE:
            self._events.append(
                Opaque("it has too many compound commands", source, fix="Split it up.")
            )
        elif not outline.is_valid():
            self._events.append(Opaque("it does not parse", source, fix=_FIX_SYNTAX))
        self.at += closer

    def read_substitution(self) -> str:
        first = len(self._events)
        outer = self._heredocs, self._in_substitution
        self._heredocs, self._in_substitution = [], True
        self._nest(1)
        self._events.append(SUBSTITUTION)
        self.commands(closer=True)
        self._events.append(")")
        self._nest(-1)
        self._heredocs, self._in_substitution = outer
        self._may_lose_semicolon &= self._in_substitution
        return self._output_since(first)

    def read_script(self, text: str) -> str:
        first = len(self._events)
        self._events.append(SUBSTITUTION)
        self._separate(text).commands(closer=False)
        self._events.append(")")
        return self._output_since(first)

    def _output_since(self, first: int) -> str:
        """A hole for what a substitution prints, with a name if that is one command's output."""
        before, last = self._events[first + 1 : -2], self._events[-2]
        if not isinstance(last, Simple):
            return UNKNOWN
        depth = 0
        for event in before:
            if not depth and event != SUBSTITUTION:
                return UNKNOWN
            depth += (event in (SUBSTITUTION, SUBSHELL)) - (event == ")")
        last.output = f"({next(_output_numbers)})"
        return hole(last.output)

    def _mark_early(self, first: int) -> None:
        for event in self._events[first:]:
            if isinstance(event, Simple):
                event.runs_early = True

    def read_expansions(self, text: str) -> Word:
        return self._separate(text).double_quoted(closer="")

    def note_evaluation(self, text: str) -> None:
        self._events += [SUBSTITUTION, Simple(text, assignments=[("", Word(UNKNOWN))]), ")"]

    def _separate(self, text: str) -> _Reader:
        reader = _Reader(text, self.work, self._events, len(self._open) - 1, self._open[-1])
        reader._nest(1)
        return reader

    def _nest(self, step: int, *, repeats: bool = False) -> None:
        if step > 0:
            self._open.append(repeats or self._defining or self._open[-1])
            self._defining = False
            if len(self._open) - 1 > MAX_DEPTH:  # The first entry is the line itself.
                raise PastLimit(_TOO_DEEP)
        elif step < 0 and len(self._open) > 1:
            self._open.pop()

    def _peek(self, *, past_newlines: bool = False) -> str:
        """The next character after blanks and any comment."""
        while True:
            char = self.source[self.at : self.at + 1]
            if char and char in " \t\\#" and (blanks := _BLANKS.match(self.source, self.at)):
                self.at = blanks.end()
                char = self.source[self.at : self.at + 1]
            if char != "\n" or not past_newlines:
                return char
            self._newline()

    def _accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.source, self.at):
            self.at = found.end()
        return found

    def _word_list(self, *, past_newlines: bool = False) -> list[Word]:
        found = []
        while self._peek(past_newlines=past_newlines) and (words := self.words()) is not None:
            found += words
        return found

    def _one_word(self, what: str) -> list[Word]:
        words = self.words() if self._peek() else None
        if not words:
            raise Unreadable(f"{what} is missing")
        return words

    # Compound commands

    def _operator(self, operator: str, outline: Outline) -> None:
        self._events.append(operator if operator in ("&&", "||") else operator[0])
        if operator in (";;", ";;&", ";&"):
            outline.add(";;")
            self._case_pattern(outline)
        else:
            outline.add("|" if operator == "|&" else operator)

    def _keyword(self, keyword: str, outline: Outline) -> None:
        if keyword == "time":
            self._accept(_TIME_OPTIONS)
            # Other options belong to the program `time`, and not to the keyword.
            if self._peek() == "-":
                self._simple(outline, [Word("time")])
        elif keyword == "coproc":
            self._accept(_COPROCESS_NAME)
            self.note_evaluation("coproc")
            self._events.append("!")
        elif keyword == "!":
            self._events.append("!")
        elif keyword == "function":
            name = self._one_word("a function's name")[0].text
            self._peek()
            self._accept(_FUNCTION_PARENTHESES)
            self._define(name)
        elif keyword == "[[":
            self._test()
            outline.add(COMMAND)
        elif keyword == "case":
            self._case(outline)
        elif keyword in ("for", "select"):
            self._for(outline)
        else:
            step = _NESTING.get(keyword, 0)
            self._nest(step, repeats=keyword in ("while", "until"))
            self._events.append({1: GROUP if keyword == "{" else BRANCH, 0: ";", -1: "}"}[step])
            if keyword in ("else", "elif"):
                self._events.append(ALTERNATIVE)
            outline.add(keyword)

    def _define(self, name: str) -> None:
        self._defining = True
        mark = Definition(DEFINITION)
        mark.name = name
        self._events.append(mark)

    def _for(self, outline: Outline) -> None:
        outermost = len(self._open) == 1
        self._nest(1, repeats=True)
        self._events.append(BRANCH)
        outline.add("for w")
        start = self.at
        self._peek()
        if self.source.startswith("((", self.at):
            self.at += 1
            self.arithmetic()
        else:
            name = self._one_word("a loop's variable")[0].text
            self._peek(past_newlines=True)
            values = self._loop_values() if self._accept(_IN) else [Word(UNKNOWN)]
            text = f"for{self.source[start : self.at]}"
            assignments = [(name, value) for value in values or [Word(UNKNOWN)]]
            self._events.append(
                Simple(
                    text,
                    assignments=assignments,
                    repeats=self._open[-2],
                    outermost=outermost,
                    is_loop=True,
                )
            )
        self.at += self._peek() == ";"
        self._operator(";", outline)

    def _loop_values(self) -> list[Word]:
        """The words of a `for` loop. There may be a million, if no path depends on them."""
        values = []
        while self._peek():
            known = len(self._events)
            try:
                words = self.words()
            except TooManyWords:
                if len(self._events) > known:
                    raise  # The braces may be in a command, which was then not read to its end.
                words = [Word(TOO_MANY)]
            if words is None:
                break
            values += words
        return values

    def _case(self, outline: Outline) -> None:
        self._nest(1)
        self._events.append(BRANCH)
        self._one_word("the word after case")
        self._peek(past_newlines=True)
        if not self._accept(_IN):
            raise Unreadable("case has no in")
        outline.add("case w in")
        self._case_pattern(outline)

    def _case_pattern(self, outline: Outline) -> None:
        char = self._peek(past_newlines=True)
        if (keyword := _KEYWORD.match(self.source, self.at)) and keyword[1] == "esac":
            return
        self.at += char == "("
        while char != ")":
            self._one_word("a case pattern")
            char = self._peek()
            if char not in ("|", ")"):
                raise Unreadable("a case pattern is not closed")
            self.at += 1
        self._events += [";", ALTERNATIVE]
        outline.add("w)")

    def _test(self) -> None:
        start = self.at - len("[[")
        command = Simple(words=[Word("[[")], repeats=self._open[-1])
        while self._peek(past_newlines=True) not in ("", ";") and not self._accept(_END_OF_TEST):
            words = self.words()
            command.words += words or ()
            self.at += words is None  # Within a test, operators are only words.
            if self.source.startswith("#", self.at):
                raise Unreadable("a # in a test could be a comment or a pattern")
        command.text = self.source[start : self.at].rstrip()
        if not command.text.endswith("]]"):
            raise Unreadable("a ]] is missing")
        self._events.append(command)

    # Simple commands

    def _simple(self, outline: Outline, words: list[Word] | None = None) -> None:
        source = self.source
        start = end = self.at
        command = Simple(words=words or [], repeats=self._open[-1] or self._defining)
        command.outermost = len(self._open) == 1
        if plain := _PLAIN_START.match(source, start):
            self.at = end = plain.end()
            command.words += map(Word, plain[0].split())
        while (char := self._peek()) not in "|;)\n":
            if char in "<>&{0123456789" and (redirect := self._accept(_REDIRECT)):
                command.redirects.append(self._redirect(redirect[1]))
                command.redirects[-1].descriptor = redirect[0].removesuffix(redirect[1])
                if char == "{":
                    self.note_evaluation(redirect[0])
            elif not command.words and (assignment := self._accept(_ASSIGNMENT)):
                first = len(self._events)
                command.assignments.append(self._assignment(assignment))
                if len(command.assignments) > 1:
                    self._mark_early(first)
            elif char == "(" and len(command.words) == 1 and self._accept(_FUNCTION_PARENTHESES):
                self._define(command.words[0].text)
                return
            elif char == "(" and source[self.at - 1] == "=":
                self._array()
            elif (more := self.words()) is not None:
                command.words += more
                if plain := _PLAIN_WORDS.match(source, self.at):
                    self.at = plain.end()
                    command.words += map(Word, plain[0].split())
            else:
                break
            end = self.at
        command.text = source[start:end]
        self._events.append(command)
        # Redirects may follow a compound command.
        if command.words or command.assignments or not outline.ends_in_command:
            outline.add(COMMAND)

    def _assignment(self, found: re.Match[str]) -> tuple[str, Word]:
        name, subscript, appends = found.groups()
        if appends is None:
            raise PastLimit(f"a subscript is over the limit of {_LONGEST_SUBSCRIPT} characters")
        if subscript:
            self.read_expansions(subscript)
            self.note_evaluation(found[0])
        if self.source.startswith("(", self.at):
            self._array()
            return name, Word(UNKNOWN)
        value = self.words() or [Word("")]
        is_whole = not appends and subscript in (None, "[0]")  # `$name` is an array's first item.
        return name, value[0] if is_whole and len(value) == 1 else Word(UNKNOWN)

    def _array(self) -> None:
        self.at += 1
        self._word_list(past_newlines=True)
        if self._peek() != ")":
            raise Unreadable("an array is not closed")
        self.at += 1

    def _redirect(self, operator: str) -> Redirect:
        if operator not in ("<<", "<<-"):
            if not self._peek() and not self._in_substitution and operator in ("<", ">"):
                # As in `ps -p <pid>`. Nothing follows, so every word has been read.
                return Redirect(operator, Word(UNKNOWN))
            return Redirect(operator, self._one_word("a redirect's target")[0])
        self._peek()
        written = self._accept(_DELIMITER)
        if written is None:
            raise Unreadable("a here-document's delimiter is not plain text")
        delimiter = _QUOTING.sub(r"\1\2\3", written[0])
        redirect = Redirect(operator, Word(UNKNOWN))
        self._may_lose_semicolon = self._in_substitution
        self._heredocs.append(_Heredoc(redirect, delimiter, expands=delimiter == written[0]))
        return redirect

    def _newline(self) -> None:
        self.at += 1
        heredocs, self._heredocs = self._heredocs, []
        for heredoc in heredocs:
            body = "".join(self._heredoc_lines(heredoc))
            if heredoc.expands:
                first = len(self._events)
                body = self.read_expansions(body).text.replace(HERE, ".")
                self._mark_early(first)
            heredoc.redirect.target = Word(body)

    def _heredoc_lines(self, heredoc: _Heredoc) -> list[str]:
        next_line = _JOINED_LINE if heredoc.expands else _LINE
        lines = []
        while self.at < len(self.source) and (found := self._accept(next_line)):
            line = found[1].replace("\\\n", "") if heredoc.expands else found[1]
            if heredoc.redirect.operator == "<<-":
                line = line.lstrip("\t")
            if line == heredoc.delimiter:
                break
            if self._in_substitution and line.startswith(heredoc.delimiter) and ")" in line:
                raise Unreadable("versions of bash disagree on where its here-document ends")
            lines.append(f"{line}\n")
        return lines
