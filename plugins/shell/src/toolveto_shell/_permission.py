"""What makes a command more than its program, so that allowing the program does not cover it."""

import re
from collections.abc import Container

from toolveto_shell._bash.reader import Redirect
from toolveto_shell._bash.words import FED
from toolveto_shell._command import Command
from toolveto_shell._invocation import Invocation

_SYSTEM_FOLDERS = ("/bin", "/usr/bin")
# Any other variable might make some program load or run something else.
_HARMLESS_VARIABLE = re.compile(
    r"TZ|LANG|LANGUAGE|LC_[A-Z]+|TERM|COLUMNS|LINES|CI|DEBUG|VERBOSE|NO_COLOR|FORCE_COLOR|CLICOLOR"
    r"|NODE_ENV|RAILS_ENV|RUST_BACKTRACE|RUST_LOG|CGO_ENABLED|GOOS|GOARCH"
    r"|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE|PYTHONHASHSEED|PYTHONUTF8"
)


def is_only_itself(call: Invocation) -> bool:
    """Whether the name surely means the system's program, and not a file such as `./ls`."""
    folder, slash, name = call.written.rpartition("/")
    is_named = name == call.name or name in call.program.also
    is_named = is_named or (call.program.versioned and name.rstrip("0123456789.") == call.name)
    return is_named and (not slash or folder in _SYSTEM_FOLDERS)


def is_transparent(call: Invocation) -> bool:
    """Whether a wrapper adds nothing that needs permission, as with `timeout` or `env`."""
    if call.is_spelling:
        return call.facts.transparent
    is_plain = not call.maybe_flags and not any(unsafe for _, unsafe in call.given)
    knows_flags = all(names[0] in call.facts.by_name for names, _ in call.given)
    return call.facts.transparent and is_plain and knows_flags and is_only_itself(call)


def is_plain_use(call: Invocation, named_operands: Container[str]) -> bool:
    """Whether no computed word could be an unsafe flag, and no script could run or write."""
    facts = call.facts
    arguments = [each.word for each in call.arguments]
    # A wildcard can expand to a file that is named like a flag.
    globs = (word.glob for word in arguments if word.glob and "--" not in call.flags)
    if facts.has_unsafe and (call.maybe_flags or any(glob[0] in "*?[" for glob in globs)):
        return False
    if facts.most_operands is not None:
        could_be_more = any(word.splits or word.glob or FED in word.text for word in arguments)
        if len(arguments) > facts.most_operands or could_be_more:
            return False
    if facts.safe_script is None:
        return True
    scripts = [word for flag, word in call.values if flag.names[0] in facts.script_flags]
    return all(
        word.text in named_operands
        or (
            not word.computed
            and len(word.text) < 4096
            and re.fullmatch(facts.safe_script, word.text)
        )
        for word in scripts or arguments[:1]
    )


def has_plain_surroundings(command: Command, named_variables: Container[str]) -> bool:
    """Whether its variables and redirects leave it what it seems."""
    variables = (name for name, _ in command.assignments if name not in named_variables)
    return (
        not command.injected
        and all(map(_HARMLESS_VARIABLE.fullmatch, variables))
        and all(map(_only_reads, command.redirects))
    )


def _only_reads(redirect: Redirect) -> bool:
    if not redirect.names_file:
        return True
    # bash opens a connection for /dev/tcp/HOST/PORT.
    target = redirect.target
    return redirect.operator == "<" and not (target.computed or target.text.startswith("/dev/"))
