"""A layer's `[values]`, and putting them in the place of `{ ref = "name" }`."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import attrs

from toolveto._kernel.errors import did_you_mean
from toolveto._kernel.frozen import MAX_DEPTH, MIB, SCALARS, TooBig, require_within
from toolveto._policy.checking import Fault, Problems, ref_in
from toolveto._policy.environment import names_a_variable
from toolveto._policy.sources import PACK_PREFIX

# A few lines can double a value again and again.
_MOST_EXPANDED_BYTES = 32 * MIB


class Variable(dict[str, Any]):
    """An `{ env = "NAME" }` that came through a ref, and so is one even deep in a free table."""


@attrs.define(eq=False)
class Value:
    """One entry of `[values]`."""

    name: str
    written: Any
    #: The file that set it.
    source: str
    #: The entry of an included file that this one takes the place of.
    replaces: Value | None = None
    #: What it stands for, with no refs left. Environment variables are still names.
    expanded: Any = attrs.field(default=None, repr=False)
    #: Whether a rule, a floor or an exception of its layer depends on it.
    is_used: bool = False


class Values:
    """The values that one layer can refer to: its files', and under those its bases'."""

    def __init__(self, inherited: Mapping[str, Value]) -> None:
        self.own: dict[str, Value] = {}
        self._inherited = inherited
        #: For each of the layer's values that has been expanded, those that it refers to.
        self._needs: dict[Value, set[Value]] = {}
        self._expanding: list[Value] = []
        self._rivals: dict[str, Fault] = {}
        self._room = _MOST_EXPANDED_BYTES
        self._has_users_own = _any_of_a_user(inherited.values())

    def define(self, table: Mapping[str, Any], source: str, included: Collection[str]) -> None:
        """Add a file's values, after those of the files that it has `included`."""
        for name, written in table.items():
            earlier = self.own.get(name)
            self.own[name] = Value(name, written, source, earlier)
            if earlier is None or earlier.written == written or name in _refs_in(written):
                continue
            if earlier.source not in included:
                message = f"is also set in {earlier.source}. Rename one, or set it in a file that "
                self._rivals[name] = Fault(source, f"values.{name}", f"{message}includes both.")
            else:
                self._rivals.pop(name, None)
        self._has_users_own |= bool(table) and not source.startswith(PACK_PREFIX)

    def faults(self) -> Iterator[Fault]:
        """What is wrong with the values themselves, used or not."""
        yield from self._rivals.values()
        for value in self.own.values():
            with (problems := Problems()).at():
                self._value_of(value)
            if problems.found:
                yield Fault(value.source, f"values.{value.name}", str(problems))
                return  # Whatever refers to it would fail in the same words.

    def idle(self, top_level_keys: Collection[str]) -> Iterator[Fault]:
        """The values that nothing used, and that were clearly meant as something else."""
        for name, value in self.own.items():
            if value.is_used or value.replaces:
                continue
            base = self._inherited.get(name)
            offered = [n for n, v in self.own.items() if v.is_used and v.source != value.source]
            if name in top_level_keys:
                message = "is under [values], where it does nothing. Move it above the first table."
                yield Fault(value.source, name, message)
            elif base and base.expanded != value.expanded:
                message = (
                    f"belongs to the base {base.source}, and a file can set only the values of "
                    "what it includes. Change it there, or add a stricter rule here."
                )
                yield Fault(value.source, f"values.{name}", message)
            elif near := did_you_mean(
                name, [n for n in offered if abs(len(n) - len(name)) < 2], 0.8
            ):
                yield Fault(value.source, f"values.{name}", f"nothing uses it. {near}".rstrip())

    def expand(self, written: Any, *, is_free: bool = False) -> Any:
        """A setting with its refs filled in. The same object if it has none.

        A kind's setting `is_free`, and may hold a tool's own argument called `ref`. In a policy
        that sets no values, a name that is not known is taken for that.
        """
        if isinstance(written, (dict, Mapping)):
            if (name := ref_in(written)) is not None:
                is_literal = is_free and not self._has_users_own and self._find(name) is None
                return written if is_literal else self._use(name)
            if not self._expanding and SCALARS.issuperset(map(type, written.values())):
                return written
            table = {key: self.expand(item, is_free=is_free) for key, item in written.items()}
            if self._expanding and names_a_variable(table):
                return Variable(table)
            return written if all(table[key] is written[key] for key in table) else table
        if not isinstance(written, (list, tuple)):
            return written
        items: list[Any] = []
        is_same = True
        for item in written:
            new = item if type(item) is str else self.expand(item, is_free=is_free)
            is_same &= new is item
            items += new if ref_in(item) is not None and isinstance(new, (list, tuple)) else [new]
        return written if is_same else items

    def is_table(self, name: object) -> bool:
        """Whether a value of this name is a table."""
        value = self._find(name)
        table = value and value.expanded
        return isinstance(table, Mapping) and not names_a_variable(table)

    def origins(self, written: Any) -> str:
        """A sentence, with a leading space, that says where a setting's values were set."""
        found = filter(None, map(self._find, dict.fromkeys(_refs_in(written))))
        return "".join(f" The value {each.name!r} is set in {each.source}." for each in found)

    def _find(self, name: object) -> Value | None:
        if not isinstance(name, str):
            return None
        # In a value's own definition, its name stands for the one that it replaces.
        if self._expanding and (current := self._expanding[-1]).name == name:
            return current.replaces or self._inherited.get(name) or current
        return self.own.get(name) or self._inherited.get(name)

    def _use(self, name: object) -> Any:
        value = self._find(name)
        if value is None:
            known = {**self._inherited, **self.own}
            raise ValueError(
                f"no value is named {name!r}. {did_you_mean(name, known)}Set it under [values]."
            )
        is_inherited = value is self._inherited.get(value.name)
        expanded = value.expanded if is_inherited else self._value_of(value)
        try:
            self._room -= require_within(expanded, self._room)
        except TooBig:
            raise ValueError(
                f"with {name!r}, the values come to more than {_MOST_EXPANDED_BYTES // MIB} MiB "
                f"or {MAX_DEPTH} levels. Make them smaller, or use them less often."
            ) from None
        if not is_inherited and self._expanding:
            self._needs[self._expanding[-1]].add(value)
        elif not is_inherited:
            self._mark_used(value)
        return expanded

    def _value_of(self, value: Value) -> Any:
        if value in self._expanding:
            chain = " -> ".join(each.name for each in (*self._expanding, value))
            raise ValueError(f"the values form a cycle ({chain}). Write one of them out.")
        if len(self._expanding) >= MAX_DEPTH:
            raise ValueError(f"refs are nested past the limit of {MAX_DEPTH}. Flatten them.")
        if value not in self._needs:
            with self._defining(value):
                value.expanded = self.expand(value.written)
        return value.expanded

    @contextlib.contextmanager
    def _defining(self, value: Value) -> Iterator[None]:
        self._needs[value] = set()
        self._expanding.append(value)
        try:
            yield
        finally:
            self._expanding.pop()

    def _mark_used(self, value: Value) -> None:
        if not value.is_used:
            value.is_used = True
            for each in self._needs[value]:
                self._mark_used(each)


def _any_of_a_user(values: Collection[Value]) -> bool:
    return any(not value.source.startswith(PACK_PREFIX) for value in values)


def _refs_in(written: Any) -> Iterator[str]:
    if isinstance(name := ref_in(written), str):
        yield name
    elif isinstance(written, (Mapping, list, tuple)):
        for item in written.values() if isinstance(written, Mapping) else written:
            yield from _refs_in(item)
