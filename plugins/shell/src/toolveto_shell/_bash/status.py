"""Which commands of a script must have run and succeeded, given that the script did."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from toolveto import Opaque
from toolveto_shell._bash.reader import (
    ALTERNATIVE,
    BRANCH,
    DEFINITION,
    GROUP,
    SUBSHELL,
    SUBSTITUTION,
    Event,
    Simple,
)
from toolveto_shell._bash.words import has_hole

#: What is sure at one point of a script, as bits: the shell's options, then one for each command
#: that has succeeded. Where two ways meet, `&` keeps what is sure on both.
Facts = int
ERREXIT, PIPEFAIL = 1, 2
_OPTIONS = ERREXIT | PIPEFAIL
#: The facts of a point that cannot be reached, which leave those of another way as they are.
_NEVER = -1

_EXIT_WITH_STATUS = re.compile(r"""exit(\s+("\$\?"|\$\?))?""")
_EXIT_WITH_FAILURE = re.compile(r"exit\s+([1-9]\d?|1\d\d|2[0-4]\d|25[0-5])")
_SET_OPTIONS = re.compile(
    r"(\s+[-+]([aefuvxCET]*o\s+(errexit|errtrace|nounset|pipefail|xtrace)|[aefuvxCET]+))+"
)
_SET_OPTION = re.compile(r"([-+])(\w+)(?:\s+(\w+))?")
# These builtins can end the shell with success, or change what a later command or its failure does.
_TAKES_OVER = frozenset(
    ("exit", "exec", "return", "logout", "set", "shopt", "alias", "hash", "enable")
)
_RUNS_A_BUILTIN = ("eval", "trap", "command", "builtin")
_TAKES_OVER_IN_TEXT = re.compile(rf"\b({'|'.join(sorted(_TAKES_OVER))})\b|\(\s*\)|\bfunction\b")


class _Outcome(NamedTuple):
    """What is sure after a command, if it succeeded and if it failed."""

    ok: Facts
    failed: Facts

    @property
    def either(self) -> Facts:
        return self.ok & self.failed


@attrs.define
class _Compound:
    """A compound command: the mark that opened it, and what is inside."""

    mark: str
    parts: list[_Part] = attrs.Factory(list)


_Part = Simple | _Compound | str


def proved(events: Sequence[Event], options: Facts) -> set[int]:
    """The id of each simple command that the script's success proves."""
    if any(isinstance(event, Opaque) for event in events):
        return set()
    simples = [id(event) for event in events if isinstance(event, Simple)]
    positions = {each: at for at, each in enumerate(simples, _OPTIONS.bit_length())}
    facts = _Shell(positions).run(_nested(events), options, guarded=False)
    bits = "" if facts == _NEVER else f"{facts:b}"[::-1]
    return {each for each, at in positions.items() if bits[at : at + 1] == "1"}


def _nested(events: Sequence[Event]) -> list[_Part]:
    """The events as a tree. A substitution's status is lost, so it is left out."""
    opened = [_Compound(GROUP)]
    for event in events:
        if event in (SUBSHELL, SUBSTITUTION, GROUP, BRANCH):
            opened.append(_Compound(str(event)))
        elif event in (")", "}"):
            closed = opened.pop()
            if closed.mark != SUBSTITUTION:
                opened[-1].parts.append(closed)
        elif not isinstance(event, Opaque) and event != ALTERNATIVE:
            opened[-1].parts.append(event)
    return opened[0].parts


def _cut(parts: list[_Part], *operators: str) -> Iterator[tuple[list[_Part], str]]:
    """Each run of parts between these operators, and the operator after it."""
    start = 0
    for at, part in enumerate([*parts, ""]):
        if isinstance(part, str) and part in (*operators, ""):
            if at > start:
                yield parts[start:at], part
            start = at + 1


