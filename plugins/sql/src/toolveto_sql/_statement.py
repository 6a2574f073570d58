"""What is known about one statement."""

import attrs

from toolveto import Opaque

#: The parts of a dotted name, in lower case.
Name = tuple[str, ...]
#: As in server.database.schema.table.
MOST_PARTS = 4


@attrs.frozen
class Statement:
    """A piece for both ops. It is a read if it does not write and nothing about it is in doubt."""

    text: str = ""
    #: Whether it is surely not a read.
    writes: bool = False
    #: What it does, inside CTEs too. Permitting needs every one.
    verbs: frozenset[str] = frozenset()
    #: What those verbs amount to here, such as the `delete` in a MERGE. Only restricting looks.
    implied_verbs: frozenset[str] = frozenset()
    unbounded: bool = False
    #: Whether it drops, truncates or is unbounded, on more than a temporary table.
    destructive: bool = False
    #: Why it may do more than the rest of these fields say.
    doubt: str = ""
    #: Whether the doubt is that it is past a limit.
    past_limit: bool = False
    #: Whether the only doubt is that its verb, such as CALL, runs code.
    runs_code: bool = False
    #: The functions that might do anything.
    unknown_functions: frozenset[str] = frozenset()
    #: The functions that are known to have a side effect.
    writing_functions: frozenset[str] = frozenset()
    tables: frozenset[Name] = frozenset()
    #: Why it may touch other tables too.
    table_doubt: str = ""

    def __str__(self) -> str:
        return self.text

    def hidden_effects(self, trusted_functions: frozenset[str]) -> Opaque | None:
        if self.doubt:
            return Opaque(self.doubt, past_limit=self.past_limit)
        if unknown := self.unknown_functions - trusted_functions:
            return Opaque(f"the function {min(unknown)} is not known to be harmless")
        return None
