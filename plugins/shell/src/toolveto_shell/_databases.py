"""What a command does to a database: the SQL that it gives a client, and whether it wipes one."""

import functools
import itertools
import re
from collections.abc import Iterator

import attrs

from toolveto import Opaque
from toolveto_shell import _given_code as given_code
from toolveto_shell._bash.lexer import PIPE_PATH
from toolveto_shell._bash.reader import SUBSTITUTION, Simple
from toolveto_shell._bash.words import UNKNOWN, has_hole, split_holes
from toolveto_shell._command import Command
from toolveto_shell._invocation import Invocation, parse
from toolveto_shell._launchers import SQL_LANGUAGES, launched_tools
from toolveto_shell._pattern import Wanted, compile_value
from toolveto_shell._permission import has_plain_surroundings, is_only_itself, is_transparent
from toolveto_shell._sql_clients import cut
from toolveto_shell.languages import LONGEST_ARGUMENT

_MOST_CHARACTERS = 1024 * 1024
_TOO_LONG = "its SQL, with each value of its variables, is longer than the limit of 1 MiB"
_ANYWHERE = "... "
_CONNECTION_VARIABLES = ("PGHOST", "PGPORT", "PGUSER", "PGPASSWORD", "PGDATABASE", "MYSQL_PWD")
_OPENS_ANOTHER = re.compile(r"\battach\b|^\.op", re.IGNORECASE | re.MULTILINE)
# The drivers' functions that take SQL first. A bare `exec`, or child_process's, takes a command.
_SENDS_SQL = re.compile(
    r"(?:^|\.)(?:execute(?:many|script|_sql)?|exec_driver_sql|text)$"
    r"|^(?!child_process\.|Kernel\.).*\.(?:exec|query|raw|statement|unprepared|\$executeRawUnsafe)$"
)
_STARTS_AS_SQL = re.compile(
    r"\s*(?:--|/\*|(?:select|with|insert|update|delete|merge|replace|create|alter|drop|truncate"
    r"|grant|revoke|begin|pragma|set)\b)",
    re.IGNORECASE,
)
_MEMORY = (":memory:", "sqlite://", "sqlite:///:memory:", "sqlite::memory:")

_COMPUTED = Opaque("some of its SQL is computed", fix="Write the SQL literally.")
_IN_A_FILE = Opaque("its SQL is in a file", fix="Give the SQL on the command line.")


@attrs.frozen
class GivenSql:
    """SQL as a client would send it."""

    text: str
    dialect: str | None
    #: Whether the database lasts only as long as the command.
    in_memory: bool
    #: Whether SQL that cannot be read is passed over, as the rest of inline code is.
    lenient: bool = False


def wipes(command: Command) -> bool:
    """Whether it resets, drops or flushes a database by some other means than SQL."""
    return any(_wipes(call, command) for call in _tools(command))


def _tools(command: Command) -> list[Invocation]:
    return [command.chain[-1], *launched_tools(command.chain[-1])]


def _wipes(call: Invocation, command: Command) -> bool:
    program = call.program
    if not (program.wipes or program.wiping_code):
        return False
    words = [word.text for word in call.words[1:]]
    variables = (f"{name}={value.text}" for name, value in dict(command.assignments).items())
    spared = "|".join(["--help", *program.wipes_unless])
    tried = itertools.chain(words, map("=".join, itertools.pairwise(words)), variables)
    if any(re.fullmatch(spared, each) for each in tried):
        return False
    values = (wanted for value in program.wipes for wanted in _wanted(call.name, value))
    if any(wanted.found_in(call) is True for wanted in values):
        return True
    if not program.wiping_code:
        return False
    arguments = [each.word for each in call.arguments if not each.attached]
    # An unknown flag may have taken the first of them as its value.
    starts = (0, 1) if call.arguments and call.arguments[0].after else (0,)
    lines = [" ".join(word.text for word in arguments[start:]) for start in starts]
    if any(re.search(program.wiping_code, text) for text in (*lines, *_code(call, command))):
        return True
    is_fed = command.upstream or any(word.splits and UNKNOWN in word.text for word in arguments)
    in_bulk = program.wiping_in_bulk if is_fed else None
    return any(in_bulk and has_hole(line) and re.search(in_bulk, line) for line in lines)


@functools.cache
def _wanted(program: str, value: str) -> list[Wanted]:
    """One of a program's `wipes`. Other operands may come between its own only after a `...`."""
    head, _, tail = value.partition(_ANYWHERE)
    patterns = compile_value(f"{program} {head}{tail}")
    return [attrs.evolve(each.chain[-1], positional=len(head.split())) for each in patterns]


def _code(call: Invocation, command: Command) -> list[str]:
    if call is command.chain[-1]:
        return [code.text for code in command.code]
    return given_code.texts_of(call, command, command.line.paths)


