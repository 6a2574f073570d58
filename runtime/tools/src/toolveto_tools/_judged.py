"""A handler's values as rules see them: in JSON's types, with nothing left out."""

import dataclasses
from typing import Any

import attrs
import msgspec

SCALARS = (str, int, float, bool, type(None))


def as_judged(value: Any) -> Any:
    """msgspec's own encoding would skip private fields and some defaults."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, (set, frozenset)):  # An approval must find the same call in any process.
        return sorted(map(as_judged, value), key=repr)
    if isinstance(value, (list, tuple)):
        return [as_judged(item) for item in value]
    if isinstance(value, dict):
        return {str(as_judged(key)): as_judged(item) for key, item in value.items()}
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
