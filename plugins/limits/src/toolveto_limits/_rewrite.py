"""Kind `rewrite`: set, default or remove arguments."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import attrs

import toolveto
from toolveto import Call, Profile, ValuePath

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
        return Profile(reads=(), adds=tuple(added))

    @toolveto.hookimpl
    def rewrite(self, call: Call) -> dict[str, Any]:
        args: dict[str, Any] = toolveto.thaw(call.args)
        for change, (*parents, name), value in self._changes:
            table = _table_at(args, parents, create=change != "remove")
            if change == "remove":
                table.pop(name, None)
            elif change == "set" or table.get(name) is None:
                table[name] = value
        return args


def _steps(path: str) -> _Steps:
    steps = ValuePath(path).steps
    if "*" in steps or "**" in steps:
        raise ValueError(f"{path!r} has a wildcard. Name each argument.")
    return steps


def _leaves(table: Mapping[str, Any], parents: _Steps) -> Iterator[tuple[_Steps, Any]]:
    for key, value in table.items():
        steps = (*parents, key) if parents else _steps(key)
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, steps)
        else:
            yield steps, value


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
