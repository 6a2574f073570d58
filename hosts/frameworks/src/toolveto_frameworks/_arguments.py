"""One call's arguments: the forms that rules see, and what the framework is then given."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from toolveto import thaw

Json = dict[str, Any]
#: Validated arguments twice: with the model's word for any record made of it, and with its fields.
Reading = tuple[Json, Json]
#: The tool's own validation, as a function that leaves its arguments unchanged. It may raise.
Validator = Callable[[Json], Reading]

Path = tuple[str | int, ...]

#: What a place holds if there is nothing at it. Unlike None, it is no value of JSON's.
ABSENT: Any = object()

Schema = Mapping[str, Any]

# What pydantic takes for a boolean. Rules read numbers in text by themselves.
_BOOLEANS = {
    **dict.fromkeys(["1", "1.0", "on", "t", "true", "y", "yes"], True),
    **dict.fromkeys(["0", "0.0", "off", "f", "false", "n", "no"], False),
}
_CONTAINERS: dict[type, str] = {dict: "object", list: "array"}


class Arguments:
    """One call's arguments as written and as validated. `reading` spares a second validation."""

    def __init__(
        self,
        given: Json,
        schema: Schema,
        validator: Validator | None = None,
        reading: Reading | None = None,
    ) -> None:
        #: The arguments as the model wrote them.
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
        # The admitted arguments can be sent in full if validation only adds defaults to them.
        gained = differences(admitted, self.read(admitted)[0])
        return admitted if all(at(admitted, path) is ABSENT for path in gained) else None

    def _pinned(self, judged: Json) -> Json:
        """The written arguments, plus values that validation would change, such as a new id."""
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
        """Whether a place is the same before and after validation, with no alias or parser."""
        given = self.given
        if place_for(path, given, judged) != path:
            return False
        if at(given, path) is ABSENT:
            return bool(at(given, path[:-1]).keys() <= at(judged, path[:-1]).keys())
        is_in_list = any(isinstance(step, int) for step in path)
        return not is_in_list or are_same(at(given, path), at(judged, path))


def _over(validated: Any, given: Any) -> Any:
    """The written value with the validated one's defaults, so that omitting one is no fault."""
    if isinstance(validated, dict) and isinstance(given, dict):
        return validated | {name: _over(validated.get(name), each) for name, each in given.items()}
    return list(map(_over, validated, given)) if are_parallel(validated, given) else given


def at(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, str):
            value = value.get(step, ABSENT) if isinstance(value, dict) else ABSENT
        else:
            value = value[step] if isinstance(value, list) and step < len(value) else ABSENT
    return value


def differences(one: Any, other: Any, path: Path = ()) -> Iterator[Path]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in {**one, **other}:
            yield from differences(one.get(key, ABSENT), other.get(key, ABSENT), (*path, key))
    elif are_parallel(one, other):
        for index, each in enumerate(one):
            yield from differences(each, other[index], (*path, index))
    elif repr(one) != repr(other):  # Equality takes 1 for true, and no NaN for itself.
        yield path


def are_same(one: Any, other: Any) -> bool:
    return next(differences(one, other), None) is None


def are_parallel(one: Any, other: Any) -> bool:
    return isinstance(one, list) and isinstance(other, list) and len(one) == len(other)


def patched(
    target: dict[str, Any], source: dict[str, Any], paths: Iterable[Path]
) -> dict[str, Any]:
    """A copy of `target` with what `source` has at the place for each path."""
    copy: dict[str, Any] = thaw(target)
    for path in paths:
        place = place_for(path, target, source)
        holder, value = at(copy, place[:-1]), at(source, place)
        if value is ABSENT:
            holder.pop(place[-1], None)
        else:
            holder[place[-1]] = thaw(value)
    return copy


def place_for(path: Path, target: Any, source: Any) -> Path:
    """The longest start of a path that leads through the same kinds of container in both."""
    for depth, step in enumerate(path):
        are_tables = isinstance(target, dict) and isinstance(source, dict)
        if not (are_tables or are_parallel(target, source)):
            return path[:depth]
        target, source = at(target, (step,)), at(source, (step,))
    return path


def completed(args: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The arguments with the schema's defaults, and with "yes" as true, at every depth."""
    seen: dict[str, Any] = _complete(args, schema, schema)
    return seen


def _complete(value: Any, schema: object, root: Schema) -> Any:
    choices = [each for each in _choices(schema, root) if each.get("type") != "null"]
    if container := _CONTAINERS.get(type(value)):
        choices = [each for each in choices if each.get("type") == container]
    if len(choices) != 1:  # Only the tool can say which member of a union it takes.
        return value
    [chosen] = choices
    if isinstance(value, list):
        return [_complete(each, chosen.get("items"), root) for each in value]
    if isinstance(value, dict):
        properties, rest = chosen.get("properties") or {}, chosen.get("additionalProperties")
        return _defaults(properties) | {
            name: _complete(each, properties.get(name, rest), root) for name, each in value.items()
        }
    is_boolean = chosen.get("type") == "boolean"
    return _BOOLEANS.get(str(value).lower(), value) if is_boolean else value


def _choices(schema: object, root: Schema, followed: tuple[str, ...] = ()) -> Iterator[Schema]:
    """The schemas, each of one type, that a value may fit."""
    if not isinstance(schema, Mapping):
        return
    if reference := schema.get("$ref"):
        if reference not in followed:
            yield from _choices(_look_up(reference, root), root, (*followed, reference))
    elif "properties" in schema:
        yield {**schema, "type": "object"}
    elif members := schema.get("anyOf") or schema.get("oneOf"):
        for member in members:
            yield from _choices(member, root, followed)
    elif isinstance(kinds := schema.get("type"), list):
        yield from ({**schema, "type": kind} for kind in kinds)
    else:
        yield schema


def _look_up(reference: str, root: Schema) -> object:
    found: object = root if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        found = found.get(step) if isinstance(found, Mapping) else None
    return found


def _defaults(properties: Schema) -> dict[str, Any]:
    return {
        name: schema["default"]
        for name, schema in properties.items()
        if isinstance(schema, Mapping) and schema.get("default") is not None
    }
