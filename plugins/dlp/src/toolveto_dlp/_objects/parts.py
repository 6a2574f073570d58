"""Readers that take ordinary Python objects apart into plain data, and rebuild them."""

import contextlib
import copy
import functools
import io
import re
import sys
from collections.abc import Callable, Mapping, Sized
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any, TypeVar

from toolveto_dlp._containers import SEQUENCES_AND_SETS, mapping_like, sequence_like
from toolveto_dlp._findings import STAND_IN
from toolveto_dlp._names import NAMING_KEYS, VALUE_KEYS

T = TypeVar("T")

_PLAIN = (str, bytes, dict, list, tuple)
_NOT_ATTRIBUTES = ("__dict__", "__weakref__")
_AUTHORITY = re.compile(r"[^/]*//[^/]*@")


def by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """A function of a class, with its answers cached."""
    return functools.lru_cache(maxsize=1024)(function)


class Parts:
    """One object, taken apart into plain data. This base class finds nothing in it.

    A subclass says in `read` what the object holds, and in `rebuild` how to make another.
    Neither may change the object, nor make it fetch anything.
    """

    #: What the object holds. Paths in `fields` and telling keys apply to it.
    content: Any = None
    #: Its other text, such as the names of columns, which is only scanned.
    extra: Any = None
    #: Whether it holds text that cannot be read without using it up or fetching it.
    is_stream = False
    #: Whether its `str` and `repr` may show something that the parts do not.
    prints_more = False

    def __init__(self, value: Any) -> None:
        self.value = value

    def read(self) -> None:
        """Set `content` and `extra`."""

    def shell(self) -> Any:
        """The copy before it is filled, if there is such a stage. A cycle needs one."""
        return None

    def rebuild(self, content: Any, extra: Any) -> Any:
        """An object of the same type with these parts. It may raise anything."""
        raise TypeError("it cannot be copied")


class Stream(Parts):
    """An iterator, a file, a cursor or a query."""

    def read(self) -> None:
        file = self.value
        is_spent = isinstance(file, io.IOBase) and (file.closed or not file.readable())
        # An HTTP client's file may keep its body after it is closed.
        self.is_stream = not is_spent or type(file).__module__ != "_io"
        self.prints_more = True


class Buffer(Parts):
    """A StringIO or a BytesIO."""

    def read(self) -> None:
        if not self.value.closed:
            self.content = self._whole = self.value.getvalue()

    def rebuild(self, content: Any, extra: Any) -> Any:
        twin, position = type(self.value)(content), self.value.tell()
        twin.seek(len(content) if position >= len(self._whole) else min(position, len(content)))
        return twin


class Text(Parts):
    """A path or the like, which is made from its own text."""

    def read(self) -> None:
        self.extra = str(self.value)

    def rebuild(self, content: Any, extra: Any) -> Any:
        return type(self.value)(extra)


class Url(Text):
    """A URL object. Its parser would percent-encode a placeholder before the host."""

    def rebuild(self, content: Any, extra: Any) -> Any:
        start = _AUTHORITY.match(extra)
        users, rest = (start[0], extra[start.end() :]) if start else ("", extra)
        return super().rebuild(content, STAND_IN.sub("REDACTED", users) + rest)


class Member(Parts):
    """A member of an enum, of which there can be no copy."""

    def read(self) -> None:
        self.extra = self.value.value


class Image(Parts):
    """An image of Pillow's. Its pixels are binary, whether or not they are loaded."""

    def read(self) -> None:
        self.extra = self.value.info


class Items(Parts):
    """A mapping that is no dict. Its copy is a dict if its class cannot be made from one."""

    def read(self) -> None:
        self.content = dict(self.value.items())

    def rebuild(self, content: Any, extra: Any) -> Any:
        with contextlib.suppress(Exception):
            twin = type(self.value)(content)
            if dict(twin.items()) == content:
                return twin
        return content


