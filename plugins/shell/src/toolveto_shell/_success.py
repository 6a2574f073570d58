"""Whether a call's success proves that one command of its line did its work and passed."""

import itertools
from collections.abc import Collection, Iterator

from toolveto import Call
from toolveto_shell import _programs as programs
from toolveto_shell._bash.status import ERREXIT, PIPEFAIL, proved
from toolveto_shell._command import Command, Script
from toolveto_shell._invocation import Invocation

_ALWAYS_IDLE = ("--help", "-h", "--version", "--dry-run")
# Coding agents' shell tools return at once if one of these arguments is true.
_BACKGROUND_ARGUMENTS = ("run_in_background", "is_background", "background", "detach", "async")
_STATUS_IS_LOST = (
    "the line can succeed even if that command fails or is skipped. Run it as the last command, "
    "with only && after it, and not through a pipe unless `set -o pipefail` comes first"
)


def why_unproved(command: Command) -> str | None:
    """Why the call could succeed though the command failed, or never ran. None if it could not."""
    if _is_in_background(command.line.call):
        return "it was run in the background. Run it in the foreground, and wait for it"
    for wrapper, inner in itertools.pairwise(command.chain):
        if not _passes_status(wrapper, inner):
            return f"{wrapper.name} can succeed even if that command does not. Run it directly"
    while command.script and not command.may_skip:
        if id(command.simple) not in _proved_in(command.script):
            return _STATUS_IS_LOST
        command = command.script.outer
    return _STATUS_IS_LOST if command.may_skip else None


def why_idle(command: Command, asked_for: Collection[str]) -> str | None:
    """Why the command may have succeeded without doing its work, apart from what was asked for."""
    call = command.chain[-1]
    variable = programs.idling(call.name).flags_variable
    values = [value for name, value in command.assignments if name == variable]
    values += command.line.variables.get(variable or "", ())
    if call.maybe_flags or any(value.computed for value in values):
        return "one of its words is computed, and could be an option such as --help. Spell it out"
    given = [word.text for word in call.words[1:]]
    given += [each for value in values for each in value.text.split()]
    for name in _idle_among(given, call):
        if name not in asked_for:
            return f"with {name}, {call.name} can succeed without doing its work. Leave that out"
    return None


def _is_in_background(call: Call) -> bool:
    is_detached = any(call.args.get(name) in (True, "true") for name in _BACKGROUND_ARGUMENTS)
    return is_detached or call.args.get("mode") == "async" or "Monitor" in call.aliases


def _passes_status(wrapper: Invocation, inner: Invocation) -> bool:
    # After an option that is not known, a command is also read as starting one word later.
    later_readings = wrapper.runs[1:] if wrapper.name != "dotenv" else ()
    if any(inner.words[0] is words[0] for words in later_readings):
        return False
    values = (f"{name}={value.text}" for flag, value in wrapper.values for name in flag.names)
    given = [*sorted(wrapper.flags), "--", *values]
    return wrapper.facts.passes_status and not any(_idle_among(given, wrapper))


def _idle_among(words: list[str], call: Invocation) -> Iterator[str]:
    """The words that make a program idle: alone, without `=value`, or with the next word."""
    patterns = programs.idling(call.name).patterns
    for word, after in itertools.pairwise([*words, ""]):
        name = word.partition("=")[0]
        flag = call.facts.by_name.get(name)
        spellings = (word, f"{word}={after}", *([name] if name.startswith("--") else []))
        if (name in _ALWAYS_IDLE and not (name == "-h" and flag and flag.role)) or any(
            pattern.match(each) for pattern in patterns for each in spellings
        ):
            yield name


def _proved_in(script: Script) -> set[int]:
    cache = script.outer.line.cache
    if script not in cache:
        cache[script] = proved(script.events, _starting_options(script.outer))
    found: set[int] = cache[script]
    return found


def _starting_options(outer: Command) -> int:
    """The options that a shell was started with, as in `bash -e -o pipefail -c …`."""
    if not outer.chain or outer.chain[-1].facts.runs != "shell":
        return 0
    shell = outer.chain[-1]
    if any(word.text.startswith("+") for word in shell.words):
        return 0
    named = [value.text for flag, value in shell.values if "-o" in flag.names]
    return ERREXIT * ("-e" in shell.flags or "errexit" in named) | PIPEFAIL * ("pipefail" in named)
