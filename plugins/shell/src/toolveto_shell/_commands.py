"""The pieces of a shell line: every command that would run, behind whatever runs it."""

import itertools
from typing import Any

import attrs

from toolveto import Call, Opaque
from toolveto_shell import _dialects as dialects
from toolveto_shell import _given_code as given_code
from toolveto_shell._bash.lexer import PIPE_PATH
from toolveto_shell._bash.reader import (
    ALTERNATIVE,
    BRANCH,
    GROUP,
    SUBSHELL,
    SUBSTITUTION,
    Definition,
    Redirect,
    Simple,
)
from toolveto_shell._bash.words import (
    FED_VARIABLE,
    FOUND_FOLDER,
    FOUND_PROGRAM,
    SHELL_SETUP,
    UNKNOWN,
    Word,
    has_hole,
    split_holes,
)
from toolveto_shell._command import Command, Line, Script, Whereabouts, enter, feed, union
from toolveto_shell._effects import FIXED_VARIABLES, WRITE_PATHS_OUT, Effects, assignments_in
from toolveto_shell._invocation import parse, parse_spelling
from toolveto_shell._launchers import launched_consoles
from toolveto_shell._limits import Budget, PastLimit
from toolveto_shell._variables import ValueChanged, Variables
from toolveto_shell.languages import Calls, Code, RunsCode, RunsProgram, UsesFile

MAX_LINE_BYTES = 1024 * 1024
_MAX_WRAPPERS = 32
_MAX_CODE_DEPTH = 8
# Scripts are read again, and braces multiply words. A line may cost this much for each of its
# characters, and some more, which keeps the time linear.
_WORK_PER_CHARACTER = 4
_SPARE_WORK = 400_000
_TOO_MUCH_WORK = "its braces, scripts or folders multiply past the limit for a line of its length"

_STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0", "/dev/tty")
_RUNS_IN_THIS_SHELL = ("eval", "command", "builtin", "time")
_SAVE_FIRST = "Save the script to a file, read it, and then run that file."
_PIPED_PROGRAM = Opaque("it runs whatever is piped into it", fix=_SAVE_FIRST)
_GIVEN_PROGRAM = Opaque("it runs whatever it is given as input", fix="Give it a script to run.")
_PRINTED_PROGRAM = Opaque("it runs the output of another command", fix=_SAVE_FIRST)
_COMPUTED_PROGRAM = Opaque(
    "it runs text that is computed", fix="Write its commands literally, or run a saved file."
)
_COMPUTED_NAME = Opaque("its program's name is computed", fix="Write the program literally.")
_MOVED_PATHS = Opaque("it changes what paths mean in its script", fix=WRITE_PATHS_OUT)

#: Why a command cannot be read, if it may be a shell that waits for what is typed.
MAY_READ_TYPING = (_GIVEN_PROGRAM.why, _COMPUTED_NAME.why)


class _Splitter:
    """The one splitter of `shell` and `shell_path`, so that their tests share a command."""

    takes_lists = True

    def __call__(self, value: Any, call: Call) -> list[Command | Opaque]:
        try:
            return self._split(value, call, _Analysis(Line(call), in_loops=True))
        except ValueChanged:
            return self._split(value, call, _Analysis(Line(call), in_loops=False))

    def _split(self, value: Any, call: Call, analysis: "_Analysis") -> list[Command | Opaque]:
        items = value if isinstance(value, (list, tuple)) else [value]
        if isinstance(value, str) and "$" not in value and "`" not in value:
            analysis.ignore_variables()
        # A list could also be one command's arguments, as in ["rm", "-rf", "data"].
        lines = len(items)
        if lines > 1 and all(isinstance(item, str) for item in items) and " " not in items[0]:
            items = [*items, " ".join("'" + item.replace("'", "'\\''") + "'" for item in items)]
        for position, item in enumerate(items):
            if isinstance(item, str):
                try:
                    grammars = dialects.of_call(call) if position < lines else dialects.BASH
                    analysis.add(item, grammars, may_skip=lines > 1 and position < lines)
                except PastLimit as limit:
                    return [limit.opaque(item[:MAX_LINE_BYTES])]
            elif item is not None:
                analysis.pieces.append(Opaque("it is not text", f"a {type(item).__name__}"))
        return analysis.pieces