@attrs.define
class _Shell:
    """One shell process, followed along every way through its commands.

    A command is `guarded` where `set -e` does not apply, as on the left of `&&`.
    """

    _positions: dict[int, int]
    #: What is sure at every place where the shell may end early with success.
    _at_exits: Facts = _NEVER

    def run(self, parts: list[_Part], facts: Facts, *, guarded: bool) -> Facts:
        """What is sure if a shell that runs these commands succeeds."""
        return self._list(parts, _Outcome(facts, facts), guarded).ok & self._at_exits

    def _list(self, parts: list[_Part], last: _Outcome, guarded: bool) -> _Outcome:
        for chain, operator in _cut(parts, ";", "&"):
            if operator == "&":
                last = _Outcome(last.either, _NEVER)
            else:
                last = self._chain(chain, last, guarded)
        return last

    def _chain(self, parts: list[_Part], last: _Outcome, guarded: bool) -> _Outcome:
        before = ""
        for pipeline, after in _cut(parts, "&&", "||"):
            skipped = _Outcome(
                last.ok if before == "||" else _NEVER, last.failed if before == "&&" else _NEVER
            )
            taken = _Outcome(
                _NEVER if before == "||" else last.ok, _NEVER if before == "&&" else last.failed
            )
            ran = self._pipeline(pipeline, taken, guarded or bool(after))
            last, before = _Outcome(ran.ok & skipped.ok, ran.failed & skipped.failed), after
        return last

    def _pipeline(self, parts: list[_Part], last: _Outcome, guarded: bool) -> _Outcome:
        facts = last.either
        if facts == _NEVER:
            return last
        if "!" in parts:
            facts &= self._pipeline([p for p in parts if p != "!"], last, guarded=True).either
            return _Outcome(facts, facts)
        stages = [stage for stage, _ in _cut(parts, "|")]
        if len(stages) == 1:
            return self._command(parts, last, guarded)
        return self._in_subshells(stages if facts & PIPEFAIL else stages[-1:], facts, guarded)

    def _in_subshells(self, scripts: list[list[_Part]], facts: Facts, guarded: bool) -> _Outcome:
        ok = facts
        for script in scripts:
            inner = _Shell(self._positions).run(script, facts, guarded=guarded)
            ok |= inner if inner == _NEVER else inner & ~_OPTIONS
        return _Outcome(ok, _on_failure(facts, guarded))

    def _command(self, parts: list[_Part], last: _Outcome, guarded: bool) -> _Outcome:
        facts = last.either
        command, *redirects = parts
        if isinstance(command, Simple):
            return self._simple(command, last, guarded)
        if isinstance(command, str) or DEFINITION in parts:
            return self._lose_track(facts)  # A function may stand in for any later command.
        if command.mark == SUBSHELL:
            return self._in_subshells([command.parts], facts, guarded)
        if command.mark == GROUP:
            outcome = self._list(command.parts, last, guarded)
            return _Outcome(outcome.ok, outcome.failed & (facts if redirects else _NEVER))
        for chain, _ in _cut(command.parts, ";", "&"):
            facts &= self._chain(chain, _Outcome(facts, facts), guarded=True).either
        return _Outcome(facts, facts)

    def _simple(self, simple: Simple, last: _Outcome, guarded: bool) -> _Outcome:
        facts = last.either
        name = simple.words[0].text if simple.words else ""
        ok = facts | 1 << self._positions[id(simple)]
        if _EXIT_WITH_STATUS.fullmatch(simple.text):
            self._at_exits &= last.ok
            return _Outcome(_NEVER, _NEVER)
        if _EXIT_WITH_FAILURE.fullmatch(simple.text):
            return _Outcome(_NEVER, _NEVER)
        if simple.text.startswith("set ") and _SET_OPTIONS.fullmatch(simple.text, len("set")):
            return _Outcome(_with_options(ok, simple.text), _NEVER)
        if name == "exec" and len(simple.words) > 1:
            self._at_exits &= ok
        elif _takes_over(simple):
            return self._lose_track(facts)
        return _Outcome(ok, _on_failure(facts, guarded))

    def _lose_track(self, facts: Facts) -> _Outcome:
        """Take it that the shell may end here with success, so that nothing later is proved."""
        self._at_exits &= facts
        return _Outcome(facts, facts)


def _on_failure(facts: Facts, guarded: bool) -> Facts:
    return _NEVER if facts & ERREXIT and not guarded else facts


def _with_options(facts: Facts, text: str) -> Facts:
    for sign, letters, name in _SET_OPTION.findall(text):
        options = ERREXIT * ("e" in letters or name == "errexit") | PIPEFAIL * (name == "pipefail")
        facts = facts | options if sign == "-" else facts & ~options
    return facts


def _takes_over(simple: Simple) -> bool:
    if not simple.words:
        return False
    first, *others = simple.words
    if first.splits or first.glob or has_hole(first.text.rpartition("/")[2]):
        return True
    if first.text in _RUNS_A_BUILTIN:
        return any(_TAKES_OVER_IN_TEXT.search(word.text) for word in others)
    if first.text == "shopt":
        return any(word.computed or re.match(r"-\w*o", word.text) for word in others)
    return first.text in _TAKES_OVER and (bool(others) or first.text != "exec")
