"""Whether a statement throws data away: it drops, truncates, or changes every row."""

import re
from collections.abc import Sequence

import attrs

from toolveto_sql._dialects import words
from toolveto_sql._lexer import Token, key_at
from toolveto_sql._statement import Name, Statement

_TEMPORARY = ("temp", "temporary", "volatile")
_TEMPORARY_SCHEMAS = {"sqlite": "temp", "postgres": "pg_temp"}
_RUNS_TEXT = words("functions_that_run_sql") | {"exec", "execute", "prepare", "dblink"}

# For a statement that has no tree. `BEFORE TRUNCATE ON` and `truncate(x, 2)` remove nothing.
_REMOVAL = re.compile(
    rf"\bdrop\s++(?:{'|'.join(sorted(words('dropped_objects')))})\b"
    r"|\btruncate\s++(?!\(|on\b|or\b)\S",
    re.IGNORECASE,
)
_CHANGE = re.compile(
    r"\bdelete\s++(?:from|where)\b|\bupdate\s++(?!set\b)(?:\S{1,200}+\s++){1,5}?set\b",
    re.IGNORECASE,
)
_WHERE = re.compile(r"\bwhere\b(?![\s(]*+(?:1\s*+=\s*+1|true|1)[\s)'\"$]*+$)", re.IGNORECASE)


@attrs.define
class Losses:
    """Judges one text's statements in order, since an earlier one can make a table temporary."""

    sql: str
    dialect: str
    #: Whether some statement runs a string as SQL, so that any string may be a statement.
    runs_text: bool
    _temporary: set[Name] = attrs.Factory(set)

    def destroys(self, statement: Statement, tokens: Sequence[Token]) -> bool:
        verb, keys = tokens[0].key, [token.key for token in tokens[1:5]]
        is_whole = tokens[-1].kind != "fault"
        says_temporary = "table" in keys and any(
            key in _TEMPORARY for key in keys[: keys.index("table")]
        )
        if verb in ("rollback", "abort", "discard", "commit", "end"):
            self._temporary.clear()  # Each of these can end a temporary table.
        if is_whole and says_temporary and verb in ("create", "drop"):
            if verb == "drop":
                self._temporary.clear()
            elif not statement.verbs & {"update", "delete"}:
                self._temporary.add(_created_table(tokens))
            return statement.unbounded
        if statement.unbounded or {"drop", "truncate"} & (
            statement.verbs | statement.implied_verbs
        ):
            is_spared = self._only_temporary(statement)
            if verb in ("drop", "alter"):
                self._temporary -= statement.tables
            return not is_spared
        # The body of a function or a trigger does not run when it is defined.
        if is_whole and verb in ("create", "insert", "comment"):
            return False
        return bool(statement.doubt or self.runs_text) and self._spells_a_loss(tokens)

    def _only_temporary(self, statement: Statement) -> bool:
        schema = _TEMPORARY_SCHEMAS.get(self.dialect)
        is_sure = statement.tables and not (statement.doubt or statement.table_doubt)
        return bool(is_sure) and all(
            table in self._temporary
            or table[:-1] == (schema,)
            or (self.dialect == "tsql" and table[-1].startswith("#"))
            for table in statement.tables
        )

    def _spells_a_loss(self, tokens: Sequence[Token]) -> bool:
        for part in " ".join(map(self._as_code, tokens)).split(";"):
            if _REMOVAL.search(part):
                return True
            last_change = max((found.start() for found in _CHANGE.finditer(part)), default=None)
            if last_change is not None and not _WHERE.search(part, last_change):
                return True
        return False

    def _as_code(self, token: Token) -> str:
        if token.kind == "fault":
            return self.sql[token.start :]
        is_data = token.kind == "name" or (token.kind == "string" and not self.runs_text)
        return "?" if is_data else token.text


def runs_text(tokens: Sequence[Token]) -> bool:
    """Whether a statement runs a string as SQL. A trigger's EXECUTE FUNCTION does not."""
    if tokens[0].key in ("create", "grant", "revoke", "insert"):
        return False
    if tokens[0].key == "do" or tokens[0].key.startswith("sp_"):
        return True
    return not _RUNS_TEXT.isdisjoint([token.key for token in tokens])


def _created_table(tokens: Sequence[Token]) -> Name:
    at = next(at for at, token in enumerate(tokens) if token.key == "table") + 1
    at += 3 * (key_at(tokens, at) == "if")
    is_plain = at < len(tokens) and key_at(tokens, at + 1) != "." and tokens[at].key
    return (tokens[at].key,) if is_plain else ()
