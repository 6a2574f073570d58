"""Typed values from a model's JSON: a handler's parameters, and the shape of one answer."""

import dataclasses
import functools
import inspect
import re
import typing
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import attrs
import docstring_parser
import msgspec

from toolveto import thaw
from toolveto_tools import _schemas
from toolveto_tools._schemas import Schema, Validator, invalid, nodes, tidied, with_properties
from toolveto_tools._values import DefinitionError, Failure, Supplied

SESSION = "session_id"
Args = dict[str, Any]

_JSON_TYPES = (str, int, float, bool, list, dict)

SCALARS = (str, int, float, bool, type(None))


class Parameters:
    """A handler's parameters, with the schema that a model's arguments must fit."""

    def __init__(self, handler: Callable[..., Any], schema: Mapping[str, Any] | None) -> None:
        bound = handler.keywords if isinstance(handler, functools.partial) else {}
        signature = inspect.signature(handler)
        parameters = {
            name: each for name, each in signature.parameters.items() if name not in bound
        }
        hints = _hints(handler)
        docs = docstring_parser.parse(inspect.getdoc(_function(handler)) or "")
        gap = "\n\n" if docs.blank_after_short_description else "\n"
        self.description = gap.join(filter(None, [docs.short_description, docs.long_description]))
        self.is_async = inspect.iscoroutinefunction(_function(handler))
        self.takes_session = SESSION in parameters
        #: The parameters that the host fills in, with their types.
        self.supplied = {name: cls for name in parameters if (cls := _supplied(hints.get(name)))}
        self._hidden = {*self.supplied, *bound, *([SESSION] if self.takes_session else [])}
        self._record: Any = None
        #: The parameters that pydantic validates, each as the `root` of a model.
        self._boxed: set[str] = set()
        if schema is None:
            own = [each for name, each in parameters.items() if name not in self._hidden]
            self._boxed = {each.name for each in own if _is_for_pydantic(hints.get(each.name))}
            self._record = _record_of(own, hints, self._boxed)
            self.schema = _described(schema_of(self._record), docs)
        else:
            self.schema = self._explicit(thaw(schema))
            _check_takes(signature, self.schema)
            self._defaults = _defaults_of(self.schema, parameters)
        self._validator = Validator(self.schema)

    def read(self, args: Args) -> tuple[Args, Args]:
        """The arguments for rules, and the same for the handler. Takes `args` over.

        Rules get the defaults too, at any depth, since the handler will. Raises Failure.
        """
        self._validator.check(args)
        if self._record is None:
            if taken := self._hidden & args.keys():
                raise invalid(f"{min(taken)}: there is no such argument", sorted(taken))
            for name, default in self._defaults.items():
                args.setdefault(name, thaw(default))
            return args, args
        try:
            # The schema has checked the types. Being lax here only lets 2.0 be an int.
            record = msgspec.convert(args, self._record, strict=False, dec_hook=_custom_value)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$.")
            field = place.removesuffix("`")
            raise invalid(f"{field}: {cause}" if field else cause, [field]) from None
        values = msgspec.structs.asdict(record)
        values |= {name: values[name].root for name in self._boxed & args.keys()}
        given = {
            name: as_judged(value)
            for name, value in values.items()
            if name in args or not (value is None or value is msgspec.UNSET)
        }
        return given, values

    def _explicit(self, schema: Schema) -> Schema:
        if not isinstance(schema, dict) or schema.setdefault("type", "object") != "object":
            raise DefinitionError('its schema is not of an object. Give it "type": "object".')
        schema = with_properties(schema)
        if clash := self._hidden & set(schema["properties"]):
            raise DefinitionError(f"the model may not supply {min(clash)}. Take it off the schema.")
        return schema


def _supplied(hint: Any) -> type | None:
    cls = typing.get_args(hint)[0] if typing.get_origin(hint) is typing.Annotated else hint
    return cls if Supplied in getattr(cls, "__mro__", ()) else None


