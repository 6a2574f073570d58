"""Op `sql`: what a statement does."""

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_sql._base_op import StatementOp
from toolveto_sql._statement import Statement
from toolveto_sql._vocabulary import refuse_unknown, words

_KNOWN = ("read", "write", "ddl", "unbounded", *sorted(words("verbs")))
_READ_VERBS = words("verbs", "read")


@toolveto.op("sql")
@attrs.frozen
class Sql(StatementOp):
    #: The classes and verbs asked for, with `ddl` spelt out.
    _wanted: frozenset[str] = attrs.field(init=False, repr=False)

    @_wanted.default
    def _spell_out(self) -> frozenset[str]:
        wanted = frozenset(map(str.lower, self.value))
        for each in sorted(wanted):
            refuse_unknown("class or verb", each, _KNOWN)
        return wanted | words("verbs", "ddl") if "ddl" in wanted else wanted

    def matches(self, piece: Statement, call: Call, permitting: bool) -> bool | Opaque:
        hidden = piece.hidden_effects(self.trusted_functions)
        if piece.writes and "write" in self._wanted:
            return True
        if not piece.writes and not hidden and "read" in self._wanted:
            return True
        return self._covers(piece, hidden) if permitting else self._finds(piece, hidden)

    def _finds(self, piece: Statement, hidden: Opaque | None) -> bool | Opaque:
        if not self._wanted.isdisjoint(piece.verbs | piece.implied_verbs):
            return True
        if piece.unbounded and "unbounded" in self._wanted:
            return True
        still_possible = self._wanted - {"read"} if piece.writes else self._wanted
        return hidden if hidden and still_possible else False

    def _covers(self, piece: Statement, hidden: Opaque | None) -> bool | Opaque:
        """Whether all that the statement does was asked for."""
        verbs = piece.verbs
        if piece.writes and verbs <= _READ_VERBS:
            return False  # Allowing `select` does not allow SELECT … FOR UPDATE.
        if "read" in self._wanted and piece.writes:
            verbs -= _READ_VERBS
        if "unbounded" in self._wanted and piece.unbounded:
            verbs -= {"update", "delete"}
        if not verbs <= self._wanted or not piece.writing_functions <= self.trusted_functions:
            return False if piece.writes else hidden or False
        # Whoever allows CALL knows that it runs a procedure.
        return piece.runs_code or hidden or True
