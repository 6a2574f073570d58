"""Whether what a command prints may reach whoever ran the line. In doubt, it may."""

import re
from collections.abc import Iterator

from toolveto_shell._bash.lexer import PIPE_PATH
from toolveto_shell._bash.reader import BRANCH, GROUP, SUBSHELL, SUBSTITUTION, Event, Simple
from toolveto_shell._bash.words import UNKNOWN
from toolveto_shell._command import Command
from toolveto_shell._effects import assignments_in
from toolveto_shell._invocation import Invocation
from toolveto_shell._variables import DECLARES

# Whatever the program, these flags take a secret in order to use it.
_SECRET_FLAGS = ("--password-stdin", "--with-token", "--password", "--token", "--api-key")
# Following output costs a pass over the line for each step, so a line gets only so many.
_MOST_STEPS = 64


def is_shown(command: Command) -> bool:
    line = command.line
    if _Follower not in line.cache:
        line.cache[_Follower] = _Follower([p for p in line.pieces if isinstance(p, Command)])
    follower: _Follower = line.cache[_Follower]
    return follower.shows_output(command)


class _Follower:
    """Follows output through one line's pipes, substitutions and variables."""

    def __init__(self, commands: list[Command]) -> None:
        self._commands = commands
        self._steps = 0
        self._shown: dict[Command, bool] = {}
        self._traces = any(map(_traces, (call for each in commands for call in each.chain)))

    def shows_output(self, command: Command) -> bool:
        if command not in self._shown:
            self._shown[command] = True  # Output that leads back to itself is in doubt.
            self._steps += 1
            self._shown[command] = self._steps > _MOST_STEPS or self._follow(command)
        return self._shown[command]

    def _follow(self, command: Command) -> bool:
        simple, script = command.simple, command.script
        if not (simple and script):
            return True
        outputs = [each for each in simple.redirects if each.takes_output]
        if outputs:
            return outputs[-1].target.text != "/dev/null"
        at = next(n for n, event in enumerate(script.events) if event is simple)
        before, after = script.events[:at], script.events[at + 1 :]
        if after[:1] == ["|"]:
            reader = after[1] if after[1:] else None
            return not isinstance(reader, Simple) or self._shows_what_it_gets(reader)
        if self._traces or next(_unpaired(reversed(before), -1), None) != SUBSTITUTION:
            return True
        rest = iter(after)
        next(_unpaired(rest, 1), None)
        user = next(_at_this_depth(rest), None)
        if not isinstance(user, Simple) or simple.text not in user.text or ">(" in user.text:
            return True
        return self._shows_substitution(user)

    def _shows_substitution(self, user: Simple) -> bool:
        assigned = list(user.assignments)
        for command in self._commands_of(user):
            assigned += command.assignments
            words = command.chain[-1].words if command.chain else []
            if command.chain and command.chain[-1].name in DECLARES:
                assigned += filter(None, assignments_in(word.text for word in words))
                words = []
            given = (*words, *(each.target for each in command.redirects))
            is_given = any(word.computed or PIPE_PATH in word.text for word in given)
            if is_given and self._shows_input(command):
                return True
        if user.words and not self._commands_of(user):
            return True
        return any(self._shows_variable(name, user) for name, v in assigned if UNKNOWN in v.text)

    def _shows_variable(self, name: str, setter: Simple) -> bool:
        if any(_lists_variables(each.chain[-1]) for each in self._commands if each.chain):
            return True
        mention = re.compile(rf"\b{re.escape(name)}\b(?!=)")
        scripts = dict.fromkeys(each.script for each in self._commands if each.script)
        for event in (event for script in scripts for event in script.events):
            if isinstance(event, Simple):
                texts = (event.text, *(each.target.text for each in event.redirects))
                is_export = [word.text for word in event.words] == ["export", name]
                is_used = not is_export and any(map(mention.search, texts))
                if is_used and (event is setter or self._shows_what_it_gets(event)):
                    return True
        return False

    def _shows_what_it_gets(self, simple: Simple) -> bool:
        commands = self._commands_of(simple)
        return not commands or any(map(self._shows_input, commands))

    def _shows_input(self, command: Command) -> bool:
        if not command.chain:
            return True
        call = command.chain[-1]
        handling = call.facts.secrets or call.program.secrets
        if call.has(call.program.verbose_flags):
            return True
        if handling == "passes":
            return self.shows_output(command)
        return handling != "uses" and not call.has(_SECRET_FLAGS)

    def _commands_of(self, simple: Simple) -> list[Command]:
        return [each for each in self._commands if each.simple is simple]


def _step(event: Event) -> int:
    if event in (SUBSHELL, SUBSTITUTION, GROUP, BRANCH):
        return 1
    return -1 if event in (")", "}") else 0


def _unpaired(events: Iterator[Event], direction: int) -> Iterator[Event]:
    """The marks that end (1) or, going backwards, start (-1) what these events are in."""
    depth = 0
    for event in events:
        depth += _step(event) * direction
        if depth < 0:
            yield event


def _at_this_depth(events: Iterator[Event]) -> Iterator[Event]:
    depth = 0
    for event in events:
        depth += _step(event)
        if not (depth or _step(event)):
            yield event


def _traces(call: Invocation) -> bool:
    """Whether it makes a shell print each command, with its words expanded."""
    is_shell = call.name == "set" or call.facts.runs == "shell"
    return is_shell and ("-x" in call.flags or any(word.text == "xtrace" for word in call.words))


def _lists_variables(call: Invocation) -> bool:
    is_bare = call.name in ("set", *DECLARES) and not call.operands
    return call.facts.prints_variables or (is_bare and call.flags <= {"-p", "-x"})
