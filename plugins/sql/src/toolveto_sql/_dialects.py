"""The dialects, how each database cuts text into tokens, and the word lists in vocabulary.toml."""

import difflib
import functools
import re
import tomllib
from collections.abc import Collection
from importlib import resources
from typing import Literal

import attrs

_LISTS: dict[str, dict[str, str]] = tomllib.loads(
    resources.files(__package__).joinpath("vocabulary.toml").read_text("utf-8")
)


@functools.cache
def words(table: str, *keys: str) -> frozenset[str]:
    """The words under those of the keys that a table has, or under all of its keys."""
    lists = _LISTS[table]
    return frozenset(word for key in keys or lists for word in lists.get(key, "").split())


def refuse_unknown(noun: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        guess = "".join(f"Did you mean {g!r}? " for g in difflib.get_close_matches(name, known, 1))
        raise ValueError(f"unknown {noun} {name!r}. {guess}Use one of: {', '.join(known)}.")


def _doubled(quote: str) -> str:
    return f"{quote}(?:[^{quote}]++|{quote}{quote})*+{quote}"


def _escaped(quote: str) -> str:
    return rf"{quote}(?:[^{quote}\\]++|\\.|{quote}{quote})*+{quote}"


def _google(quote: str) -> str:
    triple = rf"{quote}{{3}}(?:(?!{quote}{{3}})[^\\]|\\.)*+{quote}{{3}}"
    return rf"{triple}|(?!{quote}{{3}}){quote}(?:[^{quote}\\\r\n]|\\.)*+{quote}"


_SINGLE, _DOUBLE, _BACKTICK = _doubled("'"), _doubled('"'), _doubled("`")
_SINGLE_ESCAPED, _DOUBLE_ESCAPED = _escaped("'"), _escaped('"')
_PLAIN_STRING = r"(?!''')'(?:[^'\\]++|'')*+'"
_SPACE = r"[ \t\n\r\f]*+"
_NEVER = "(?!)"
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"


@attrs.frozen(cache_hash=True)
class Syntax:
    """Regexes for a database's tokens, under one choice of its settings."""

    string: str = f"[nNxX]?{_SINGLE}"
    #: The strings that end in the same place whatever the server's settings.
    plain_string: str = _PLAIN_STRING
    name: str = _DOUBLE
    word: str = r"[^\W0-9][\w$]*+"
    number: str = rf"0[xX][0-9a-fA-F]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
    symbol: str = _NEVER
    line_comment: str = "--"
    separator: str = ";"
    #: What starts here has no reading that is sure.
    disputed: str = _NEVER
    #: Whether comments nest. None if that is not sure.
    comments_nest: bool | None = None
    return_ends_comment: bool = False
    #: Whether the server is new enough to run `/*!50700 … */`. None if it has no such comments.
    runs_versioned: bool | None = None

    @functools.cached_property
    def token(self) -> re.Pattern[str]:
        kinds = {
            "disputed": self.disputed,
            "separator": self.separator,
            "line": rf"(?:{self.line_comment})[^\r\n]*+",
            "block": r"/\*",
            "string": self.string,
            "name": self.name,
            "word": self.word,
            "number": self.number,
            "symbol": rf"{self.symbol}|[-+*/%<>=~!^&|?@#$:.,()\[\]{{}}]",
            "unclosed": "['\"]",
            "stray": ".",
        }
        choice = "|".join(f"(?P<{kind}>{regex})" for kind, regex in kinds.items())
        return re.compile(f"{_SPACE}(?:{choice})", re.DOTALL)

    @functools.cached_property
    def earlier_rows(self) -> re.Pattern[str]:
        """The rows that hold only plain literals, for as long as another row follows."""
        literal = rf"{self.plain_string}|-?[0-9]++(?:\.[0-9]++)?|(?ai:null|true|false|default)"
        item = f"{_SPACE}(?:{literal}){_SPACE}"
        row = rf"{_SPACE}\({item}(?:,{item})*+\){_SPACE}"
        return re.compile(rf"(?:{row},)++(?={_SPACE}\()")


@attrs.frozen(eq=False)
class Dialect:
    """One database's SQL, as far as splitting and classifying it goes."""

    #: Its name in sqlglot and the vocabulary. Empty for the SQL that all dialects share.
    name: str
    #: The default settings first, then the others that move where a string or a comment ends.
    syntaxes: tuple[Syntax, ...]
    quote: Literal['"', "`"] = '"'
    #: The verbs, besides a query's, that start a read.
    read_verbs: frozenset[str] = frozenset({"explain", "show", "describe"})
    #: Whether an unknown first word may call a procedure, with more statements straight after it.
    calls_bare_words: bool = False


def _postgres(plain_string: str) -> Syntax:
    tag = r"\$(?:[^\W0-9]\w*+)?\$"
    # A string on the next line would go on with the same escapes.
    escape_string = rf"[eE]{_SINGLE_ESCAPED}(?!(?:\s|--[^\r\n]*+)*+')"
    return Syntax(
        string=rf"{escape_string}|(?:[nNxXbB]|[uU]&)?{plain_string}|(?P<tag>{tag}).*?(?P=tag)",
        word=r"(?![eE]')[^\W0-9][\w$]*+",
        number=rf"0[xX][0-9a-fA-F]+|(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+){_EXPONENT}",
        symbol=r"(?:(?!--|/\*)[-+*/<>=~!@#%^&|?])++",
        disputed=r'[uU]&"|\$(?![0-9])(?!(?P<opening>\w*+\$).*?\$(?P=opening))',
        comments_nest=True,
        return_ends_comment=True,
    )


def _mysql(single: str, double: str, runs_versioned: bool) -> Syntax:
    return Syntax(
        string=f"[nNxXbB]?{single}|{double}",
        name=_BACKTICK,
        word=r"@*(?:[^\W0-9]|(?!0[xX]|[0-9]+[eE][-+]?[0-9])[0-9]++[^\W0-9])[\w$]*+",
        symbol=":=",
        line_comment=r"\#|--(?=[\x00-\x20\x7f]|\Z)",
        # Quotes count inside an optimizer hint, and newer servers have dollar quoting.
        disputed=r"""/\*\+(?:(?!\*/)[^'"`])*+['"`]|\$|@{3}""",
        comments_nest=False,
        runs_versioned=runs_versioned,
    )


_DIALECTS = (
    Dialect("postgres", (_postgres(_SINGLE), _postgres(_SINGLE_ESCAPED))),
    Dialect(
        "mysql",
        tuple(
            _mysql(single, double, runs_versioned)
            for runs_versioned in (True, False)
            for single, double in (
                (_SINGLE_ESCAPED, _DOUBLE_ESCAPED),
                (_SINGLE_ESCAPED, _DOUBLE),  # ANSI_QUOTES
                (_SINGLE, _DOUBLE),  # NO_BACKSLASH_ESCAPES
            )
        ),
        quote="`",
    ),
    Dialect(
        "sqlite",
        (
            Syntax(
                name=rf"{_DOUBLE}|{_BACKTICK}|\[[^\]]*+\]",
                symbol=r"\?[0-9]+",
                # A Tcl-style parameter, $a(…), swallows quotes.
                disputed=r"[$@:#][\w$]*+(?:::|\()|\[(?![^\]]*+\])",
                comments_nest=False,
            ),
        ),
    ),
    Dialect(
        "tsql",
        (
            Syntax(
                string=f"[nN]?{_SINGLE}",
                plain_string=f"[nN]?{_PLAIN_STRING}",
                name=rf"{_DOUBLE}|\[(?:[^\]]|\]\])*+\]",
                word=r"(?:[^\W0-9]|[@#])[\w@#$]*+",
                number=r"0[xX][0-9a-fA-F]*|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]*)?",
                separator=r";|(?<=\n)[gG][oO](?=[ \t]*+(?:\r?\n|\Z))",
                disputed=r"(?!(?<=\n)..[ \t]*+(?:\r?\n|\Z))[gG][oO]\b|\[(?!(?:[^\]]|\]\])*+\])",
                comments_nest=True,
            ),
        ),
        read_verbs=frozenset(),
        calls_bare_words=True,
    ),
    Dialect(
        "snowflake",
        (
            Syntax(
                string=rf"[xX]?{_SINGLE_ESCAPED}|\$\$.*?\$\$",
                word=r"[^\W0-9](?:\w|\$(?!\$))*+",
                line_comment="--|//",
                separator=";|->>",
                # A stage's path or a file's URL may hold what elsewhere starts a comment.
                disputed=r"""(?<=\S)//|(?<=\w)\$\$|\$\$(?!.*?\$\$)|@[^\s@]*?(?:--|/\*|['"])""",
            ),
        ),
    ),
    Dialect(
        "bigquery",
        (
            Syntax(
                string="(?:[rR][bB]?|[bB][rR]?)?(?:{}|{})".format(*map(_google, "'\"")),
                plain_string=r"'[^'\\\r\n]*+'",
                name=r"`[^`\\]*+`",
                line_comment=r"--|\#",
                comments_nest=False,
            ),
        ),
        quote="`",
    ),
    Dialect("teradata", (Syntax(word=r"[^\W0-9][\w$#]*+"),)),
)

PORTABLE = Dialect(
    "",
    (
        Syntax(
            string=r"(?!''')[nN]?'(?:[^'\\]|'')*+'",
            name=r'(?!""")"(?:[^"\\]|"")*+"',
            word=r"[^\W0-9]\w*+",
            disputed=r"[\[#]|//|->>|--\S|/\*(?:M?!|\+)|\$(?![0-9]++(?![\w$(]))|[@:]\w++\(",
        ),
    ),
    calls_bare_words=True,
)

_BY_NAME = {dialect.name: dialect for dialect in _DIALECTS}
_ALIASES = {
    "postgresql": "postgres",
    "pg": "postgres",
    "mariadb": "mysql",
    "sqlite3": "sqlite",
    "t-sql": "tsql",
    "mssql": "tsql",
    "sqlserver": "tsql",
    "googlesql": "bigquery",
}


def find_dialect(name: str | None) -> Dialect:
    if name is None:
        return PORTABLE
    known = _ALIASES.get(name.lower(), name.lower())
    refuse_unknown("dialect", known, _BY_NAME)
    return _BY_NAME[known]
