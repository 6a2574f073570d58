"""What a command means for those after it: the folder and the shell's variables."""

import os
import re
from collections.abc import Iterable, Iterator

from toolveto import Opaque, Regex
from toolveto_shell._bash.reader import Simple
from toolveto_shell._bash.words import (
    FED,
    FED_VARIABLE,
    TOO_MANY,
    UNKNOWN,
    Word,
    has_hole,
)
from toolveto_shell._command import Command, Folders, Line, Whereabouts, enter
from toolveto_shell._git_targets import may_push_shared_ref, names_only_files
from toolveto_shell._invocation import Invocation
from toolveto_shell._variables import DECLARES, Variables
from toolveto_shell._working_folder import WorkingFolder

#: These variables decide what `~`, `$PWD` and `cd` mean, which the analysis takes as given.
FIXED_VARIABLES = ("HOME", "PWD", "CDPATH", FED_VARIABLE)

_NAMED_FILES = "--named-files"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
WRITE_PATHS_OUT = "Leave that variable alone, and write the paths literally."
_PLAIN_SUBSCRIPT = "Take the command out of the square brackets."

_SETS_ITS_OPERANDS = ("read", "unset", "mapfile", "readarray", "getopts", "let", "printf")
# After these, a name may not run the program or the builtin that it seems to.
_REDEFINES = ("alias", "enable", "hash")
# Where bash expects a variable's name or a number, it runs what is in a subscript.
_EVALUATES_NAMES = frozenset((*DECLARES, *_SETS_ITS_OPERANDS, "test", "[", "[["))
_SUBSCRIPT_RUNS = Regex(r"\w\[[^\]]*(\$\(|`)")
_MAY_BAR_A_FOLDER = ("rm", "rmdir", "mv", "chmod", "chown", "git", "find")
_LOOKS_LIKE_A_FILE = re.compile(r"^\.{1,2}(/|$)|^:?/|/$|\*|[^\d.]\.[A-Za-z]\w{0,4}$")


