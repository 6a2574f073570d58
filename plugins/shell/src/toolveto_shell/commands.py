"""The pieces of a shell line: every command that would run, behind whatever runs it."""

from __future__ import annotations

import functools
import os
import re
from typing import Any

import attrs

from toolveto import Call, Opaque
from toolveto_shell import folders, invocation
from toolveto_shell.bash.lexer import PIPE_PATH
from toolveto_shell.bash.reader import Redirect, Simple, read
from toolveto_shell.bash.words import FED, FED_VARIABLE, UNKNOWN, Word, has_hole, split_holes
from toolveto_shell.folders import Folders, Whereabouts
from toolveto_shell.invocation import Invocation
from toolveto_shell.places import Locator

MAX_LINE_BYTES = 1024 * 1024
_MAX_WRAPPERS = 32
# Each `sh -c` or `eval` reads text again. This bounds the total, so time stays linear.
_MAX_REREADS = 4

_STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_DECLARES = ("export", "declare", "typeset", "local", "readonly")
# These decide what `~`, `$PWD` and `cd` mean, which the analysis takes as given.
_FIXED_VARIABLES = ("HOME", "PWD", "CDPATH", FED_VARIABLE)
# Where bash expects a variable's name or a number, it runs what is in a subscript.
_EVALUATES_NAMES = (*_DECLARES, "let", "read", "unset", "printf", "test", "[", "[[")
_SUBSCRIPT_RUNS = re.compile(r"\w\[[^\]]{0,200}(\$\(|`)")


@attrs.define(eq=False, slots=False)
class Line:
    """What the commands of one line share."""

    call: Call
    #: The values that the line gives each variable, any of which it may have when it is used.
    variables: dict[str, list[Word]] = attrs.Factory(dict)
    #: The files that each command names, once an op has asked.
    cache: dict[Command, Any] = attrs.Factory(dict)

    @functools.cached_property
    def locator(self) -> Locator:
        return Locator(self.call)


@attrs.define(eq=False)
class Command:
    """One command that would run."""

    line: Line
    text: str
    #: What runs it, outermost first, and then the command itself. Empty if it only redirects.
    chain: tuple[Invocation, ...] = ()
    assignments: tuple[tuple[str, Word], ...] = ()
    redirects: tuple[Redirect, ...] = ()
    folders: Folders = (".",)
    #: The command that pipes into it.
    upstream: Command | None = None
    #: Where the files that `find` feeds to it are.
    fed_from: tuple[Word, ...] = ()
    #: Text that is not known went into its script.
    injected: bool = False

    def __str__(self) -> str:
        return self.text


class _Splitter:
    """The one splitter of `shell` and `shell_path`, so that their tests share a command."""

    takes_lists = True

    def __call__(self, value: Any, call: Call) -> list[Command | Opaque]:
        analysis = _Analysis(Line(call))
        items = value if isinstance(value, (list, tuple)) else [value]
        for item in items:
            if isinstance(item, str):
                analysis.line(item)
            elif item is not None:
                analysis.pieces.append(Opaque("it is not text", f"a {type(item).__name__}"))
        # A list could also be one command's arguments, as in ["rm", "-rf", "data"].
        if len(items) > 1 and all(isinstance(item, str) for item in items) and " " not in items[0]:
            analysis.arguments(items)
        return analysis.pieces


split_commands = _Splitter()


