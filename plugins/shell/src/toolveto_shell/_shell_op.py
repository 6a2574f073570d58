"""Op `shell`: match the commands of a shell line by program, subcommands and flags."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_shell._command import Command
from toolveto_shell._commands import split_commands
from toolveto_shell._pattern import Pattern, compile_value
from toolveto_shell._pattern_index import PatternIndex
from toolveto_shell._scratch import Scratch
from toolveto_shell._shown_output import is_shown
from toolveto_shell._success import why_idle, why_unproved

_ANY_PROGRAM = "*"


@toolveto.op("shell")
@attrs.frozen
class Shell:
    """A shell line that runs this command, however it is spelt."""

    value: tuple[str, ...]
    #: When permitting, the command may have no flags or operands beyond the value's.
    exact: bool = False
    #: When permitting, the command must start with the value's own words, in their order.
    as_written: bool = False
    #: When restricting, the command's output must be able to reach whoever ran the line.
    shown: bool = False
    #: Do not match a command that works wholly in a scratch folder.
    except_scratch: bool = False
    #: Further branches for which `--to-main` stands in a value.
    main_branches: tuple[str, ...] = ()
    _scratch: Scratch | None = attrs.field(init=False, repr=False)
    _by_program: dict[str, list[Pattern]] = attrs.field(init=False, repr=False)

    splitter = split_commands
    verb = "runs"

    @_by_program.default
    def _compile(self) -> dict[str, list[Pattern]]:
        by_program: dict[str, list[Pattern]] = {}
        for value in (*self.value, *self._for_main_branches()):
            for pattern in compile_value(value):
                name = _ANY_PROGRAM if "*" in pattern.program else pattern.program
                by_program.setdefault(name, []).append(pattern)
        return by_program

    def _for_main_branches(self) -> Iterator[str]:
        for name in self.main_branches:
            refspecs = "|".join(start + name for start in ("", "*:", "*heads/"))
            pushes = (value for value in self.value if "--to-main" in value)
            yield from (value.replace("--to-main", shlex.quote(refspecs)) for value in pushes)

    @_scratch.default
    def _find_scratch(self) -> Scratch | None:
        return Scratch(toolveto.policy_files()) if self.except_scratch else None

    def matches(self, piece: Command, call: Call, permitting: bool) -> bool | Opaque:
        answer: bool | Opaque = False
        for name in _names(piece):
            for pattern in self._by_program.get(name, ()):
                found = self._permits(pattern, piece) if permitting else pattern.found_in(piece)
                if found and self.shown and not permitting and not is_shown(piece):
                    return False
                if found and self._scratch and self._scratch.has_command(piece):
                    return False
                if found is True:
                    return True
                answer = answer or found
        if permitting and piece.within:
            # Whoever permits a program's code permits what that code does.
            return self.matches(piece.within, call, permitting)
        return not piece.lenient and answer

    def culprit(self, piece: Command, call: Call) -> tuple[str, str] | None:
        """What pipes into the command, if a value asks for a pipe."""
        if piece.upstream:
            patterns = (each for name in _names(piece) for each in self._by_program.get(name, ()))
            if any(each.upstream and each.found_in(piece) is True for each in patterns):
                return "piped from", piece.upstream.text
        return None

    def _permits(self, pattern: Pattern, piece: Command) -> bool:
        is_permitted = pattern.permits(piece, self.exact)
        return is_permitted and (not self.as_written or pattern.starts(piece, self.exact))

    def unproved(self, piece: Command, call: Call) -> str | None:
        patterns = (each for name in _names(piece) for each in self._by_program.get(name, ()))
        # A value that names `--dry-run` asks for just that.
        wanted = [each.chain[-1] for each in patterns if each.found_in(piece) is True]
        asked_for = {
            word for each in wanted for words in (*each.flags, each.operands) for word in words
        }
        return why_unproved(piece) or (why_idle(piece, asked_for) if piece.chain else None)

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Callable[[Command], list[int]]:
        return PatternIndex(
            (position, pattern)
            for position, each in enumerate(ops)
            for patterns in each._by_program.values()
            for pattern in patterns
        ).find


def _names(command: Command) -> list[str]:
    return [*(call.name for call in command.chain), _ANY_PROGRAM]
