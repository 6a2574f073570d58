"""The settings that both ops take."""

import attrs

from toolveto_sql._dialects import find_dialect
from toolveto_sql._splitter import Statements


@attrs.frozen
class StatementOp:
    value: tuple[str, ...]
    dialect: str | None = None
    #: Functions that the policy's author vouches for.
    functions: tuple[str, ...] = attrs.field(default=())
    splitter: Statements = attrs.field(init=False, repr=False)
    trusted_functions: frozenset[str] = attrs.field(init=False, repr=False)

    @functions.validator
    def _are_names(self, _field: object, names: tuple[str, ...]) -> None:
        for name in names:
            if not name.strip() or not set(name).isdisjoint('()*"`[]'):
                raise ValueError(
                    f"{name!r} in functions is not a function's name. "
                    "Write it without quotes, wildcards or parentheses, as in billing.total."
                )

    @splitter.default
    def _choose_splitter(self) -> Statements:
        return Statements(find_dialect(self.dialect))

    @trusted_functions.default
    def _spell_functions(self) -> frozenset[str]:
        # A quoted call keeps its letter case, and an unquoted one is put in lower case.
        return frozenset((*self.functions, *map(str.lower, self.functions)))
