"""Cutting a SQL text into the pieces that both ops judge."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from toolveto import Call, Opaque
from toolveto_sql._analysis import analyse
from toolveto_sql._batches import split_batch
from toolveto_sql._dialects import PORTABLE, Dialect, Syntax
from toolveto_sql._lexer import UNCLOSED, Token, split
from toolveto_sql._statement import Statement

_MAX_BYTES = 1024 * 1024
_LONGEST_SHOWN = 200
# Outside a string, a backslash before anything but a quote may be a command to MySQL's client.
_STRAY_ESCAPES = re.compile(r"""(?:\\['"][^\\;]*+)++[;\s]*+""")


@attrs.frozen
class Statements:
    """The splitter of both ops. Those of one dialect are equal, so a text is parsed once."""

    dialect: Dialect

    def __call__(self, item: Any, call: Call) -> list[Statement | Opaque]:
        if item is None:
            return []
        if not isinstance(item, str):
            return [Opaque("it is not text", str(item)[:_LONGEST_SHOWN])]
        if len(item) > _MAX_BYTES or len(item.encode(errors="replace")) > _MAX_BYTES:
            why = "it is longer than the limit of 1 MiB"
            return [Opaque(why, f"{item[:_LONGEST_SHOWN]}…", past_limit=True)]
        if "\0" in item:
            return [Opaque("it has a NUL character", item)]
        return list(self._pieces(item))

    def _pieces(self, sql: str) -> Iterator[Statement | Opaque]:
        usual, *others = self.dialect.syntaxes
        # A statement that is repeated has the same verdict, so it is one piece.
        seen: set[tuple[tuple[str, str], ...]] = set()

        def new_statements(syntax: Syntax) -> Iterator[Sequence[Token]]:
            for tokens in self._split(sql, syntax):
                identity = tuple((token.kind, token.text) for token in tokens)
                if identity not in seen:
                    seen.add(identity)
                    yield tokens

        for tokens in new_statements(usual):
            yield self._judge(sql, tokens)
        if "\\" not in sql and "/*!" not in sql and "/*M!" not in sql:
            return
        for syntax in others:
            for tokens in new_statements(syntax):
                if self._is_refused(sql, tokens[-1]):
                    continue  # A server with these settings would refuse it.
                statement = self._judge(sql, tokens)
                if statement.past_limit:
                    yield Opaque(statement.doubt, statement.text, past_limit=True)
                elif statement.writes or statement.doubt:
                    yield Opaque("what it does depends on the server's settings", statement.text)
                else:
                    yield statement

    def _is_refused(self, sql: str, last: Token) -> bool:
        """Whether a statement ends in a sure syntax error, with no statement after it."""
        if last.kind != "fault":
            return False
        is_stray = self.dialect.name == "mysql" and _STRAY_ESCAPES.fullmatch(sql, last.start)
        return last.text == UNCLOSED or bool(is_stray)

    def _split(self, sql: str, syntax: Syntax) -> Iterator[Sequence[Token]]:
        for tokens in split(sql, syntax):
            yield from split_batch(tokens) if self.dialect.name == "tsql" else [tokens]

    def _judge(self, sql: str, tokens: Sequence[Token]) -> Statement:
        statement = attrs.evolve(analyse(tokens, self.dialect), text=_source(sql, tokens))
        if self.dialect is PORTABLE and len(next(split_batch(tokens))) < len(tokens):
            why = "T-SQL would read it as several statements, and the test names no dialect"
            return attrs.evolve(statement, doubt=statement.doubt or why, runs_code=False)
        return statement


def _source(sql: str, tokens: Sequence[Token]) -> str:
    return sql[tokens[0].start : tokens[-1].end]