class Effects:
    """The effects of one line's commands. A method that returns text says why it is opaque."""

    def __init__(self, line: Line, variables: Variables) -> None:
        self._line = line
        self._folder = WorkingFolder(line)
        #: The variables of the shell that is being read.
        self.variables = variables
        #: The functions that the line defines.
        self.functions: set[str] = set()
        self.has_traps = False
        self._just_assigned: list[str] = []
        self._setup_may_recur = False

    def assign(self, assignments: Iterable[tuple[str, Word]], *, surely: bool) -> Opaque | None:
        doubt = None
        for name, value in assignments:
            self._line.variables.setdefault(name, []).append(value)
            self._line.assigned.setdefault(name, []).append(value)
            if surely and not self._setup_may_recur:
                self._just_assigned.append(name)
            else:
                self._may_be_unset(name)
            if name in FIXED_VARIABLES:
                doubt = Opaque(
                    f"it changes {name}, and with it what paths mean", fix=WRITE_PATHS_OUT
                )
            elif _runs_subscript(value.text):
                doubt = Opaque("bash may run the subscript in this value", fix=_PLAIN_SUBSCRIPT)
        return doubt

    def run_setup(self, simple: Simple | None) -> None:
        """Note that the shell runs a tool's setup, which may set any variable."""
        self.variables.forget_all()
        self._setup_may_recur |= bool(simple and simple.repeats)
        for name in self._line.variables:
            self._may_be_unset(name)

    def operator(self, operator: str) -> None:
        """Note an operator. An assignment in a pipeline or a background job does not last."""
        self.variables.operator(operator)
        if operator in ("|", "&"):
            for name in self._just_assigned:
                self._may_be_unset(name)
            self._just_assigned = []

    def fill(self, simple: Simple, where: Whereabouts) -> None:
        """Put the values that are known into a command, and note those that it assigns."""
        variables = self.variables
        is_plain = simple.assignments and not (simple.words or simple.redirects or simple.is_loop)
        if simple.redirects or "$" in simple.text or "`" in simple.text:
            variables.fill(simple, where.current)
        for at, (name, written) in enumerate(simple.assignments):
            value = variables.value_of(written, simple, where.current)
            simple.assignments[at] = name, value
            if not name:
                variables.forget_names_in(simple.text)
            elif is_plain:
                variables.assign(name, value, is_reached=where.is_reached)
                where.succeeds = not value.computed and (not at or where.succeeds)
            elif name != "IFS" or [word.text for word in simple.words[:1]] != ["read"]:
                variables.forget(name)
                if simple.words and name in self._line.variables:
                    self._may_be_unset(name)

    def run(self, command: Command, where: Whereabouts, simple: Simple) -> Opaque | None:
        """Apply the innermost invocation of a command."""
        invocation = command.chain[-1]
        name, facts = invocation.name, invocation.facts
        for flag, value in invocation.values:
            if flag.role == "folder":
                command.folders = enter(command.folders, value.text)
        if facts.remote:
            command.folders = (UNKNOWN,)
        if facts.files_imply and self._is_given_files(invocation, command.folders):
            invocation.flags.add(facts.files_imply)
        if facts.named_files_with:
            invocation.flags.discard(_NAMED_FILES)
            if names_only_files(command):
                invocation.flags.add(_NAMED_FILES)
        for given, implied in facts.shared_refs_imply.items():
            if given in invocation.flags and may_push_shared_ref(command):
                invocation.flags.add(implied)
        command.transfers_before = None if simple.repeats else len(self._line.transfers)
        if facts.brings or (facts.brings_with and invocation.has(facts.brings_with)):
            self._line.transfers.append(command)
        is_direct = invocation.words is simple.words
        if simple.output and is_direct and not self.functions & {invocation.written, "*"}:
            from toolveto_shell._known_output import printed_by

            output = printed_by(command, repositories_unchanged=self._folder.repositories_unchanged)
            self._line.outputs[simple.output] = output
        if facts.makes_folders and is_direct:
            self._folder.make_folders(command, where, simple)
        if name in ("cd", "pushd", "popd"):
            self._folder.change(invocation, where, simple)
        elif name in _EVALUATES_NAMES:
            return self._set_variables(invocation, where, is_direct and not simple.redirects)
        elif name in ("exit", "set") and is_direct and name not in self.functions:
            _note_exits(invocation, where, simple)
        elif name in _REDEFINES:
            self.functions.add("*")
        elif name == "wait" and invocation.given:
            self.variables.lose_track()
        elif name in _MAY_BAR_A_FOLDER:
            self._folder.note_removals(command, where, is_direct)
        return None

    def _set_variables(
        self, invocation: Invocation, where: Whereabouts, is_direct: bool
    ) -> Opaque | None:
        words = [each.word for each in invocation.operands] + [v for _, v in invocation.values]
        texts = [word.text for word in words]
        if any(map(_runs_subscript, texts)):
            return Opaque("bash may run the subscript in one of its words", fix=_PLAIN_SUBSCRIPT)
        name = invocation.name
        if name == "printf" and not any(word.could_be_flag for word in invocation.words[1:2]):
            texts = [value.text for _, value in invocation.values]
        if name in DECLARES and (invocation.given or name == "readonly"):
            self.variables.lose_track()  # A variable may now be constant, or stand for another.
        if name in (*DECLARES, *_SETS_ITS_OPERANDS):
            for text in texts:
                variable, equals, value = text.partition("=")
                if (
                    name in ("export", "declare")
                    and is_direct
                    and value
                    and variable.isidentifier()
                ):
                    self.variables.assign(variable, Word(value), is_reached=where.is_reached)
                elif name == "export" and not equals and variable.isidentifier():
                    self._line.variables.setdefault(variable, [Word(UNKNOWN)])
                else:
                    self.variables.forget(variable)
                    self.variables.forget_names_in(text if name == "let" else variable)
                    self._may_be_unset(variable)
                    self._line.assigned.setdefault(variable, []).append(Word(UNKNOWN))
            if name == "read" and "-a" in invocation.flags:
                self.variables.lose_track()  # The array's name may be attached to the flag.
        declared = assignments_in(texts if name in DECLARES else ())
        return self.assign(filter(None, declared), surely=False)

    def _is_given_files(self, invocation: Invocation, places: Folders) -> bool:
        """Whether it has a second operand or one that looks like a file, as `git checkout` may."""
        texts = [each.word.text for each in invocation.arguments if each.after is None]
        if not invocation.arguments or invocation.has(invocation.facts.unless_flags):
            return False
        last = invocation.arguments[-1].word.text
        if len(texts) > 1 or FED in last or _LOOKS_LIKE_A_FILE.search(last):
            return True
        return TOO_MANY in places or any(map(os.path.lexists, self._folder.paths(places, last)))

    def _may_be_unset(self, name: str) -> None:
        self._line.variables.setdefault(name, []).append(Word(UNKNOWN))


def _note_exits(invocation: Invocation, where: Whereabouts, simple: Simple) -> None:
    """Apply `set -e`, or an `exit` after `cd … ||`. With either, the line ends if a `cd` fails."""
    texts = [word.text for word in invocation.words[1:]]
    if invocation.name == "exit":
        if where.unless_failed and not where.depth and not simple.redirects:
            where.is_reached = True
            where.change(where.unless_failed, surely=True)
    elif any(text.startswith("+") or has_hole(text) for text in texts):
        where.exits_on_error = False
    elif simple.outermost and where.is_reached and "--" not in texts:
        where.exits_on_error |= "-e" in invocation.flags or "errexit" in texts


def _runs_subscript(text: str) -> bool:
    return "[" in text and _SUBSCRIPT_RUNS.search(text)


def assignments_in(texts: Iterable[str]) -> Iterator[tuple[str, Word] | None]:
    """Each `NAME=value` as a pair, and None for any other text."""
    for text in texts:
        found = _ASSIGNMENT.match(text)
        yield (found[1], Word(text[found.end() :])) if found else None