class _Analysis:
    def __init__(self, line: Line) -> None:
        self.pieces: list[Command | Opaque] = []
        self._line = line
        self._budget = 0

    def line(self, source: str) -> None:
        if len(source.encode(errors="replace")) > MAX_LINE_BYTES:
            self._opaque("it is longer than the limit of 1 MiB", source[:MAX_LINE_BYTES])
            return
        self._budget = _MAX_REREADS * len(source) + 100_000
        self._script(source, Command(self._line, source), Whereabouts())

    def arguments(self, argv: list[str] | tuple[str, ...]) -> None:
        text = " ".join(argv)
        if has_hole(text) or len(text) > MAX_LINE_BYTES:
            self._opaque("it has a NUL character or is longer than the limit of 1 MiB", text)
        else:
            self._budget = _MAX_REREADS * len(text) + 100_000
            self._run(list(map(Word, argv)), Command(self._line, text), Whereabouts(), False)

    def _opaque(self, why: str, text: str) -> None:
        self.pieces.append(Opaque(why, text))

    def _script(self, source: str, outer: Command, where: Whereabouts) -> None:
        self._budget -= len(source)
        if self._budget < 0:
            return self._opaque("its scripts are nested too deeply", outer.text)
        shells = [where]
        upstreams = [outer.upstream]
        last = None
        repeating: list[tuple[Command | Opaque, Whereabouts]] = []
        for event in read(source):
            if isinstance(event, Simple):
                first = len(self.pieces)
                self._simple(event, outer, shells[-1], upstreams[-1])
                made = self.pieces[first:]
                last = next((each for each in made if isinstance(each, Command)), last)
                if event.repeats:
                    repeating += [(piece, shell) for piece in made for shell in shells[-2:]]
            elif isinstance(event, Opaque):
                self.pieces.append(event)
            elif event == "(":
                shells.append(shells[-1].subshell())
                upstreams.append(upstreams[-1])
            elif event == ")":
                del shells[max(1, len(shells) - 1) :], upstreams[len(shells) :]
            else:
                shells[-1].operator(event)
                upstreams[-1] = (
                    last if event == "|" else (upstreams[-2:-1] and upstreams[-2]) or outer.upstream
                )
        for piece, shell in repeating:
            if isinstance(piece, Command):
                piece.folders = folders.union(piece.folders, shell.possible)
        return None

    def _simple(
        self, simple: Simple, outer: Command, where: Whereabouts, upstream: Command | None
    ) -> None:
        command = Command(
            self._line,
            simple.text,
            outer.chain if simple.words else (),
            (*outer.assignments, *simple.assignments),
            (*outer.redirects, *simple.redirects),
            where.current,
            upstream,
            outer.fed_from,
            outer.injected,
        )
        if simple.words:
            self._run(simple.words, command, where, simple.repeats)
        else:
            self._assign(simple.assignments, simple.text)
            # Setting a script's own variable, or discarding output, needs no permission.
            own_variables = all(name.islower() and name != "path" for name, _ in simple.assignments)
            if not own_variables or any(
                each.target.text not in _NOWHERE for each in simple.redirects
            ):
                self.pieces.append(command)

    def _assign(self, assignments: list[tuple[str, Word]], text: str) -> None:
        for name, value in assignments:
            self._line.variables.setdefault(name, []).append(value)
            if name in _FIXED_VARIABLES:
                self._opaque(f"it changes {name}, and with it what paths mean", text)
            elif _SUBSCRIPT_RUNS.search(value.text):
                self._opaque("bash may run the subscript in this value", text)

    def _run(self, words: list[Word], command: Command, where: Whereabouts, repeats: bool) -> None:
        """Add the pieces for a command. `command.chain` holds what runs it."""
        while command.chain and words and (assignment := _ASSIGNMENT.match(words[0].text)):
            value = Word(words[0].text[assignment.end() :])
            command.assignments += ((assignment[1], value),)
            words = words[1:]
        if not words or len(command.assignments) > 1000:
            return self.pieces.append(command)
        first = words[0]
        if first.splits or first.glob or has_hole(first.text.rpartition("/")[2]):
            return self._opaque("its program's name is computed", command.text)
        if len(command.chain) >= _MAX_WRAPPERS:
            return self._opaque("it is behind too many other commands", command.text)
        call = invocation.parse(words)
        command.chain += (call,)
        self._apply_facts(call, command, where, repeats)
        sort = call.facts.runs
        if sort or call.runs or call.values:
            before = len(self.pieces)
            self._run_inner(call, command, where, repeats)
            is_only_a_wrapper = sort not in (None, "find")
            if is_only_a_wrapper and any(isinstance(p, Command) for p in self.pieces[before:]):
                return None
            return self.pieces.insert(before, command)
        return self.pieces.append(command)

    def _apply_facts(
        self, call: Invocation, command: Command, where: Whereabouts, repeats: bool
    ) -> None:
        """What a command means for the folder, the variables and its own flags."""
        for flag, value in call.values:
            if flag.role == "folder":
                command.folders = folders.enter(command.folders, value.text)
        if call.facts.remote:
            command.folders = (UNKNOWN,)
        texts = [each.word.text for each in call.arguments]
        if call.name in ("cd", "pushd", "popd"):
            default = os.path.expanduser("~") if call.name == "cd" else UNKNOWN
            target = next(iter(texts), default)
            is_plain = (
                target != "-" and target[:1] != "+" and not any(o.word.glob for o in call.arguments)
            )
            where.change(target if is_plain else UNKNOWN, repeats=repeats)
        elif call.name in _EVALUATES_NAMES:
            if any(map(_SUBSCRIPT_RUNS.search, texts + [value.text for _, value in call.values])):
                self._opaque("bash may run the subscript in one of its words", command.text)
            found = filter(None, map(_ASSIGNMENT.match, texts if call.name in _DECLARES else ()))
            self._assign([(m[1], Word(m.string[m.end() :])) for m in found], command.text)
        if implied := call.facts.existing_operand_implies:
            places = (os.path.join(self._line.call.cwd or ".", each) for each in command.folders)
            paths = [os.path.join(place, text) for place in places for text in texts[:1]]
            if any(not has_hole(path) and os.path.lexists(path) for path in paths):
                call.flags.add(implied)

    def _run_inner(
        self, call: Invocation, command: Command, where: Whereabouts, repeats: bool
    ) -> None:
        facts = call.facts
        if call.name not in ("eval", "command", "builtin", "time"):
            where = Whereabouts(command.folders, command.folders)
        for flag, value in call.values:
            if flag.role == "script":
                self._text_as_script([value], command, where)
        for words in call.runs:
            inner = attrs.evolve(command)
            if facts.feeds or facts.runs == "find":
                words = _feed(words, call, inner)
            # Some wrappers also take their command as one string, as in `sudo -s 'a b'`.
            is_text = bool(words) and " " in words[0].text and call.has(facts.script_flags)
            if facts.runs == "script" or is_text:
                self._text_as_script(words, inner, where)
            elif words:
                self._run(words, inner, where, repeats)
        if facts.runs in ("shell", "interpreter") or (facts.runs and not call.runs):
            self._follow_input(call, command, where)

    def _follow_input(self, call: Invocation, command: Command, where: Whereabouts) -> None:
        """A shell or an interpreter, whose program is an argument, a file or its input."""
        facts = call.facts
        first = next((each.word for each in call.arguments if not each.attached), None)
        if facts.runs == "shell" and "-c" in call.flags:
            return self._text_as_script([first] if first else [], command, where)
        if call.has(facts.unless_flags) or any(flag.role == "script" for flag, _ in call.values):
            return None
        if facts.runs in ("command", "script", "find"):
            if not call.has(facts.script_flags) and not (facts.remote and facts.runs == "script"):
                return None
        elif first and first.text == PIPE_PATH:
            return self._opaque("it runs the output of another command", command.text)
        elif first and first.text not in _STANDARD_INPUT and not call.has(facts.script_flags):
            return None
        given = next((r for r in reversed(command.redirects) if r.operator[0] == "<"), None)
        if given and given.operator.startswith("<<"):
            if facts.runs != "interpreter":
                others = tuple(each for each in command.redirects if each is not given)
                self._text_as_script([given.target], attrs.evolve(command, redirects=others), where)
        elif command.upstream or (given and given.target.text == PIPE_PATH):
            self._opaque("it runs whatever is piped into it", command.text)
        elif facts.runs == "shell" and (not given or given.operator == "<&"):
            self._opaque("it runs whatever it is given as input", command.text)
        return None

    def _text_as_script(self, words: list[Word], command: Command, where: Whereabouts) -> None:
        parts = split_holes(" ".join(word.text for word in words))
        is_computed = any(name != FED_VARIABLE for name in parts[1::2])
        if is_computed:
            self._opaque("it runs text that is computed", command.text)
        outer = attrs.evolve(command, injected=command.injected or len(parts) > 1)
        stand_in = "${_}" if is_computed else f"${{{FED_VARIABLE}}}"
        self._script(stand_in.join(parts[::2]), outer, where)


_NOWHERE = ("/dev/null", "1", "2", "-")


def _feed(words: list[Word], call: Invocation, command: Command) -> list[Word]:
    """Put a hole where `xargs` or `find` puts each item, and note where the items are."""
    finder = call
    if call.facts.feeds and command.upstream and command.upstream.chain:
        finder = command.upstream.chain[-1]
    if finder.facts.runs == "find":
        command.fed_from = tuple(find_roots(finder))
    command.upstream = None
    marks = [value.text for flag, value in call.values if flag.role == "replace"]
    mark = next(filter(None, marks), "{}")
    if has_hole(mark):
        return [Word(UNKNOWN, splits=True)]
    fed = [
        Word(word.text.replace(mark, FED), word.splits)
        if mark in word.text and not word.computed
        else word
        for word in words
    ]
    return fed if fed != words or finder is call else [*words, Word(FED)]


def find_roots(call: Invocation) -> list[Word]:
    """The folders that a `find` starts from."""
    roots = [each.word for each in call.arguments if each.after is None]
    return [word for word in roots if word.text not in ("(", ")", "!", ",")] or [Word(".")]
