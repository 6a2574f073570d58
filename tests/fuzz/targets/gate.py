"""The gate splits SQL only where SQLite and each dialect's lexer do, and keeps every token."""

import sqlite3

from fuzz.judging import judge, text_of

from support import guard_of, rule
from toolveto_gated_allowlist._statements import split
from toolveto_sql import _dialects, _lexer

SEEDS = [
    b"SELECT 1;  select\t'a;''b' ; ",
    b'-- a; b\r\nUPDATE "t;" SET a = 1 /* ; */;DELETE FROM t --c',
    b"SELECT $a$;$a$, E'\\'', q'[;]', `;`",
    b"INSERT INTO t VALUES (N'a', x'00', 1e5, $1, :b, @c); ; /**/ SELECT 1 - -2 / *",
    b"SELECT a ->> 'b'\nGO\nSELECT 'c'\n'd' -- e\n;",
]
WORDS = [*rb"""; ' '' " -- /* */ /*! /*+ $$ \ # // U& e' 1e @ { } select""".split(), b"\r", b"\v"]
FINDINGS = {
    "a NUL in a comment": b"-- a; b\0",
    "a NUL in a quote": b"SELECT '\0'; b",
    "white space ends a comment": b";--\f\n;",
}

_NAMES = ["postgres", "mysql", "sqlite", "tsql", "snowflake", "bigquery", "teradata"]
_SYNTAXES = [syntax for name in _NAMES for syntax in _dialects.find_dialect(name).syntaxes]
_GATE = guard_of(rule("gated-allowlist", scope="tool", stmt_param="sql", source_tool="source"))


def check(data):
    sql = text_of(data)
    assert judge(_GATE, sql=sql) == "deny", "nothing was recorded"
    statements = split(sql)
    if statements is None:
        return
    for statement in statements:
        assert split(statement.text) == [statement]
        if "trigger" not in sql.lower():  # Its body has semicolons of its own.
            assert sqlite3.complete_statement(
                f"{statement.text}\n;".encode(errors="replace").decode()
            )
    for syntax in _SYNTAXES:
        whole = _tokens(sql, syntax)
        parts = [_tokens(statement.text, syntax) for statement in statements]
        if whole is not None and None not in parts:
            assert whole == [tokens for part in parts for tokens in part]


def _tokens(sql, syntax):
    """Those of each statement. None if this dialect cannot read the text."""
    found = [[token[:2] for token in tokens] for tokens in _lexer.split(sql, syntax)]
    return None if found and found[-1][-1][0] == "fault" else found
