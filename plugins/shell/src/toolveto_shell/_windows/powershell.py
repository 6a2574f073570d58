"""Reading PowerShell into simple commands, by following what its variables and pipes may hold."""

import collections
import contextlib
import fnmatch
import itertools
import posixpath
import re
from collections.abc import Iterator

import attrs

from toolveto import Opaque
from toolveto_shell._bash.lexer import Unreadable
from toolveto_shell._bash.reader import (
    BRANCH,
    DEFINITION,
    SUBSHELL,
    Event,
    Redirect,
    Simple,
    Spelling,
)
from toolveto_shell._bash.words import UNKNOWN, Word, has_hole
from toolveto_shell._limits import Budget, PastLimit
from toolveto_shell._places import SOME_NAME
from toolveto_shell._windows.cmd import expand_variables
from toolveto_shell._windows.paths import as_argument, as_path, environment
from toolveto_shell._windows.syntax import TOO_DEEP, Node, parse
from toolveto_shell._windows.translation import (
    NOT_KNOWN,
    Argument,
    Binding,
    Value,
    bind,
    is_switch,
    program,
    split_arguments,
    tables,
)

_FIX_SYNTAX = "Correct its syntax, or split it into simpler commands."
_CONSTANTS = {
    "true": "True",
    "false": "False",
    "null": "",
    "pwd": ".",
    "profile": "~/Documents/PowerShell/Microsoft.PowerShell_profile.ps1",
}
# A script block, whose commands were judged where it was written.
_BLOCK = Value.of(UNKNOWN)
_SCOPE = re.compile(r"^(?:global|script|local|private|using|variable):")
_MODULE = re.compile(r"^Microsoft\.PowerShell\.\w+\\", re.IGNORECASE)
_SETS_VARIABLES = re.compile(r"(?:set|new|clear|remove)-variable|set|sv|nv|clv|rv|\.")
_EXIT_WITH_STATUS = re.compile(r"[;\n]\s{0,9}exit {1,9}\$LASTEXITCODE[;\s]{0,9}\Z", re.IGNORECASE)
# These are functions of PowerShell's own.
_CHANGES_FOLDER = re.compile(r"cd(\.\.|[\\~])|([a-z]:)", re.IGNORECASE)
_RUN_ONCE = ("if", "try")
_JUMPS_OR_DEFINES = ("exit", "return", "break", "continue", "function", "filter", "trap")
_OWN_PATH = ("fullname", "path", "pspath", "providerpath")
_RUNS_TEXT = ("scriptblock::create", "::invokescript", "::newscriptblock", "::addscript")
_NEEDS_PERMISSION = [("", Word(UNKNOWN))]


def read(source: str, work: Budget) -> list[Event]:
    """A script's events in order. PowerShell runs nothing of a script that does not parse."""
    reader = _Reader(work)
    try:
        if "\0" in source:
            raise Unreadable("it has a NUL character")
        reader.script(source, is_whole=True)
    except Unreadable as error:
        why = f"it does not parse as PowerShell ({error})"
        reader.events.append(Opaque(why, source, fix=_FIX_SYNTAX))
    except RecursionError:
        raise PastLimit(TOO_DEEP) from None
    # After a definition, the script's success proves nothing of its commands.
    return [DEFINITION, ";", *reader.events] if reader.hides_status else reader.events


