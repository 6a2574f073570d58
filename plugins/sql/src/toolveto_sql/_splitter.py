"""Cutting a SQL text into the pieces that both ops judge."""

import operator
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import attrs

from toolveto import Call, Opaque
from toolveto_sql._destructive import Losses, runs_text
from toolveto_sql._dialects import PORTABLE, Dialect, Syntax, words
from toolveto_sql._lexer import UNCLOSED, Token, key_at, split
from toolveto_sql._repeats import shape
from toolveto_sql._statement import Statement

_MAX_BYTES = 1024 * 1024
_LONGEST_SHOWN = 200
# Outside a string, a backslash before anything but a quote may be a command to MySQL's client.
_STRAY_ESCAPES = re.compile(r"""(?:\\['"][^\\;]*+)++[;\s]*+""")

_STARTERS = words("tsql", "starters")
_ALTERED_PARTS = words("tsql", "altered_parts")
_MAIN_VERBS = ("select", "insert", "update", "delete", "merge")

_Identity = tuple[tuple[str, str], ...]
_kind_and_text = operator.itemgetter(0, 1)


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
        seen: set[_Identity] = set()

        def new_statements(syntax: Syntax) -> Iterator[Sequence[Token]]:
            for tokens in self._split(sql, syntax):
                if _identity(tokens) not in seen:
                    seen.add(_identity(tokens))
                    yield tokens

        yield from self._in_order(sql, list(self._split(sql, usual)), seen)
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

    def _in_order(
        self, sql: str, statements: list[Sequence[Token]], seen: set[_Identity]
    ) -> Iterable[Statement]:
        losses = Losses(sql, self.dialect.name, any(map(runs_text, statements)))
        # A statement that is repeated is one piece, which is destructive if it ever is.
        judged: dict[_Identity, Statement] = {}
        by_shape: dict[Hashable, Statement] = {}
        for tokens in statements:
            identity = _identity(tokens)
            if not (statement := judged.get(identity)):
                form = shape(sql, tokens) if len(statements) > 1 else None
                if alike := by_shape.get(form):
                    statement = attrs.evolve(alike, text=_source(sql, tokens))
                else:
                    statement = by_shape[form] = self._judge(sql, tokens)
            if losses.destroys(statement, tokens):
                statement = attrs.evolve(statement, destructive=True)
            judged[identity] = statement
        seen.update(judged)
        return judged.values()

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
        # sqlglot is slow to import, and a policy that names the op may never meet any SQL.
        from toolveto_sql._analysis import analyse

        statement = attrs.evolve(analyse(tokens, self.dialect), text=_source(sql, tokens))
        if self.dialect is PORTABLE and len(next(split_batch(tokens))) < len(tokens):
            why = "T-SQL would read it as several statements, and the test names no dialect"
            return attrs.evolve(statement, doubt=statement.doubt or why, runs_code=False)
        return statement


def _identity(tokens: Sequence[Token]) -> _Identity:
    return tuple(map(_kind_and_text, tokens))


def _source(sql: str, tokens: Sequence[Token]) -> str:
    return sql[tokens[0].start : tokens[-1].end]


@attrs.define
class _Progress:
    """How far the current T-SQL statement has got, outside parentheses."""

    verb: str
    seen: set[str] = attrs.Factory(set)
    open_cases: int = 0

    def goes_on_with(self, before: str, word: str, after: str) -> bool:
        """Whether a word that could start a statement belongs to this one."""
        if self.verb == "with":
            return word in _MAIN_VERBS
        if self.verb in ("grant", "revoke", "deny") and self.seen.isdisjoint(("to", "from")):
            return True
        is_definition = self.verb in ("create", "alter")
        match word:
            case "select":
                needs_rows = self.verb == "insert" and self.seen.isdisjoint(("select", "values"))
                joins = ("union", "all", "except", "intersect", "as", "for", "explain")
                return needs_rows or before in joins
            case "insert" | "update" | "delete":
                is_action = is_definition and before == "on" and after in ("cascade", "no", "set")
                return is_action or before in ("then", "for", "bulk")
            case "set":
                needs_set = self.verb in ("update", "alter") and "set" not in self.seen
                return needs_set or before in ("update", "delete")
            case "alter" | "drop":
                return before == "or" or (self.verb == "alter" and after in _ALTERED_PARTS)
            case "if":
                return self.verb in ("drop", "alter") and after == "exists"
            case "else" | "end":
                return self.open_cases > 0
            case "fetch":
                return before in ("row", "rows")
            case "merge":
                return after == "join"
        return False

    def note(self, word: str) -> None:
        if self.verb == "with" and word in _MAIN_VERBS:
            self.verb = word
        self.seen.add(word)
        self.open_cases += (word == "case") - (word == "end" and self.open_cases > 0)


def split_batch(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """T-SQL's statements, which need no semicolon between them.

    The cut is before each reserved word that starts one. Such a word cannot be an alias.
    """
    start = depth = 0
    progress = _Progress(tokens[0].key)
    for position, token in enumerate(tokens):
        depth += (token.key == "(") - (token.key == ")")
        if depth > 0:
            continue
        if position and token.key in _STARTERS:
            before, after = key_at(tokens, position - 1), key_at(tokens, position + 1)
            if not progress.goes_on_with(before, token.key, after):
                yield tokens[start:position]
                start, progress = position, _Progress(token.key)
        progress.note(token.key)
    yield tokens[start:]
