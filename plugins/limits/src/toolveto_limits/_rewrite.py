"""Kind `rewrite`: set, default or remove arguments."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, ClassVar

import attrs

import toolveto
from toolveto import Call, CallPath, Deny, Opaque, Profile, ValuePath

_Steps = tuple[str, ...]


@toolveto.kind("rewrite")
@attrs.frozen
class Rewrite:
    """A rule that removes, defaults and sets arguments, in that order."""

    set: dict[str, Any] = attrs.Factory(dict)
    defaults: dict[str, Any] = attrs.Factory(dict)
    remove: tuple[str, ...] = ()
    _changes: list[tuple[str, _Steps, Any]] = attrs.field(init=False, repr=False)

    key_hints: ClassVar[dict[str, str]] = {"default": "The key is `defaults`."}

    @_changes.default
    def _list_changes(self) -> list[tuple[str, _Steps, Any]]:
        changes = [("remove", _steps(path), None) for path in self.remove]
        changes += [("default", *leaf) for leaf in _leaves(self.defaults, ())]
        changes += [("set", *leaf) for leaf in _leaves(self.set, ())]
        if not changes:
            raise ValueError("it changes nothing. Give it set, defaults or remove.")
        return changes

    @property
    def profile(self) -> Profile:
        added = (steps[0] for change, steps, _ in self._changes if change != "remove")
        paths = (str(path) for _, _, value in self._changes for path in _sources(value))
        reads = tuple(path for path in paths if path.startswith(("args", "context", "cwd")))
        return Profile(reads=reads, adds=tuple(added))

    @toolveto.hookimpl
    def rewrite(self, call: Call) -> dict[str, Any] | Deny:
        args: dict[str, Any] = toolveto.thaw(call.args)
        for change, (*parents, name), value in self._changes:
            table = _table_at(args, parents, create=change != "remove")
            if change == "remove":
                table.pop(name, None)
            elif change == "set" or table.get(name) is None:
                try:
                    table[name] = _filled(value, call)
                except LookupError as lacking:
                    return Deny(
                        f"{name} is set from the call's {lacking}, and it does not have one."
                    )
        return args


def _steps(path: str) -> _Steps:
    steps = ValuePath(path).steps
    if "*" in steps or "**" in steps:
        raise ValueError(f"{path!r} has a wildcard. Name each argument.")
    return steps


def _leaves(table: Mapping[str, Any], parents: _Steps) -> Iterator[tuple[_Steps, Any]]:
    for key, value in table.items():
        steps = (*parents, key) if parents else _steps(key)
        if isinstance(value, Mapping) and value and not any(map(_is_value_from, value)):
            yield from _leaves(value, steps)
        else:
            yield steps, _parsed(value)


def _parsed(value: Any) -> Any:
    """A value with a CallPath in the place of each `{ value_from = … }`."""
    if isinstance(value, list):
        return list(map(_parsed, value))
    if not isinstance(value, Mapping):
        return value
    if not any(map(_is_value_from, value)):
        return {key: _parsed(item) for key, item in value.items()}
    if len(value) > 1:
        raise ValueError('value_from stands alone in its table, as in { value_from = "user" }.')
    (path,) = value.values()
    if path in ("prompt", "time"):
        raise ValueError("value_from must be a part of the call here, such as user or context.id.")
    return toolveto.call_path(path)


def _is_value_from(key: object) -> bool:
    """Whether a key is `value_from`. A near miss is refused, since the tool would be sent it."""
    folded = str(key).lower().replace("_", "").replace("-", "")
    if folded != "valuefrom" and get_close_matches(folded, ["valuefrom"], cutoff=0.88):
        raise ValueError(
            f"{key!r} looks like a misspelt value_from. "
            f"For an argument of that name, write its dotted path as one quoted key."
        )
    return folded == "valuefrom"


def _sources(value: Any) -> list[CallPath]:
    if isinstance(value, (dict, list)):
        items = value.values() if isinstance(value, dict) else value
        return [path for item in items for path in _sources(item)]
    return [value] if type(value) is CallPath else []


def _filled(value: Any, call: Call) -> Any:
    """A value with what each CallPath in it finds. Raises LookupError if one finds nothing."""
    if type(value) is dict:
        return {key: _filled(item, call) for key, item in value.items()}
    if type(value) is list:
        return [_filled(item, call) for item in value]
    if type(value) is not CallPath:
        return value
    found = value.find(call)
    if len(found) != 1 or found[0] in (None, "") or isinstance(found[0], Opaque):
        raise LookupError(value)
    return toolveto.thaw(found[0])


def _table_at(args: dict[str, Any], steps: list[str], *, create: bool) -> dict[str, Any]:
    table = args
    for step in steps:
        inner = table.get(step)
        could_hold_it = isinstance(inner, (dict, list)) or str(inner).lstrip().startswith("{")
        if not create and not could_hold_it:
            return {}
        if inner is None:
            inner = table[step] = {}
        # Skipping the change would let the call run as the policy meant it not to.
        if not isinstance(inner, dict):
            raise TypeError(f"{'.'.join(steps)} cannot be rewritten unless {step} is a table")
        table = inner
    return table