class _Reader:
    """One pass over a script's tree."""

    def __init__(self, work: Budget) -> None:
        self.events: list[Event] = []
        self.hides_status = False
        self._work = work
        self._variables: dict[str, Value] = {}
        #: What each variable held before each assignment in the open branches.
        self._earlier: list[tuple[str, Value]] = []
        self._assignments: collections.Counter[str] = collections.Counter()
        #: Variables that a function may set at any time.
        self._shared: set[str] = set()
        self._aliases: dict[str, str] = {}
        self._depth = 0
        self._repeats = False

    def script(self, source: str, *, is_whole: bool = False) -> None:
        statements = parse(source)
        if is_whole and statements and statements[-1].text == "exit":
            # This only passes on the status of the program before it.
            statements = statements[:-2] if _EXIT_WITH_STATUS.search(source) else statements
        pending = statements.copy()
        while pending:
            node = pending.pop()
            pending += node.parts
            if node.kind == "assignment" or node.text in ("foreach", "param"):
                targets = node.parts if node.text == "param" else node.parts[:1]
                self._assignments.update(_key(each) for one in targets for each in _targets(one))
        self._statements(statements)

    # Statements

    def _statements(self, nodes: list[Node]) -> Value:
        values = []
        before = ";"
        for node in nodes:
            if node.kind == "operator":
                self.events.append(before := node.text)
                continue
            first = len(self.events)
            with self._branch() if before in ("&&", "||") and node.kind != "pipeline" else _AS_IS:
                values.append(self._pipeline(node) if node.kind == "pipeline" else self._of(node))
            if len(self.events) == first:
                self.events += [BRANCH, "}"]  # It runs nothing, but has a status of its own.
        return self._together(values)

    @contextlib.contextmanager
    def _branch(self, *, repeats: bool = False, is_sure: bool = False) -> Iterator[None]:
        """Read what may not run, or may run again and later than it is written."""
        first, earlier, repeated = len(self.events), len(self._earlier), self._repeats
        self.events.append(BRANCH)
        self._depth += 1
        self._repeats |= repeats
        if repeats:
            self._work.spend(len(self._variables))
            for name in [each for each in self._variables if self._assignments[each] > 1]:
                self._set(name, self._together([self._variables[name], NOT_KNOWN], is_choice=True))
        yield
        self._depth -= 1
        self._repeats = repeated
        self._work.spend(len(self._earlier) - earlier)
        for name, old in () if is_sure else self._earlier[earlier:]:
            self._variables[name] = self._together([self._get(name), old], is_choice=True)
        if any(not isinstance(event, str) for event in self.events[first:]):
            self._work.spend((len(self.events) - first) // 64)
            self.events.append("}")
        else:
            del self.events[first:]

    def _keyword(self, node: Node) -> None:
        self.hides_status |= node.text in _JUMPS_OR_DEFINES
        parts = node.parts
        if node.text == "param":
            for part in parts:
                self._of(part)
            for target in (each for part in parts for each in _targets(part)):
                self._set(_key(target), NOT_KNOWN)
        elif node.text == "foreach":
            items = attrs.evolve(self._of(parts[1]), is_choice=True)
            with self._branch(repeats=True):
                for target in _targets(parts[0]):
                    self._set(_key(target), items)
                self._statements(parts[2].parts)
        elif node.text in _RUN_ONCE:
            for part in parts:
                with self._branch():
                    self._statements(part.parts)
        else:
            with self._branch(repeats=True):
                self._set("_", NOT_KNOWN)
                self._statements(parts)

    def _assign(self, node: Node) -> Value:
        left, operator, right = node.parts
        value = self._of(right)
        targets = _targets(left)
        if left.kind != "variable":
            self._of(left)
        old = self._get(_key(left))
        if operator.text == "+=" and len(old.words) > 1 and not old.is_choice:
            value = self._together([old, value])
        elif operator.text != "=" or len(targets) != 1:
            olds = [self._get(_key(each)) for each in targets]
            value = self._together([*olds, value, NOT_KNOWN], is_choice=True)
        if not targets:  # A property or an element, which may be a file's or a setting.
            self._forget_all()
            self._add(Simple(node.text, assignments=_NEEDS_PERMISSION))
        for target in targets:
            name = _key(target)
            if target.text.lower().startswith(("script:", "global:")):
                self._shared.add(name)
            if name != "null":
                self._set(name, value)
            if name.startswith("env:"):
                self._add(Simple(node.text, assignments=[(name[4:].upper(), Word(value.text))]))
            elif name[1:2] == ":":
                self._add(Simple(node.text, redirects=[Redirect(">", as_path(target.text))]))
            elif ":" in name or name.startswith("ps"):  # As in $function:ls and $PSEmailServer.
                self.hides_status = True
                self._add(Simple(node.text, assignments=_NEEDS_PERMISSION))
        return value

    def _get(self, name: str) -> Value:
        if value := self._variables.get(name):
            is_shared = name in self._shared
            return self._together([value, NOT_KNOWN], is_choice=True) if is_shared else value
        if name == "home" or name.startswith("env:"):
            return Value.of(environment(name.removeprefix("env:")))
        return Value.of(_CONSTANTS.get(name, UNKNOWN))

    def _set(self, name: str, value: Value) -> None:
        self._earlier.append((name, self._get(name)))
        self._variables[name] = value

    def _forget_all(self, *, only_relative: bool = False) -> None:
        self._work.spend(len(self._variables))
        for name, value in self._variables.items():
            is_relative = value.is_found or any(word.text[:1] == "." for word in value.words)
            if is_relative or not only_relative:
                self._variables[name] = self._together([value, NOT_KNOWN], is_choice=True)

    def _add(self, simple: Simple) -> None:
        simple.repeats, simple.outermost = self._repeats, not self._depth
        self.events.append(simple)

    # Expressions

    def _together(self, values: list[Value], *, is_choice: bool = False) -> Value:
        if len(values) == 1:
            return values[0]
        words = [word for value in values for word in value.words]
        self._work.spend(len(words))
        is_choice = is_choice or any(value.is_choice for value in values)
        return Value(
            tuple({word.text: word for word in words}.values() if is_choice else words),
            is_choice,
            any(value.is_found for value in values),
            any(value.is_deep for value in values),
        )

    def _joined(self, values: list[Value], separator: str = "") -> Value:
        choices = [
            [word.text for word in each.words] if each.is_choice or each.is_found else [each.text]
            for each in values
        ]
        words = []
        for parts in itertools.product(*choices):
            self._work.spend(1 + (len(parts) + sum(map(len, parts))) // 16)
            words.append(Word(separator.join(parts)))
        return Value(tuple(words), len(words) > 1, any(each.is_found for each in values))

    def _of(self, node: Node) -> Value:
        """An expression's value. The commands in it become events."""
        match node.kind:
            case "text":
                return Value.of(node.text)
            case "string":
                return self._joined([self._of(part) for part in node.parts])
            case "variable":
                if node.text[1:2] == ":":  # ${C:\file} is that file's text.
                    self._effect(f"${{{node.text}}}", [Word("cat"), as_path(node.text)])
                return self._get(_key(node))
            case "splat":
                return Value((Word(UNKNOWN, splits=True),))
            case "array":
                return self._together([self._of(part) for part in node.parts])
            case "group" | "table":
                with self._branch(is_sure=True):
                    value = self._statements(node.parts)
                return value if node.kind == "group" else NOT_KNOWN
            case "block":
                self._block(node, NOT_KNOWN)
                return _BLOCK
            case "assignment":
                return self._assign(node)
            case "keyword":
                self._keyword(node)
            case "command":
                self._command(node, None)
            case "method":
                return self._method(node)
            case _:
                return self._computed(node, [self._of(part) for part in node.parts])
        return NOT_KNOWN

    def _computed(self, node: Node, values: list[Value]) -> Value:
        if node.kind == "property" and values[1].text.lower() in _OWN_PATH:
            return values[0]
        if node.kind == "type" and values and not node.text.endswith(")"):
            if node.text not in tables().pure_types:  # A cast can open a file.
                self._effect(f"[{node.text}]", [Word(f"[{node.text}]")])
            is_path = node.text in ("string", "io.fileinfo", "io.directoryinfo")
            return values[0] if is_path else NOT_KNOWN
        if node.text == "+" and node.kind == "operation":
            is_array = len(values[0].words) != 1 or node.parts[0].kind == "group"
            return self._together([*values, NOT_KNOWN]) if is_array else self._joined(values)
        return NOT_KNOWN

    def _block(self, node: Node, item: Value) -> None:
        outer_item = self._get("_")
        with self._branch(repeats=True):
            self._variables["_"] = attrs.evolve(item, is_choice=True)
            self._statements(node.parts)
        self._variables["_"] = outer_item

    def _effect(self, text: str, words: list[Word]) -> None:
        with self._branch():
            self._add(program(text, words, [], in_cmd=False))

    def _method(self, node: Node) -> Value:
        target, member, *arguments = [self._of(part) for part in node.parts]
        owner = node.parts[0].text if node.parts[0].kind == "type" else ""
        name = member.text.lower()
        full, text = f"{owner}::{name}", f"[{owner}]{node.text}" if owner else node.text
        meanings = tables().methods.items()
        means = next((to for glob, to in meanings if fnmatch.fnmatchcase(full, glob)), None)
        first, second, *_ = *arguments, NOT_KNOWN, Value(())
        if full in _RUNS_TEXT:
            self._run_text(text, first.text, ())
        elif full == "diagnostics.process::start":
            self._effect(text, [Word(first.text), *split_arguments(second.text)])
        elif full == "io.path::combine":
            return self._joined(arguments, "/")
        elif full == "io.path::gettemppath":
            return Value.of(f"{environment('temp')}/")
        elif full == "environment::getfolderpath":
            return Value.of(environment(first.text))
        elif means or (name == "delete" and not owner):
            paths = [first, second] if means else [target]
            words: list[Word] = []
            for each in (means or ("rm -r 0" if arguments else "rm 0")).split():
                given = paths[int(each)].words if each.isdigit() else None
                words += [as_path(word.text) for word in given] if given else [Word(each)]
            self._effect(text, words)
        elif owner not in tables().pure_types and (owner or name not in tables().pure_methods):
            self.hides_status = True
            self._effect(text, [Word(full)])
        return NOT_KNOWN

    # Commands

    def _pipeline(self, node: Node) -> Value:
        first, *others = node.parts
        if first.kind == "command":
            value = self._command(first, None)
        else:
            value = self._of(first)
            if others:
                redirects = self._redirects(others)
                self._add(Simple(node.text, [Word("echo"), *value.words], redirects=redirects))
        for stage in others:
            if stage.kind == "command":
                self.events.append("|")
                value = self._command(stage, value)
        return value

    def _redirects(self, nodes: list[Node]) -> list[Redirect]:
        return [
            Redirect(node.text, as_path(word.text or "/dev/null"))
            for node in nodes
            if node.kind == "redirect" and node.parts
            for word in self._of(node.parts[0]).words
        ]

    def _command(self, node: Node, piped: Value | None) -> Value:
        operator = node.parts[0].text if node.parts[0].kind == "operator" else ""
        head, *rest = node.parts[bool(operator) :]
        called = self._of(head)
        written = _MODULE.sub("", called.text)
        written = self._aliases.get(written.lower(), written)
        if moves := _CHANGES_FOLDER.fullmatch(written):
            written, rest = "Set-Location", [Node("text", moves[1] or moves[2]), *rest]
        name = tables().cmdlet_names.get(written.lower())
        cmdlet = tables().cmdlets[name] if name else None
        takes_items = cmdlet and (cmdlet.runs == "blocks" or cmdlet.gives == "some")
        nodes = [each for each in rest if each.kind != "redirect"]
        arguments = [self._argument(each, piped if takes_items else None) for each in nodes]
        redirects = self._redirects(rest)
        if operator == "." or _SETS_VARIABLES.fullmatch(written.lower()):
            self._forget_all()
            self.hides_status = True
        if called is _BLOCK:
            self._add(Simple(node.text, redirects=redirects))
            return NOT_KNOWN
        words = [Word(written), *itertools.chain(*map(_native_words, nodes, arguments))]
        is_cmds = written.lower() in tables().cmd_by_name and _has_switch_and_operand(words[1:])
        if name and cmdlet and not is_cmds:
            binding = bind(name, arguments)
            if written.lower() not in cmdlet.shadows or _is_meant(binding, words, piped):
                simple = Simple(node.text, words, redirects=redirects)
                return self._cmdlet(binding, simple, arguments, piped)
        self._add(program(node.text, words, redirects, in_cmd=is_cmds))
        return NOT_KNOWN

    def _argument(self, node: Node, item: Value | None) -> Argument:
        if node.kind == "parameter":
            return Argument(node.text, self._of(node.parts[0]) if node.parts else None)
        if node.kind == "verbatim":
            return Argument(None, Value(tuple(split_arguments(expand_variables(node.text)))))
        if node.kind == "block" and item:
            self._block(node, item)
            return Argument(None, _BLOCK)
        return Argument(None, self._of(node))

    def _cmdlet(
        self, binding: Binding, simple: Simple, arguments: list[Argument], piped: Value | None
    ) -> Value:
        """Add a cmdlet's command, which comes with the words that were written."""
        cmdlet, written = binding.cmdlet, simple.words
        if binding.words("variable"):
            self._forget_all()
        if cmdlet.means in ("cd", "pushd", "popd"):
            self._forget_all(only_relative=True)
        paths = binding.paths(piped)
        self._work.spend(len(paths))
        full = binding.spelling()
        if not cmdlet.positions:
            full.words = [Word(binding.name), *written[1:]]
        simple.spellings = (Spelling(written), full)
        simple.words = binding.posix(paths, piped)
        if cmdlet.runs == "text":
            text = (binding.named("Command") or piped or NOT_KNOWN).text
            is_piped = bool(piped and not binding.named("Command"))
            self._run_text(simple.text, text, simple.spellings, is_piped=is_piped)
            if not simple.redirects:
                return NOT_KNOWN
            simple.words = [Word("echo")]
        elif cmdlet.runs == "program":
            self._start(binding, simple)
            return NOT_KNOWN
        elif cmdlet.runs == "alias":
            alias, value = (binding.named(each) or NOT_KNOWN for each in cmdlet.positions)
            self._aliases[alias.text.lower()] = value.text
            self.hides_status = True
        elif cmdlet.runs == "blocks":
            # Anything but a block names a member, which may be a method.
            members = [each.value for each in arguments if each.value and each.value is not _BLOCK]
            full.is_exact &= not members
            if piped and any(each.text.lower() == "delete" for each in members):
                simple.words = [Word("rm"), Word("-r"), *(as_path(w.text) for w in piped.words)]
        if not cmdlet.means:
            simple.words, simple.spellings = full.words, (Spelling(written),)
        # The other program's flags are not these, so `rm -Force` must not be read as `rm -r`.
        name = simple.words[0].text
        simple.spellings = tuple(
            each for each in simple.spellings if each.words[0].text.lower() != name.lower()
        )
        self._add(simple)
        return self._output(binding, paths, written, piped)

    def _output(
        self, binding: Binding, paths: list[Word], written: list[Word], piped: Value | None
    ) -> Value:
        texts = [value for each, value in binding.given if each.role == "text"]
        match binding.cmdlet.gives:
            case "paths" if paths or texts:
                return Value(tuple(paths), is_found=True) if paths else self._together(texts)
            case "children" if not binding.named("Name"):
                is_filtered = bool(binding.words("filter"))
                words = (
                    each if each.glob or is_filtered else as_path(posixpath.join(each.text, "*"))
                    for each in paths
                )
                is_deep = bool(binding.named("Recurse") or binding.named("Depth"))
                return Value(tuple(words), is_found=True, is_deep=is_deep)
            case "joined" if texts and not piped:
                return self._joined([attrs.evolve(each, is_choice=True) for each in texts], "/")
            case "some" if piped:
                texts_left = (re.sub(r"(?<![^/])\*$", SOME_NAME, each.text) for each in piped.words)
                return attrs.evolve(piped, words=tuple(map(Word, texts_left)))
            case "input" if piped:
                given = [word.text.lower() for word in written[1:]]
                if not any(each.startswith("-exp") for each in given) or "fullname" in given:
                    return piped
        return NOT_KNOWN

    def _run_text(
        self, quote: str, text: str, spellings: tuple[Spelling, ...], *, is_piped: bool = False
    ) -> None:
        self.hides_status = True
        if has_hole(text):
            self._forget_all()
            words = ["pwsh", "-"] if is_piped else ["pwsh", "-Command", text]
            self._add(Simple(quote, list(map(Word, words)), spellings=spellings))
            return
        self._work.spend(len(text))
        self._add(Simple(quote, [Word("echo")], spellings=spellings))
        self.events.append(";")
        with self._branch():
            self.script(text)

    def _start(self, binding: Binding, simple: Simple) -> None:
        file = Word((binding.named("FilePath") or NOT_KNOWN).text)
        given = split_arguments((binding.named("ArgumentList") or Value(())).text)
        for operator, role in ((">", "output"), ("<", "input")):
            simple.redirects += [Redirect(operator, as_path(w.text)) for w in binding.words(role)]
        started = program(simple.text, [file, *given], simple.redirects, in_cmd=False)
        simple.spellings[-1].is_exact = False  # It may run as another user, or in the background.
        started.spellings = (*simple.spellings, *started.spellings)
        self.events.append(SUBSHELL)
        if folder := binding.named("WorkingDirectory"):
            self._add(Simple(simple.text, [Word("cd"), as_path(folder.text)]))
            self.events.append("&&")
        self._add(started)
        self.events.append(")")


_AS_IS = contextlib.nullcontext()


def _key(variable: Node) -> str:
    name = _SCOPE.sub("", variable.text.lower())
    return "_" if name == "psitem" else name


def _targets(node: Node) -> list[Node]:
    """The variables that an assignment to this expression sets."""
    if node.kind in ("array", "type"):
        parts = node.parts if node.kind == "array" else node.parts[:1]
        return [each for part in parts for each in _targets(part)]
    return [node] if node.kind == "variable" else []


def _native_words(node: Node, argument: Argument) -> list[Word]:
    """What a program that is no cmdlet receives for one argument."""
    value = argument.value
    if value is None or argument.name:
        return [Word(f"-{argument.name}:{value.text}" if value else f"-{argument.name}")]
    if node.kind == "block":
        return [Word(node.text)]
    if node.kind == "array" and ", " not in node.text:
        return [Word(",".join(word.text for word in value.words))]
    if value.is_choice and len(value.words) > 1:
        # Any one of them may be the first, so none is. They stay as paths that it may use.
        return [Word(UNKNOWN), *map(as_argument, value.words)]
    return list(value.words)


def _has_switch_and_operand(words: list[Word]) -> bool:
    return any(map(is_switch, words)) and not all(map(is_switch, words))


def _is_meant(binding: Binding, words: list[Word], piped: Value | None) -> bool:
    """Whether an alias such as `rm` means its cmdlet here, and not the program of that name."""
    given = [word.text for word in words[1:]]
    if any(
        each[:2] == "--" or (len(each) == 2 and each[0] == "-" != each[1] != "r") for each in given
    ):
        return False
    return binding.is_understood and bool(binding.cmdlet.positions or piped or not given)
