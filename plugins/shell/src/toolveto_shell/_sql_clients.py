"""A database client's input, cut into the SQL for the server and the client's own commands."""

import functools
import re
from collections.abc import Callable, Iterable

import attrs

from toolveto_shell._places import expand_home
from toolveto_shell.languages import Budget, RunsCode, Step, UsesFile, has_hole

# An unclosed quote or comment runs to the end, which keeps a scan linear.
_COMMENTS = r"--[^\n]*+|/\*.*?(?:\*/|\Z)"
_QUOTED = r"""'[^']*+'?|"[^"]*+"?"""
_ESCAPED = r"'(?:[^'\\]|\\.)*+'?"
_POSTGRES_DATA = (
    rf"(?<!\w)[eE]{_ESCAPED}|{_QUOTED}|(?<![\w$])(?P<tag>\$(?:[^\W0-9]\w*+)?\$).*?(?:(?P=tag)|\Z)"
)
_MYSQL_DATA = rf"""{_ESCAPED}|"(?:[^"\\]|\\.)*+"?|`[^`]*+`?"""

_BACKSLASH = r"\\(?:;|\\|(?:!|copy\b|[ogw]x?\s*+\|)[^\n]*+|(?:'[^'\n]*+'|`[^`\n]*+`|[^\\\n])*+)"
_DOT = r"^\.[a-z][^\n]*+"
_GO = r"^[ \t]*+(?i:go)(?:[ \t]++\d++)?[ \t\r]*+$"
_MYSQL_WORDS = r"(?<![^\n;])[ \t]*+(?i:delimiter|source|system|tee|use)[ \t]"

_PSQL_SENDS = ("g", "gx", "gset", "gdesc", "watch", "crosstabview", "r", ";")
_PSQL_SHOWS = re.compile(r"d\w*+\+?x?|l(?:ist)?x?\+?|s[fv]\+?|z|[axtqh?\\;]|gx?|pset|timing|echo")
_DOT_SHOWS = re.compile(
    r"tables?|schema|fullschema|indexes|indices|databases|dbinfo|dump|headers?|mode|width|timer"
    r"|nullvalue|separator|show|help|print|bail|echo|changes|eqp|timeout|quit|exit|version"
)
_COPY = re.compile(
    r"\b(from|to)\s++(program\s++)?('[^']*+'|[^\s;()]++)[^)]{0,200}+$", re.IGNORECASE
)
_STREAMS = ("stdin", "stdout", "pstdin", "pstdout")


@attrs.define
class Input:
    """What a client makes of one text."""

    sql: str = ""
    #: The commands that it runs and the files that it uses.
    steps: list[Step] = attrs.Factory(list)
    #: One of the client's commands that may do more than show something.
    unknown_command: str = ""
    #: What ends a statement besides `;`.
    delimiter: str = ";"

    def runs(self, line: str) -> None:
        if line.strip():
            self.steps.append(RunsCode(line))

    def uses(self, argument: str, *, writes: bool) -> None:
        """Note the file that a command names, or the command after a `|`."""
        path = argument.strip().rstrip(";").strip("'\"")
        if path.startswith("|"):
            self.runs(path[1:])
        elif path:
            path = expand_home(path)
            self.steps.append(UsesFile(path, "write" if writes else "read", lenient=True))

    def doubt(self, command: str) -> None:
        self.unknown_command = self.unknown_command or command.strip()


def _backslash_command(command: str, found: Input) -> str:
    name, rest = re.split(r"(?<=^[!;\\])|(?=[\s|])|$", command[1:], maxsplit=1)
    is_sending = name in _PSQL_SENDS
    if not _PSQL_SHOWS.fullmatch(name) or "`" in rest or (is_sending and rest.strip()):
        found.doubt(command)
    if name == "!":
        found.runs(rest)
    elif name in ("i", "ir", "include", "include_relative"):
        found.uses(rest, writes=False)
    elif name in ("o", "out", "w", "write", "g", "gx"):
        found.uses(rest, writes=True)
    elif name == "copy" and (copy := _COPY.search(rest)):
        if copy[2]:
            found.runs(copy[3].strip("'"))
        elif copy[3].lower() not in _STREAMS:
            found.uses(copy[3], writes=copy[1].lower() == "to")
    else:
        for line in rest.split("`")[1::2]:
            found.runs(line)
    return "; EXECUTE each_result;" if name == "gexec" else ";" if is_sending else " "


def _dot_command(command: str, found: Input) -> str:
    name, *arguments = command[1:].split()
    rest = command[1 + len(name) :]
    operands = [each for each in arguments if not each.startswith("-")]
    if not _DOT_SHOWS.fullmatch(name):
        found.doubt(command)
    # The client takes any prefix of a command's name.
    if len(name) > 1 and ("shell".startswith(name) or "system".startswith(name)):
        found.runs(rest.strip().strip("'\"") if rest.strip()[:1] in ("'", '"') else rest)
    elif name in ("read", "import", "output", "once", "backup", "save") and operands:
        is_piped = operands[0].lstrip("'\"").startswith("|")
        path = rest if is_piped else operands[0 if name == "import" else -1]
        found.uses(path, writes=name not in ("read", "import"))
    return " "