split_commands = _Splitter()


class _Analysis:
    """The pieces of one line, gathered by following its scripts and wrappers."""

    def __init__(self, line: Line, *, in_loops: bool) -> None:
        self.pieces = line.pieces
        self._line = line
        self._work = Budget(_SPARE_WORK, _TOO_MUCH_WORK)
        self._effects = Effects(line, Variables(line, self._work, in_loops=in_loops))
        #: What the last substitution prints, if it is one command.
        self._last_output: str | None = None
        self._spend = self._work.spend
        self._code_depth = 0

    def add(self, source: str, grammars: tuple[str, ...], *, may_skip: bool) -> None:
        if len(source if source.isascii() else source.encode(errors="replace")) > MAX_LINE_BYTES:
            raise PastLimit("it is longer than the limit of 1 MiB")
        self._work.left += _WORK_PER_CHARACTER * len(source)
        self._script(
            source, Command(self._line, source, may_skip=may_skip), Whereabouts(), grammars
        )

    def ignore_variables(self) -> None:
        """Save the work of following variables, in a line that expands none."""
        self._effects.variables.lose_track()

    def _opaque(self, doubt: Opaque | None, text: str) -> None:
        if doubt:
            self.pieces.append(Opaque(doubt.why, text, fix=doubt.fix))

    def _script(
        self, source: str, outer: Command, where: Whereabouts, grammars: tuple[str, ...]
    ) -> None:
        self._spend(len(source))
        shells = [where]
        # What feeds each open compound command, and what feeds the next simple one.
        inputs = [outer.upstream]
        upstream = last = outer.upstream
        repeating: list[tuple[Command, Whereabouts]] = []
        script = Script(
            dialects.read(source, self._work, grammars, may_guess=not outer.chain), outer
        )
        effects, is_function = self._effects, False
        outer_variables = effects.variables
        runner = outer.chain[-1] if outer.chain else None
        runs_later = bool(runner and runner.facts.runs_later)
        repeats = runs_later or bool(outer.simple and outer.simple.repeats)
        if outer.within or (runner and runner.name not in _RUNS_IN_THIS_SHELL and not runs_later):
            effects.variables, repeats = outer_variables.for_child(), False
        effects.variables.open(is_function=runs_later)
        for at, event in enumerate(script.events):
            if isinstance(event, Simple):
                first = len(self.pieces)
                event.outermost &= not outer.chain
                event.repeats |= repeats
                self._simple(event, script, shells[-1], upstream)
                for piece in reversed(self.pieces[first:]):
                    if isinstance(piece, Command):
                        last = piece
                        if event.repeats or (effects.has_traps and _runs_later(piece)):
                            repeating += ((piece, shell) for shell in shells[-2:])
            elif isinstance(event, Opaque):
                self.pieces.append(event)
            elif event in (SUBSHELL, SUBSTITUTION, GROUP, BRANCH):
                inputs.append(upstream)
                effects.variables.open(is_function=is_function)
                is_function = False
                self._last_output = None
                if event in (SUBSHELL, SUBSTITUTION):
                    shells.append(shells[-1].subshell())
                else:
                    shells[-1].depth += 1
            elif event in (")", "}"):
                if len(inputs) > 1:
                    upstream = inputs.pop()
                    effects.variables.close()
                if event == "}":
                    shells[-1].operator(";")
                    shells[-1].depth = max(shells[-1].depth - 1, 0)
                elif len(shells) > 1:
                    shells.pop()
            elif isinstance(event, Definition):
                effects.functions.add(event.name)
                is_function = True
            elif event == ALTERNATIVE:
                effects.variables.start_alternative()
            else:
                shells[-1].operator(event)
                self._effects.operator(event)
                upstream = last if event == "|" else inputs[-1]
                if event == "|" and last and last.simple is script.events[at - 1]:
                    last.fills_pipe = True
        for _ in inputs:
            effects.variables.close()
        effects.variables = outer_variables
        for command, shell in repeating:
            command.folders = union(command.folders, shell.visited)
            self._spend(_cost(command))

    def _simple(
        self, simple: Simple, script: Script, where: Whereabouts, upstream: Command | None
    ) -> None:
        self._effects.fill(simple, where)
        outer = script.outer
        command = Command(
            self._line,
            simple.text,
            outer.chain if simple.words else (),
            (*outer.assignments, *simple.assignments),
            (*outer.redirects, *simple.redirects),
            where.current,
            upstream,
            outer.finder,
            outer.injected,
            script,
            simple,
            within=outer.within,
        )
        if simple.words:
            if simple.spellings:
                command.chain += tuple(map(parse_spelling, simple.spellings))
            self._run(simple.words, command, where, simple)
            self._last_output = self._line.outputs.get(simple.output or "")
            return
        self._spend(_cost(command))
        surely = simple.outermost and where.before == ";"
        self._opaque(self._effects.assign(simple.assignments, surely=surely), simple.text)
        # Setting a script's own variable, or discarding output, needs no permission.
        own_variables = all(name.islower() and name != "path" for name, _ in simple.assignments)
        if not own_variables or any(each.names_file for each in simple.redirects):
            self.pieces.append(command)

    def _run(self, words: list[Word], command: Command, where: Whereabouts, simple: Simple) -> None:
        """Add the pieces for a command. `command.chain` holds what runs it."""
        if command.chain and words and "=" in words[0].text:
            # A wrapper may take assignments first, as in `env NAME=value program`.
            given = list(itertools.takewhile(bool, assignments_in(word.text for word in words)))
            command.assignments += tuple(filter(None, given))
            words = words[len(given) :]
        if words and words[0].splits and _is_found_path(words[0].text):
            if words[0].text.startswith(FOUND_PROGRAM) and words[1:]:
                # If no program is found, the next word takes its place.
                self._spend(len(words))
                self._run([Word("command"), Word("--"), *words[1:]], command.copy(), where, simple)
            words = [attrs.evolve(words[0], splits=False), *words[1:]]
        if not words:
            self.pieces.append(command)
        elif words[0].splits or words[0].glob or has_hole(words[0].text.rpartition("/")[2]):
            self._opaque(_COMPUTED_NAME, command.text)
        elif words[0].text == "-" and command.upstream:
            self._opaque(_PIPED_PROGRAM, command.text)
        elif len(command.chain) >= _MAX_WRAPPERS:
            raise PastLimit(f"it has more wrappers in a row than the limit of {_MAX_WRAPPERS}")
        else:
            invocation = parse(words)
            command.chain += (invocation,)
            self._opaque(self._effects.run(command, where, simple), command.text)
            self._spend(len(words) + _cost(command))
            first = len(self.pieces)
            if invocation.runs or invocation.values or invocation.facts.runs not in (None, "find"):
                self._run_inner(command, where, simple)
            # A wrapper is part of the commands that it runs, and not a piece of its own.
            is_wrapper = invocation.facts.runs not in (None, "find")
            if not (is_wrapper and any(isinstance(each, Command) for each in self.pieces[first:])):
                self.pieces.insert(first, command)
            if invocation.facts.language:
                self._read_given_code(invocation.facts.language, command, simple)
            if invocation.facts.launches:
                for language, console in launched_consoles(invocation):
                    for text in given_code.texts_of(console, command, self._work):
                        self._read_code(Code(language, text), command, simple)

    def _read_given_code(self, language: str, command: Command, simple: Simple) -> None:
        """Keep a command's code on it, and add the pieces for what the code does."""
        texts = given_code.texts_of(command.chain[-1], command, self._work)
        command.code += tuple(Code(language, text) for text in texts)
        for code in command.code:
            self._read_code(code, command, simple)

    def _read_code(self, code: Code, command: Command, simple: Simple) -> None:
        if reader := given_code.reader_of(code.language):
            self._spend(len(code.text))
            self._code_depth += 1
            if self._code_depth > _MAX_CODE_DEPTH:
                raise PastLimit(f"its code runs code deeper than the limit of {_MAX_CODE_DEPTH}")
            calls = []
            for step in reader(code.text, self._work):
                if isinstance(step, Calls):
                    calls.append(step)
                else:
                    self._step(step, command, simple)
            command.calls += tuple(calls)
            self._code_depth -= 1

    def _step(
        self, step: RunsCode | RunsProgram | UsesFile | Opaque, host: Command, simple: Simple
    ) -> None:
        """Add the pieces for one thing that a command's code does."""
        if isinstance(step, Opaque):
            self.pieces.append(step if step.text else attrs.evolve(step, text=host.text))
            return
        first = len(self.pieces)
        inner = Command(
            self._line,
            host.text,
            host.chain[:-1],
            host.assignments,
            folders=enter(host.folders, step.folder),
            upstream=None if isinstance(step, UsesFile) else host.upstream,
            finder=host.finder,
            may_skip=True,
            within=host,
        )
        self._spend(_cost(inner))
        where = Whereabouts.at(inner.folders)
        if isinstance(step, RunsProgram):
            self._run([Word(text) for text in step.words], inner, where, simple)
        elif isinstance(step, RunsCode) and step.language in dialects.BASH + dialects.WINDOWS:
            self._text_as_script([Word(step.text)], inner, where, step.language)
        elif isinstance(step, RunsCode):
            self._read_code(
                Code(step.language, step.text), attrs.evolve(host, folders=inner.folders), simple
            )
        else:
            path = Word(step.path, glob=step.path if step.glob else None)
            if step.access == "delete":
                words = ("rm", "-r", "--") if step.recursive else ("rm", "--")
                self._run([*map(Word, words), path], inner, where, simple)
            else:
                inner.chain = ()
                inner.redirects = (Redirect("<" if step.access == "read" else ">", path),)
                self.pieces.append(inner)
        if step.lenient:
            self.pieces[first:] = [each for each in self.pieces[first:] if _is_kept(each)]
        for piece in self.pieces[first:]:
            if isinstance(piece, Command):
                piece.lenient |= step.lenient
                piece.text = step.quote or piece.text

    def _run_inner(self, command: Command, where: Whereabouts, simple: Simple) -> None:
        invocation = command.chain[-1]
        facts = invocation.facts
        if invocation.name not in _RUNS_IN_THIS_SHELL:
            where = Whereabouts.at(command.folders)
        if invocation.name == "eval" and [w.text for w in invocation.words[1:]] == [SHELL_SETUP]:
            self._effects.run_setup(simple)
            command.injected = True
            return
        for flag, value in invocation.values:
            if flag.role == "script":
                self._text_as_script([value], command, where)
            elif flag.role in ("code", "rest") and _is_all_computed(value):
                self._opaque(_COMPUTED_PROGRAM, command.text)
        for words in invocation.runs:
            inner = command.copy()
            if facts.runs_later:
                self._effects.has_traps = True
                words = words[:1]  # The others say when, as in `trap 'rm a' EXIT`.
            if facts.feeds or facts.runs == "find":
                words = feed(words, invocation, inner, self._work)
            # Some wrappers also take their command as one string, as in `sudo -s 'a b'`.
            is_text = bool(words) and " " in words[0].text and invocation.has(facts.shell_flags)
            if facts.runs == "script" or is_text:
                self._text_as_script(words, inner, where)
            elif words:
                self._run(words, inner, where, simple)
        if facts.runs not in (None, "find") and not invocation.runs:
            self._find_program(command, where)

    def _find_program(self, command: Command, where: Whereabouts) -> None:
        """Follow a command that takes its program from an argument, a file or its input."""
        invocation = command.chain[-1]
        facts = invocation.facts
        first = next((each.word for each in invocation.arguments if not each.attached), None)
        has_script = any(flag.role == "script" for flag, _ in invocation.values)
        if facts.runs == "shell" and "-c" in invocation.flags:
            self._text_as_script([first] if first else [], command, where)
        elif has_script or invocation.has(facts.unless_flags):
            pass
        elif facts.starts_shell or invocation.has(facts.shell_flags):
            self._follow_input(command, where)
        elif facts.runs not in ("shell", "interpreter"):
            if (facts.remote or facts.feeds) and facts.runs == "script":
                self._follow_input(command, where)
        elif first is None or first.text in _STANDARD_INPUT:
            self._follow_input(command, where)
        elif first.text == PIPE_PATH and self._is_given_setup(command):
            self._effects.run_setup(command.simple)
            command.injected = True
        elif first.text == PIPE_PATH:
            self._opaque(_PRINTED_PROGRAM, command.text)

    def _is_given_setup(self, command: Command) -> bool:
        """Whether the command is `source <(…)`, and what is in the parentheses sets up a shell."""
        is_alone = command.simple and len(command.simple.words) == 2 and not command.redirects
        is_source = command.chain[-1].name == "source" and not command.assignments
        return bool(is_alone and is_source and self._last_output == SHELL_SETUP)

    def _follow_input(self, command: Command, where: Whereabouts) -> None:
        facts = command.chain[-1].facts
        language = facts.language
        text = given_code.in_input(command, self._work) if language else None
        if language and text:
            command.code += (Code(language, text),)
        given = next((r for r in reversed(command.redirects) if r.operator[0] == "<"), None)
        if given and given.operator.startswith("<<"):
            if facts.runs != "interpreter":
                others = tuple(each for each in command.redirects if each is not given)
                # A command in the script can consume the rest of it as its own input.
                reader = attrs.evolve(command, redirects=others, may_skip=True)
                self._text_as_script([given.target], reader, where)
            elif _is_all_computed(given.target):
                self._opaque(_COMPUTED_PROGRAM, command.text)
        elif command.upstream or (given and given.target.text == PIPE_PATH):
            command.runs_input = True
            if language and not has_hole(text or UNKNOWN) and given_code.reader_of(language):
                # The code is read, but allowing the program does not allow what is piped into it.
                command.injected = True
            else:
                self._opaque(_PIPED_PROGRAM, command.text)
        elif facts.runs == "shell" and (
            not given or given.operator == "<&" or given.target.text in _STANDARD_INPUT
        ):
            self._opaque(_GIVEN_PROGRAM, command.text)

    def _text_as_script(
        self, words: list[Word], command: Command, where: Whereabouts, grammar: str | None = None
    ) -> None:
        if command.chain and command.chain[-1].facts.runs == "shell":
            grammar = grammar or command.chain[-1].facts.language
        parts = split_holes(" ".join(word.text for word in words))
        is_computed = any(name != FED_VARIABLE for name in parts[1::2])
        if is_computed:
            self._opaque(_COMPUTED_PROGRAM, command.text)
        if any(name in FIXED_VARIABLES for name, _ in command.assignments):
            self._opaque(_MOVED_PATHS, command.text)
        outer = attrs.evolve(command, injected=command.injected or len(parts) > 1)
        stand_in = "${_}" if is_computed else f"${{{FED_VARIABLE}}}"
        # The script of `eval` shares its shell, in which it may be skipped as a whole.
        is_shared = command.chain and command.chain[-1].name in _RUNS_IN_THIS_SHELL
        where.depth += bool(is_shared)
        self._script(stand_in.join(parts[::2]), outer, where, (grammar or "bash",))
        where.depth -= bool(is_shared)
        where.succeeds = False


def _runs_later(command: Command) -> bool:
    return any(each.facts.runs_later for each in command.chain)


def _is_found_path(text: str) -> bool:
    """Whether a word is a path under a folder that a tool names, with nothing else unknown."""
    rest = text.removeprefix(FOUND_FOLDER).removeprefix(FOUND_PROGRAM)
    return rest.startswith("/") and rest != text and not has_hole(rest)


def _is_kept(piece: Command | Opaque) -> bool:
    """Whether a piece still counts when only what is known is judged."""
    return isinstance(piece, Command) or piece.past_limit


def _is_all_computed(word: Word) -> bool:
    return word.computed and not "".join(split_holes(word.text)[::2]).strip()


def _cost(command: Command) -> int:
    """Roughly what the ops will spend on a command, before they look at the disk."""
    words = len(command.assignments) + len(command.redirects)
    for invocation in command.chain:
        words += len(invocation.values) + len(invocation.operands)
    return words + len(command.folders) + sum(map(len, command.folders)) // 64
