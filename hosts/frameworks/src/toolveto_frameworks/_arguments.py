"""One call's arguments: the forms that rules see, and what the framework is then given."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from toolveto_frameworks._paths import (
    ABSENT,
    Path,
    are_parallel,
    are_same,
    at,
    differences,
    patched,
    place_for,
)
from toolveto_frameworks._schema import Schema, completed

Json = dict[str, Any]
#: Validated arguments twice: with the model's word for any record made of it, and with its fields.
Reading = tuple[Json, Json]
#: Gives what the tool's own validation makes of some arguments, or raises. It changes none.
Validator = Callable[[Json], Reading]


class Arguments:
    """`reading` is given where the framework has validated them already."""

    def __init__(
        self,
        given: Json,
        schema: Schema,
        validator: Validator | None = None,
        reading: Reading | None = None,
    ) -> None:
        #: As the model wrote them.
        self.given = given
        self._schema = schema
        self._validator = validator
        self.judged, opened = reading or self.read(given)
        #: The other forms, to which a rule may also object.
        self.others = [
            each for each in (_over(self.judged, given), opened) if not are_same(each, self.judged)
        ]

    def read(self, args: Json) -> Reading:
        if self._validator:
            with contextlib.suppress(Exception):  # The framework will tell the model what is wrong.
                return self._validator(args)
        plain = completed(args, self._schema)
        return plain, plain

    def to_send(self, judged: Json, admitted: Json) -> Json | None:
        """The model's own words, with the policy's changes from `judged` to `admitted`.

        Sending all of `admitted` would apply validators twice, and make defaults look chosen.
        None if there is no telling which of the model's words a change is meant for.
        """
        changes = list(differences(judged, admitted))
        sent = patched(self._pinned(judged), admitted, changes)
        if all(self._is_traceable(path, judged) for path in changes):
            return sent
        if are_same(self.read(sent)[0], admitted):
            return sent
        # Spelt out in full, they may come through unchanged but for defaults.
        gained = differences(admitted, self.read(admitted)[0])
        return admitted if all(at(admitted, path) is ABSENT for path in gained) else None

    def _pinned(self, judged: Json) -> Json:
        """With the values that would come out otherwise next time, such as a generated id."""
        given = self.given
        if self._validator is None:  # Nothing else would turn "no" into the false that was judged.
            paths = [p for p in differences(given, judged) if at(given, p) is not ABSENT]
        else:
            drifts = differences(judged, self.read(given)[0])
            paths = [p for p in drifts if place_for(p, given, judged) == p]
            try:
                got = self._validator(patched(given, judged, paths))[0] if paths else {}
            except Exception:
                return given
            # Only a value that validation leaves as it is can go through it a second time.
            paths = [p for p in paths if are_same(at(got, p), at(judged, p))]
        return patched(given, judged, paths)

    def _is_traceable(self, path: Path, judged: Json) -> bool:
        """False where an alias, a reordering or a parser may stand between the two."""
        given = self.given
        if place_for(path, given, judged) != path:
            return False
        if at(given, path) is ABSENT:
            return bool(at(given, path[:-1]).keys() <= at(judged, path[:-1]).keys())
        is_in_list = any(isinstance(step, int) for step in path)
        return not is_in_list or are_same(at(given, path), at(judged, path))


def _over(validated: Any, given: Any) -> Any:
    """`given`, with the defaults of `validated`, so that leaving one out is not held against it."""
    if isinstance(validated, dict) and isinstance(given, dict):
        return validated | {name: _over(validated.get(name), each) for name, each in given.items()}
    return list(map(_over, validated, given)) if are_parallel(validated, given) else given
