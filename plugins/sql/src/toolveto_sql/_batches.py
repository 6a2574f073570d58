"""Finding where T-SQL statements begin, since they need no semicolon between them."""

from collections.abc import Iterator, Sequence

import attrs

from toolveto_sql._lexer import Token, key_at
from toolveto_sql._vocabulary import words

_STARTERS = words("tsql", "starters")
_ALTERED_PARTS = words("tsql", "altered_parts")
_MAIN_VERBS = ("select", "insert", "update", "delete", "merge")


@attrs.define
class _Progress:
    """How far the current statement has got, outside parentheses."""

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
    """Cut before each reserved word that starts a statement. Such a word cannot be an alias."""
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
