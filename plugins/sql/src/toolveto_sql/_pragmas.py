"""Telling SQLite's pragmas that only read from the rest."""

from collections.abc import Sequence

from toolveto_sql._dialects import Dialect
from toolveto_sql._lexer import Token, key_at
from toolveto_sql._vocabulary import words

_READING = words("sqlite", "reading_pragmas")
_SETTINGS = words("sqlite", "setting_pragmas")
_ABOUT_A_TABLE = ("foreign_key_list", "index_list", "table_info", "table_xinfo")
_PREFIX = "pragma_"


def is_reading_pragma(tokens: Sequence[Token]) -> bool:
    position = 3 if key_at(tokens, 2) == "." else 1
    name, is_bare = key_at(tokens, position), position + 1 == len(tokens)
    return tokens[0].key == "pragma" and (name in _READING or (is_bare and name in _SETTINGS))


def is_pragma_table(name: str, dialect: Dialect) -> bool:
    """Whether selecting from it may run a pragma."""
    return dialect.name in ("sqlite", "") and name.lower().startswith(_PREFIX)


def is_reading_pragma_table(name: str, dialect: Dialect) -> bool:
    return (
        dialect.name == "sqlite" and name.startswith(_PREFIX) and name[len(_PREFIX) :] in _READING
    )


def describes_a_table(name: str, dialect: Dialect) -> bool:
    return is_pragma_table(name, dialect) and name[len(_PREFIX) :].lower() in _ABOUT_A_TABLE