def sql_given(command: Command) -> Iterator[GivenSql | Opaque]:
    """Each text of SQL that it sends, and each reason why it may send more."""
    yield from _sql_in_calls(command)
    for call in _tools(command):
        language = call.facts.language
        if language is None or language not in SQL_LANGUAGES:
            continue
        if any(flag.role == "read" for flag, _ in call.values):
            yield _IN_A_FILE
        texts = _code(call, command)
        is_piped_file = any(value.text == PIPE_PATH for _, value in call.values)
        if is_piped_file or any(_is_one_hole(text) for text in texts):
            texts += _substituted_texts(command)
        in_memory = _is_in_memory(call, texts)
        for written in texts:
            for text in _filled_in(written, command):
                if isinstance(text, Opaque):
                    yield text
                    continue
                found = cut(text, language)
                yield GivenSql(found.sql, call.facts.dialect, in_memory)
                if found.unknown_command:
                    name = found.unknown_command.split()[0][:40]
                    yield Opaque(f"the client's own {name} may do anything", fix="Leave it out.")


def _sql_in_calls(command: Command) -> Iterator[GivenSql]:
    """The literal statements that its inline code hands to a database driver."""
    in_memory = any(each.argument in _MEMORY for each in command.calls) and all(
        each.argument in _MEMORY
        for each in command.calls
        if each.name.endswith(("connect", "create_engine"))
    )
    for each in command.calls:
        if _SENDS_SQL.search(each.name) and _STARTS_AS_SQL.match(each.argument):
            text = split_holes(each.argument)[0]
            # The part that is not known could be the last statement's WHERE.
            if has_hole(each.argument) or len(text) == LONGEST_ARGUMENT:
                text = text.rpartition(";")[0]
            if text:
                yield GivenSql(text, None, in_memory, lenient=True)


def _is_one_hole(text: str) -> bool:
    return has_hole(text) and not "".join(split_holes(text)[::2]).strip()


def _substituted_texts(command: Command) -> Iterator[str]:
    """What its script's literal substitutions print, as `$(cat <<EOF …)` does. Any may be its SQL.

    They go to the script's first client with unknown SQL alone, which keeps the work linear.
    """
    script, line = command.script, command.line
    if script is None or line.cache.setdefault((GivenSql, script), command) is not command:
        return
    for before, simple in itertools.pairwise(script.events):
        if before == SUBSTITUTION and isinstance(simple, Simple) and simple.words:
            chain, redirects = (parse(simple.words),), tuple(simple.redirects)
            printer = Command(line, simple.text, chain, redirects=redirects, fills_pipe=True)
            yield given_code.in_input(Command(line, "", upstream=printer), line.paths) or UNKNOWN


def _is_in_memory(call: Invocation, texts: list[str]) -> bool:
    database = call.arguments[0].word.text if call.arguments else ""
    is_sure = not call.maybe_flags and not any(flag.role == "read" for flag, _ in call.values)
    return (
        database in call.facts.in_memory and is_sure and not any(map(_OPENS_ANOTHER.search, texts))
    )


def _filled_in(text: str, command: Command) -> Iterator[str | Opaque]:
    """The text with each value that the line gives its variables, and a name for the unknown."""
    parts = split_holes(text)
    choices = {name: _values(name, command) for name in parts[1::2]}
    counts = sorted(map(len, choices.values()))
    is_computed = any(has_hole(value) for values in choices.values() for value in values)
    # Each value is tried, but not each pair of two variables' values.
    if is_computed or (len(counts) > 1 and counts[-2] > 1):
        yield _COMPUTED
    left = _MOST_CHARACTERS
    for turn in range(max(counts, default=1)):
        filled = parts.copy()
        filled[1::2] = (choices[name][turn % len(choices[name])] for name in parts[1::2])
        left -= sum(map(len, filled))
        if left < 0:
            yield Opaque(_TOO_LONG, past_limit=True)
            return
        known = split_holes("".join(filled))[::2]
        yield known[0] + "".join(f"computed_{at}{part}" for at, part in enumerate(known[1:]))


def _values(name: str, command: Command) -> list[str]:
    words = command.line.variables.get(name, ())
    texts = dict.fromkeys(UNKNOWN if word.glob else word.text for word in words)
    # A loop over a thousand ids is judged by two of them.
    numbers = [text for text in texts if text.isdigit()]
    return [*numbers[:2], *(text for text in texts if not text.isdigit())] or [UNKNOWN]


def is_plain_client(command: Command) -> bool:
    """Whether it is a client that does nothing but send the SQL that it is given."""
    *wrappers, call = command.chain
    described = call.facts.by_name.keys() | call.program.by_name.keys()
    return (
        call.facts.language in SQL_LANGUAGES
        and is_only_itself(call)
        and all(map(is_transparent, wrappers))
        and has_plain_surroundings(command, _CONNECTION_VARIABLES)
        and not call.maybe_flags
        and all(names[0] in described and not unsafe for names, unsafe in call.given)
        and all(flag.role in ("data", "query") for flag, _ in call.values)
    )