class Attributes(Parts):
    """An object that keeps what it holds in its `__dict__` or in slots."""

    _twin: Any = None

    def read(self) -> None:
        cls = type(self.value)
        self.prints_more = _prints_itself(cls)
        self._stored = self._attributes()
        #: The attribute behind each key of `content`.
        self._names: dict[str, str] = {}
        self.content = {}
        for name, item in self._stored.items():
            if not name.startswith("_"):
                self.content[name] = item
            elif not is_handle(type(item)):
                # A path names `_dob` by its property, `dob`.
                public = name.rpartition("__")[2].lstrip("_")
                is_alias = isinstance(getattr(cls, public, None), property)
                key = public if is_alias and public not in self._stored else name
                key = name if key in self._names else key
                self._names[key], self.content[key] = name, item

    def shell(self) -> Any:
        if self._twin is None:
            self._twin = self._blank()
        return self._twin

    def rebuild(self, content: Any, extra: Any) -> Any:
        if not content.keys() >= self._keys():
            raise TypeError("the name of an attribute has a hit")
        changed = {self._names.get(key, key): item for key, item in content.items()}
        return self._fill(self.shell(), self._stored | changed)

    def _keys(self) -> set[str]:
        return set(self._names).union(name for name in self._stored if name[:1] != "_")

    def _attributes(self) -> dict[str, Any]:
        value = self.value
        found = dict(getattr(value, "__dict__", ()))
        for name, slot in _slots(type(value)).items():
            with contextlib.suppress(AttributeError):
                found[name] = slot.__get__(value)
        return found

    def _blank(self) -> Any:
        cls = type(self.value)
        if hasattr(cls, "__del__"):
            raise TypeError("a copy would release what the original uses")
        base = native_base(cls)
        if base.__module__ == "builtins":
            return base.__new__(cls)  # type: ignore[call-overload]
        twin = copy.copy(self.value)
        if twin is self.value:
            raise TypeError("it is its own copy")
        return twin

    def _fill(self, twin: Any, attributes: dict[str, Any]) -> Any:
        """The copy with these attributes, set past any validator or frozen class."""
        slots = _slots(type(twin))
        for name, item in attributes.items():
            if name not in slots:
                vars(twin)[name] = item
                continue
            # A field that is written in C may be read-only, or tell None from nothing.
            with contextlib.suppress(AttributeError):
                if slots[name].__get__(twin) is item:
                    continue
            slots[name].__set__(twin, item)
        return twin


class Record(Attributes):
    """A dataclass, an attrs class or a pydantic model, with its extra and computed fields."""

    _EXTRA = "__pydantic_extra__"

    def read(self) -> None:
        super().read()
        self.prints_more = False
        self._extra_names = list(self.content.pop(self._EXTRA, None) or ())
        self.content.update(self._stored.get(self._EXTRA) or ())
        decorators = getattr(type(self.value), "__pydantic_decorators__", None)
        self._computed = list(decorators.computed_fields) if decorators else []
        if self._computed:
            # A cached field would be stored in the object that it is read from.
            spare = copy.copy(self.value)
            self.extra = {
                name: self.content[name] for name in self._computed if name in self._names
            }
            self.content.update({name: getattr(spare, name) for name in self._computed})
        if labels := _alias_labels(type(self.value)):
            self.content = {labels.get(name, name): item for name, item in self.content.items()}

    def rebuild(self, content: Any, extra: Any) -> Any:
        cls = type(self.value)
        names = {label: name for name, label in _alias_labels(cls).items()}
        content = {names.get(label, label): item for label, item in content.items()}
        for name in self._computed:
            if isinstance(getattr(cls, name), property):
                del content[name]
        content |= extra or {}
        extras = {name: content.pop(name) for name in self._extra_names}
        if self._EXTRA in self._stored:
            content[self._EXTRA] = None if self._stored[self._EXTRA] is None else extras
        return super().rebuild(content, None)


class Container(Attributes):
    """A subclass of dict, list or the like that has attributes as well."""

    def read(self) -> None:
        super().read()
        value = self.value
        self.prints_more = False
        self.extra = self.content
        self.content = dict(value.items()) if isinstance(value, dict) else list(value)

    def shell(self) -> Any:
        return None

    def rebuild(self, content: Any, extra: Any) -> Any:
        value = self.value
        if isinstance(value, SEQUENCES_AND_SETS):
            self._twin = sequence_like(value, content)
        else:
            self._twin = mapping_like(value, content.items())
        if type(self._twin) is not type(value):
            return self._twin
        changed = {self._names.get(key, key): item for key, item in extra.items()}
        vars(self._twin).clear()
        return self._fill(self._twin, self._stored | changed)

    def _attributes(self) -> dict[str, Any]:
        return _without_orm_state(super()._attributes())


class Error(Attributes):
    """An exception, with its notes and causes. A copy has no traceback, whose frames hold more."""

    _FIELDS = ("args", "__cause__", "__context__")

    def _attributes(self) -> dict[str, Any]:
        found = {name: getattr(self.value, name) for name in self._FIELDS} | super()._attributes()
        if isinstance(self.value, AttributeError):
            found.pop("obj", None)  # `obj` is the whole object that lacked the attribute.
        return found

    def shell(self) -> Any:
        return None if isinstance(self.value, BaseExceptionGroup) else super().shell()

    def rebuild(self, content: Any, extra: Any) -> Any:
        content = dict(content)
        if isinstance(self.value, BaseExceptionGroup):
            fixed = content.pop("message"), content.pop("exceptions")
            twin = BaseExceptionGroup.__new__(type(self.value), *fixed)
            return self._fill(twin, content)
        return super().rebuild(content, extra)

    def _fill(self, twin: Any, attributes: dict[str, Any]) -> Any:
        for name in self._FIELDS:
            getattr(BaseException, name).__set__(twin, attributes.pop(name))
        return super()._fill(twin, attributes)