def _check_takes(signature: inspect.Signature, schema: Schema) -> None:
    try:
        signature.bind_partial(**dict.fromkeys(schema["properties"]))
    except TypeError as error:
        raise DefinitionError(
            f"the function does not fit its schema ({error}). Add that parameter, or **args."
        ) from None


def _defaults_of(schema: Schema, parameters: Mapping[str, inspect.Parameter]) -> Args:
    """An explicit schema's defaults, or else the function's own, where they are JSON values."""
    defaults = {}
    for name, field in schema["properties"].items():
        if isinstance(field, dict) and field.get("default") is not None:
            defaults[name] = field["default"]
        elif name in parameters and type(parameters[name].default) in _JSON_TYPES:
            defaults[name] = parameters[name].default
    return defaults


def _function(handler: Any) -> Any:
    """What holds the hints and the docstring of a partial or a callable object."""
    handler = handler.func if isinstance(handler, functools.partial) else handler
    return handler if inspect.isroutine(handler) else type(handler).__call__


def _hints(handler: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(_function(handler), include_extras=True)
    except NameError as error:
        raise DefinitionError(f"{error}. Define its types at the top of the module.") from None


def _is_for_pydantic(hint: Any) -> bool:
    """Whether a hint has a type or a note of pydantic's, and no `Meta`, which that would ignore."""
    parts = list(_parts_of(hint))
    return not any(isinstance(each, msgspec.Meta) for each in parts) and any(
        _is_pydantic_record(each) or str(getattr(each, "__module__", "")).startswith("pydantic.")
        for each in parts
    )


def _parts_of(hint: Any) -> Iterator[Any]:
    yield hint
    for each in typing.get_args(hint):
        yield from _parts_of(each)


def _is_pydantic_record(cls: Any) -> bool:
    return inspect.isclass(cls) and hasattr(cls, "__pydantic_fields__")


def _record_of(
    parameters: list[inspect.Parameter], hints: Mapping[str, Any], boxed: set[str]
) -> Any:
    fields: list[Any] = []
    for parameter in parameters:
        name, default = parameter.name, parameter.default
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DefinitionError(f"{parameter} cannot be given by name. Pass schema=, or name it.")
        if name not in hints:
            raise DefinitionError(f"{name} has no type. Annotate it, or pass schema=.")
        hint = hints[name]
        try:
            hint = _with_note(_pydantic().boxed(hint) if name in boxed else hint, hint)
            if any("contentEncoding" in node for node in nodes(schema_of(hint))):
                raise TypeError("rules would see bytes only as base64")
        except (TypeError, NameError) as error:
            raise DefinitionError(
                f"the type of {name} is not supported ({str(error).splitlines()[-1]}). "
                "Use JSON's types, a Path, an enum, a dataclass, an attrs class or a pydantic "
                "model, or pass schema=."
            ) from None
        is_object = (
            name in boxed and default is not parameter.empty and type(default) not in SCALARS
        )
        if type(default).__module__ == "pydantic.fields":
            raise DefinitionError(f"the default of {name} is a Field. Put that in Annotated[...].")
        if is_object or isinstance(default, (list, dict, set)):
            default = msgspec.field(default_factory=functools.partial(thaw, default))
        elif isinstance(default, PurePath):  # msgspec cannot write it into a schema.
            default = msgspec.field(default_factory=functools.partial(type(default), default))
        fields.append((name, hint) if default is parameter.empty else (name, hint, default))
    try:
        record = msgspec.defstruct("Arguments", fields, kw_only=True)
        schema_of(record)
    except TypeError as error:
        raise DefinitionError(
            f"a default cannot be used ({error}). Make it a JSON value."
        ) from None
    return record


def _with_note(hint: Any, written: Any) -> Any:
    """The hint, described by any plain note in `written`, as in `Annotated[int, "How many."]`."""
    notes = [each for each in getattr(written, "__metadata__", ()) if isinstance(each, str)]
    return typing.Annotated[hint, msgspec.Meta(description=notes[0])] if notes else hint


def schema_of(hint: Any) -> Schema:
    definitions: dict[str, Schema] = {}
    schema = msgspec.json.schema(hint, schema_hook=functools.partial(_custom_schema, definitions))
    return tidied({**schema, "$defs": {**schema.get("$defs", {}), **definitions}})


def _described(schema: Schema, docs: docstring_parser.Docstring) -> Schema:
    for each in docs.params:
        if each.description and each.arg_name in schema["properties"]:
            schema["properties"][each.arg_name]["description"] = " ".join(each.description.split())
    return schema


def _custom_schema(definitions: dict[str, Schema], cls: type) -> Schema:
    """The schema of a type that msgspec does not know."""
    if _is_pydantic_record(cls):
        schema: Schema = _pydantic().schema_of(cls, definitions)
        return schema or {"title": cls.__name__}  # msgspec takes an empty schema for none.
    if not (inspect.isclass(cls) and issubclass(cls, PurePath)):
        raise NotImplementedError
    return {"type": "string"}


def _custom_value(cls: Any, value: Any) -> Any:
    return _pydantic().validated(cls, value) if _is_pydantic_record(cls) else cls(value)


def _pydantic() -> Any:
    """The module for pydantic's types. It imports pydantic, which is slow, so it comes late."""
    import toolveto_tools._pydantic as module

    return module


class Shape:
    """The type of one value from outside, made from a Python type or a JSON Schema."""

    def __init__(self, of: Any) -> None:
        self._type = Any if isinstance(of, Mapping) else of
        try:
            self.schema: dict[str, Any] = thaw(of) if isinstance(of, Mapping) else schema_of(of)
        except TypeError:
            raise DefinitionError(
                f"{of!r} has no JSON Schema. Use a type that JSON fits."
            ) from None
        self._validator = Validator(self.schema)

    @property
    def strict_schema(self) -> dict[str, Any] | None:
        """The schema as strict providers want it, if it can be put that way."""
        return _schemas.strict(_schemas.with_properties(self.schema), takes_references=True)

    def read(self, value: Any) -> Any:
        """A JSON value as the type. Raises ValueError, which names the field."""
        value = thaw(value)
        try:
            self._validator.check(value)
            return msgspec.convert(value, self._type, strict=False, dec_hook=_custom_value)
        except Failure as failure:
            raise ValueError(failure.error.details["cause"]) from None
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None


def as_judged(value: Any) -> Any:
    """A value in JSON's types, with the private fields and defaults that msgspec would skip."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, (set, frozenset)):  # An approval must find the same call in any process.
        return sorted(map(as_judged, value), key=repr)
    if isinstance(value, (list, tuple, deque)):
        return [as_judged(item) for item in value]
    if isinstance(value, dict):
        return {str(as_judged(key)): as_judged(item) for key, item in value.items()}
    if isinstance(value, re.Pattern):
        return value.pattern
    if hasattr(value, "get_secret_value"):  # Its text is only stars.
        return as_judged(value.get_secret_value())
    if _is_pydantic_record(type(value)):
        return as_judged(_pydantic().content_of(value))
    if (fields := _fields_of(value)) is None:
        return msgspec.to_builtins(value, enc_hook=str)
    shown = {name: as_judged(item) for name, item in fields.items() if item is not msgspec.UNSET}
    is_array = isinstance(value, msgspec.Struct) and value.__struct_config__.array_like
    return list(shown.values()) if is_array else shown


def _fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        fields = msgspec.structs.fields(value)
        tag = {config.tag_field: config.tag} if config.tag_field else {}
        return {**tag, **{each.encode_name: getattr(value, each.name) for each in fields}}
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return attrs.asdict(value, recurse=False) if attrs.has(type(value)) else None