def _mysql_command(command: str, found: Input) -> str:
    command = command.strip()
    name, rest = (command[:2], command[2:]) if command[0] == "\\" else _first_word(command)
    if name in ("delimiter", "\\d"):
        found.delimiter = _first_word(rest, lower=False)[0] or ";"
    elif name not in ("\\g", "\\G", "use"):
        found.doubt(command)
    if name in ("system", "\\!"):
        found.runs(rest)
    elif name in ("source", "\\.", "tee", "\\T"):
        found.uses(rest, writes=name in ("tee", "\\T"))
    return ";"


def _sqlcmd_command(command: str, found: Input) -> str:
    found.doubt(command)
    name, rest = _first_word(command.strip().lstrip(":"))
    if name.startswith("!!"):
        found.runs(command.partition("!!")[2])
    elif name in ("r", "out"):
        found.uses(rest, writes=name == "out")
    return " "


def _variable(text: str, found: Input) -> str:
    found.doubt(text)
    return " client_variable "


def _first_word(text: str, *, lower: bool = True) -> tuple[str, str]:
    word, rest = [*text.split(maxsplit=1), "", ""][:2]
    return word.lower() if lower else word, rest


def _ends_statement(_text: str, _found: Input) -> str:
    return ";"


def _skipped(_text: str, _found: Input) -> str:
    return " "


@attrs.frozen
class _Client:
    """Regexes for what a client passes on unread, and for its own commands."""

    data: str
    #: For each regex, what takes in the command and returns the SQL that stands in its place.
    commands: dict[str, Callable[[str, Input], str]]
    comments: str = _COMMENTS


_CLIENTS = {
    "psql": _Client(
        _POSTGRES_DATA,
        {
            # The rows after COPY FROM STDIN are data.
            r"(?i:(?<=from stdin));\n.*?(?:^\\\.$|\Z)": _ends_statement,
            _BACKSLASH: _backslash_command,
            r"""(?<!:):(?:[^\W0-9]\w*+|'\w++'|"\w++")""": _variable,
        },
    ),
    "mysql": _Client(
        _MYSQL_DATA,
        {
            r"\\[!.dTu][^\n]*+|\\[a-zA-Z]": _mysql_command,
            rf"{_MYSQL_WORDS}(?:(?<=(?i:use).)[ \t]*+[\w`]++(?=[ \t]*+(?:;|$))"
            r"|(?<=(?i:rce|tee).)[^\n;]*+|(?<=(?i:ter|tem).)[^\n]*+)": _mysql_command,
        },
        comments=r"(?:--\s|#)[^\n]*+|/\*(?!M?!).*?(?:\*/|\Z)",
    ),
    "sqlite3": _Client(
        rf"{_QUOTED}|`[^`]*+`?|\[[^\]]*+\]?",
        {_DOT: _dot_command, r"^#[^\n]*+": _skipped, rf"{_GO}|^/$": _ends_statement},
    ),
    "sqlcmd": _Client(
        rf"{_QUOTED}|\[[^\]]*+\]?",
        {
            _GO: _ends_statement,
            r"^[ \t]*+(?::?!!|:[a-zA-Z])[^\n]*+": _sqlcmd_command,
            r"\$\(\w++\)": _variable,
        },
    ),
    # A client that hands over to whichever one the project's database has.
    "sql": _Client(_POSTGRES_DATA, {_BACKSLASH: _backslash_command, _DOT: _dot_command}),
}
# These are commands only between statements. Elsewhere `source` is a column, and `.a` a name's end.
_BETWEEN_STATEMENTS = re.compile(r"\s*+(?i:[.#]|delimiter|source|system|tee|use)")


@functools.lru_cache(maxsize=32)
def _scanner(language: str, delimiter: str) -> re.Pattern[str]:
    client = _CLIENTS[language]
    commands = "|".join(f"(?P<c{at}>{each})" for at, each in enumerate(client.commands))
    return re.compile(
        f"{commands}|(?P<end>{re.escape(delimiter)}|;)|(?P<comment>{client.comments})"
        f"|(?P<data>{client.data})",
        re.DOTALL | re.MULTILINE,
    )


def cut(text: str, language: str) -> Input:
    """Take a client's own commands out of its input."""
    found = Input()
    handlers = list(_CLIENTS[language].commands.values())
    parts: list[str] = []
    at = 0
    in_statement = False
    while match := _scanner(language, found.delimiter).search(text, at):
        before, part, kind = text[at : match.start()], match[0], match.lastgroup or ""
        in_statement |= bool(before.strip())
        at = match.end()
        if kind == "end":
            part = ";"
        elif kind == "data":
            in_statement = True
        elif kind != "comment" and in_statement and (word := _BETWEEN_STATEMENTS.match(part)):
            part, at = word[0], match.start() + word.end()
        elif kind != "comment":
            # If this scan and the client disagree about a quote, what was taken out was SQL.
            if part.count("'") % 2 or part.count('"') % 2 or has_hole(part):
                found.doubt(part)
            part = handlers[int(kind[1:])](part, found)
        in_statement &= not part.endswith(";") or kind in ("data", "comment")
        parts += (before, part)
    found.sql = "".join(parts) + text[at:]
    return found


def _read(language: str, code: str, work: Budget) -> Iterable[Step]:
    return cut(code, language).steps


read_psql = functools.partial(_read, "psql")
read_mysql = functools.partial(_read, "mysql")
read_sqlite3 = functools.partial(_read, "sqlite3")
read_sqlcmd = functools.partial(_read, "sqlcmd")
read_sql = functools.partial(_read, "sql")
