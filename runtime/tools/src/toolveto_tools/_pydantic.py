"""Pydantic's types as parameters. Import this module only once such a type has been seen."""

from typing import Any, NoReturn

import msgspec
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    RootModel,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from toolveto_tools._schemas import Schema, nodes

_MOST_FAULTS = 5
_PLAIN_ALIAS = "only a field of a model or of a pydantic dataclass may have an alias"


class _Generator(GenerateJsonSchema):
    """Pydantic's maker of schemas, which here refuses whatever would hide a value from rules."""

    def bytes_schema(self, schema: Any) -> NoReturn:
        raise TypeError("rules could not read bytes")

    def generator_schema(self, schema: Any) -> NoReturn:
        raise TypeError("rules could not read an Iterable without using it up")

    def model_schema(self, schema: Any) -> Schema:
        _require_keys(schema["cls"])
        return super().model_schema(schema)

    def dataclass_schema(self, schema: Any) -> Schema:
        generated = super().dataclass_schema(schema)
        if "__pydantic_fields__" in vars(schema["cls"]):
            _require_keys(schema["cls"])
        elif generated.get("properties", {}).keys() - set(schema["fields"]):
            raise TypeError(_PLAIN_ALIAS)
        return generated

    def typed_dict_schema(self, schema: Any) -> Schema:
        generated = super().typed_dict_schema(schema)
        if any(name not in generated["properties"] for name in schema["fields"]):
            raise TypeError(_PLAIN_ALIAS)
        return generated


def boxed(hint: Any) -> Any:
    """A model whose `root` has this type, which leaves all of its validation to pydantic."""
    try:
        return create_model("Value", __base__=RootModel, root=(hint, ...))
    except PydanticUserError as error:
        raise _unsupported(error) from None


def schema_of(model: type[BaseModel], definitions: dict[str, Schema]) -> Schema:
    """A model's schema. What it refers to is added to `definitions`, under names not yet taken."""
    suffix = f"_{len(definitions)}"
    try:
        model.model_rebuild()
        template = f"#/$defs/{{model}}{suffix}"
        schema = model.model_json_schema(ref_template=template, schema_generator=_Generator)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise _unsupported(error) from None
    if any(node.get("format") == "password" and node.get("writeOnly") for node in nodes(schema)):
        raise TypeError("rules could not read a Secret")
    definitions |= {name + suffix: each for name, each in schema.pop("$defs", {}).items()}
    return schema


def validated(model: type[BaseModel], value: Any) -> BaseModel:
    """A JSON value as the model. Raises ValueError, which names the fields."""
    try:
        # A strict model takes a date, an enum or a tuple only from JSON's text.
        return model.model_validate_json(msgspec.json.encode(value))
    except ValidationError as error:
        faults = [(".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()[:_MOST_FAULTS]]
        raise ValueError("; ".join(": ".join(filter(None, each)) for each in faults)) from None


def content_of(record: Any) -> Any:
    """What a model or a pydantic dataclass holds, under the keys of its schema.

    Pydantic's own dump will not do, since serializers may rename, change or leave out a field.
    """
    if isinstance(record, RootModel):
        return record.root
    cls, chosen = type(record), getattr(record, "model_fields_set", ())
    # A field comes after the extras, so that an extra of the same name cannot stand in for it.
    content = dict(getattr(record, "model_extra", None) or {})
    for name, field in cls.__pydantic_fields__.items():
        key, value = _key_of(cls, name, field), getattr(record, name)
        content[key] = value
        if value is None and field.default is None and name not in chosen:
            del content[key]
    return content


def _key_of(cls: Any, name: str, field: FieldInfo) -> str:
    """The key under which a field is in the schema."""
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    alias = field.validation_alias
    if alias is None or config.get("validate_by_alias") is False:
        return name
    for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
        match choice.path if isinstance(choice, AliasPath) else [choice]:
            case [str(key)]:
                return key
    raise TypeError(f"a schema cannot show the AliasPath of {cls.__name__}.{name}")


def _require_keys(cls: Any) -> None:
    fields = cls.__pydantic_fields__
    if len({_key_of(cls, name, field) for name, field in fields.items()}) < len(fields):
        raise TypeError(f"two fields of {cls.__name__} have the same alias")


def _unsupported(error: Any) -> TypeError:
    return TypeError(error.message.partition("\n")[0].partition(". ")[0])
