"""Rules must judge what the tool will get, which its validators and defaults have a say in."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from toolveto_frameworks._schema import Schema, completed

Json = dict[str, Any]
#: Gives what the tool's own validation makes of some arguments, or raises. It changes none.
Validator = Callable[[Json], Json]


class Arguments:
    """Those of one call. `judged` is given where the framework has validated them already."""

    def __init__(
        self,
        given: Json,
        schema: Schema,
        validator: Validator | None = None,
        judged: Json | None = None,
    ) -> None:
        #: As the model wrote them.
        self.given = given
        self._schema = schema
        self._validator = validator
        self.judged = self._read(given) if judged is None else judged

    def to_send(self, admitted: Json) -> tuple[Json, Json]:
        """What to give the framework so that the tool gets `admitted`, and what it will then get.

        Sending all of `admitted` would apply validators twice, and make defaults look chosen.
        """
        plain = completed(self.given, self._schema)
        as_given = _with_conversions(self.given, plain)
        if admitted == self.judged == plain:
            return as_given, admitted
        # Read again, to find the values that are new each time, such as a generated id.
        fresh = self._read(as_given)
        if fresh == admitted:
            return as_given, admitted
        sent = _with_changes(as_given, fresh, admitted)
        return sent, self._read(sent)

    def _read(self, args: Json) -> Json:
        if self._validator:
            with contextlib.suppress(Exception):  # The framework will tell the model what is wrong.
                return self._validator(args)
        return completed(args, self._schema)


def _with_conversions(given: Any, plain: Any) -> Any:
    """`plain` without its defaults, which the tool fills in itself."""
    if isinstance(given, dict):
        return {name: _with_conversions(each, plain[name]) for name, each in given.items()}
    return list(map(_with_conversions, given, plain)) if isinstance(given, list) else plain


def _with_changes(given: Any, fresh: Any, wanted: Any) -> Any:
    """`given`, which reads as `fresh`, with the parts of `wanted` that differ from that."""
    if wanted == fresh:
        return given
    if are_parallel(given, fresh, wanted):
        return list(map(_with_changes, given, fresh, wanted))
    if not all(isinstance(each, dict) for each in (given, fresh, wanted)):
        return wanted
    # A key that validation did not keep may be an alias, so what it stood for is spelt out.
    has_aliases = not given.keys() <= fresh.keys()
    return {
        name: _with_changes(given[name], fresh[name], each)
        if name in given and name in fresh
        else each
        for name, each in wanted.items()
        if name in given or has_aliases or name not in fresh or fresh[name] != each
    }


def are_parallel(*values: Any) -> bool:
    return all(isinstance(each, list) and len(each) == len(values[0]) for each in values)
