"""Op `shell_reads`: match the commands of a shell line that are known only to read."""

from collections.abc import Callable, Sequence
from typing import Self

import attrs

import toolveto
from toolveto import Call
from toolveto_shell._command import Command
from toolveto_shell._commands import split_commands
from toolveto_shell._environment import may_read_a_secret
from toolveto_shell._invocation import Invocation
from toolveto_shell._permission import (
    has_plain_surroundings,
    is_only_itself,
    is_plain_use,
    is_transparent,
)
from toolveto_shell._read_only import FAMILIES, families_of, forms_for


@toolveto.op("shell_reads")
@attrs.frozen
class ShellReads:
    """A shell line whose commands only read, by the tables of these families of programs."""

    value: tuple[str, ...] = attrs.field()

    splitter = split_commands
    verb = "only reads, with a program in"

    @value.validator
    def _require_known_families(self, _: object, value: tuple[str, ...]) -> None:
        for family in value:
            if family not in FAMILIES:
                raise ValueError(
                    f"{family!r} is not a family of programs. Use one of: {', '.join(FAMILIES)}."
                )

    def matches(self, piece: Command, call: Call, permitting: bool) -> bool:
        if not piece.chain:
            return False
        *wrappers, last = piece.chain
        name, words = _name(last), last.words[1:]
        forms = (form for family in self.value for form in forms_for(family, name, words))
        return (
            any(
                form.covers(words) and (form.takes_computed or is_plain_use(last, ()))
                for form in forms
            )
            and _is_plain(last)
            and all(is_transparent(each) or _is_plain_find(each) for each in wrappers)
            and has_plain_surroundings(piece, ())
            and not may_read_a_secret(piece)
        )

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Callable[[Command], list[int]]:
        positions = {
            family: [at for at, op in enumerate(ops) if family in op.value] for family in FAMILIES
        }

        def look_up(piece: Command) -> list[int]:
            families = families_of(_name(piece.chain[-1])) if piece.chain else ()
            return [at for family in families for at in positions[family]]

        return look_up


def _name(call: Invocation) -> str:
    """The name as written, since a program's other names may have other subcommands."""
    name = call.written.rpartition("/")[2]
    return call.name if name.rstrip("0123456789.") == call.name else name


def _is_plain(call: Invocation) -> bool:
    """Whether the program's description finds no flag in the call that runs or writes."""
    unsafe = {names[0] for names, is_unsafe in call.given if is_unsafe}
    if unsafe == {"-exec"} and call.facts.runs == "find":
        # Its commands are pieces of their own, but a computed word could end one early.
        return is_only_itself(call) and not any(word.computed or word.glob for word in call.words)
    return is_only_itself(call) and not unsafe


def _is_plain_find(call: Invocation) -> bool:
    return call.facts.runs == "find" and _is_plain(call) and is_plain_use(call, ())