class Mapped(Attributes):
    """An object of SQLAlchemy's ORM. Only what is loaded is read, and a copy is detached."""

    def read(self) -> None:
        super().read()
        self.prints_more = False  # Its `repr` may load what it prints.

    def _attributes(self) -> dict[str, Any]:
        return _without_orm_state(super()._attributes())

    def _blank(self) -> Any:
        return self.value._sa_class_manager.new_instance()

    def _fill(self, twin: Any, attributes: dict[str, Any]) -> Any:
        orm, state = sys.modules["sqlalchemy.orm"], self.value._sa_instance_state
        for name in state.mapper.relationships.keys() & attributes.keys():
            related = attributes.pop(name)
            members = related.values() if isinstance(related, Mapping) else related
            orm.attributes.set_committed_value(twin, name, members)
        super()._fill(twin, attributes)
        if state.has_identity:
            # Once detached, an attribute that was not loaded raises instead of reading as None.
            orm.make_transient_to_detached(twin)
        return twin


class Handle(Attributes):
    """A connection, a client or the like. Only its public data is read, and not its workings."""

    def read(self) -> None:
        super().read()
        self.prints_more = True
        self.content = {
            name: item
            for name, item in self._stored.items()
            if name[:1] != "_" and (type(item) in _PLAIN or is_stream(type(item)))
        }

    def _keys(self) -> set[str]:
        return set()

    def _blank(self) -> Any:
        if native_base(type(self.value)) is not object:
            raise TypeError("it is written in C")
        return super()._blank()


class Native(Attributes):
    """An object that is written in C. Without attributes, it is read as pickle would read it."""

    _make: Any = None

    def read(self) -> None:
        super().read()
        value = self.value
        if self._stored:
            return
        try:
            recipe = value.__reduce_ex__(4)
        except TypeError:
            if hasattr(value, "__iter__"):
                self.is_stream = not isinstance(value, Sized)
                self.content = None if self.is_stream else list(value)
            return
        if not isinstance(recipe, str):
            self._make, args, state, items, pairs = (*recipe, None, None, None)[:5]
            self.extra = [args, state, items and list(items), pairs and list(pairs)]

    def shell(self) -> Any:
        return super().shell() if self._stored else None

    def rebuild(self, content: Any, extra: Any) -> Any:
        if self._stored:
            return super().rebuild(content, extra)
        return copy.copy(_Recipe((self._make, *extra)))


class _Recipe:
    """A wrapper for one of pickle's recipes. Copying it makes the object that is described."""

    def __init__(self, recipe: tuple[Any, ...]) -> None:
        self._recipe = recipe

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self._recipe


@by_class
def is_stream(cls: type) -> bool:
    """Whether an instance gives its text piece by piece, or later."""
    ways = ("__next__", "__aiter__", "__await__", "fetchall")
    return any(_does(cls, name) for name in ways) or (_does(cls, "read") and _does(cls, "close"))


@by_class
def is_handle(cls: type) -> bool:
    """Whether an instance is a resource, such as a connection or a lock, and not data."""
    if is_stream(cls) or any(_does(cls, name) for name in ("__fspath__", "raise_for_status")):
        return False
    return any(_does(cls, name) for name in ("close", "aclose", "dispose", "acquire", "__exit__"))


def native_base(cls: type) -> type:
    """The nearest base that is written in C, and so lays out the instance."""
    return next(b for b in cls.__mro__ if isinstance(vars(b).get("__new__"), BuiltinFunctionType))


def _does(cls: type, method: str) -> bool:
    return any(callable(vars(base).get(method)) for base in cls.__mro__)


@by_class
def _slots(cls: type) -> dict[str, Any]:
    return {
        name: slot
        for base in reversed(cls.__mro__)
        for name, slot in vars(base).items()
        if isinstance(slot, MemberDescriptorType) and name not in _NOT_ATTRIBUTES
    }


@by_class
def _alias_labels(cls: type) -> dict[str, str]:
    """For each pydantic field with aliases, a key that has its name and those as its levels."""
    fields = getattr(cls, "__pydantic_fields__", {}) | getattr(
        cls, "__pydantic_computed_fields__", {}
    )
    labels = {}
    for name, field in fields.items():
        aliases = (
            getattr(field, way, None)
            for way in ("alias", "serialization_alias", "validation_alias")
        )
        names = tuple(dict.fromkeys(each for each in (name, *aliases) if isinstance(each, str)))
        if len(names) > 1 and name not in NAMING_KEYS + VALUE_KEYS:
            labels[name] = str(names)
    return labels


@by_class
def _prints_itself(cls: type) -> bool:
    return any("__repr__" in vars(base) or "__str__" in vars(base) for base in cls.__mro__[:-1])


def _without_orm_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes without SQLAlchemy's own, which lead to its session and engine."""
    return {name: item for name, item in attributes.items() if not name.startswith("_sa_")}
