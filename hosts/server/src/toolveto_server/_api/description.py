"""The OpenAPI description, against which every request is checked."""

import functools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from jsonschema_rs import Draft202012Validator, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from toolveto_common import json_text
from toolveto_common.serving.limits import Limit
from toolveto_common.serving.messages import BODY_LIMIT, read_object

T = TypeVar("T")

DESCRIPTION: dict[str, Any] = yaml.safe_load(Path(__file__).with_name("openapi.yaml").read_bytes())

_SCHEMAS = DESCRIPTION["components"]["schemas"]
_VALIDATORS = {name: Draft202012Validator(schema) for name, schema in _SCHEMAS.items()}
_NAME_SHOWN = 80


async def read_fields(
    request: Request, schema: str, build: Callable[..., T], limit: Limit = BODY_LIMIT
) -> T:
    """What `build` makes of the body's fields, which must fit the named schema.

    A null counts as left out.
    """

    def convert(body: dict[str, Any]) -> T:
        try:
            for error in _VALIDATORS[schema].iter_errors(body):
                raise HTTPException(400, _explain(error, _SCHEMAS[schema]))
        except ValueError:  # The validator cannot describe a lone surrogate or a long decimal.
            raise HTTPException(
                400, "a field has the wrong name or type. See /openapi.json."
            ) from None
        return build(**without_nulls(body))

    return await read_object(request, convert, limit, exact=True)


def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _explain(error: ValidationError, schema: Any) -> str:
    """A fault in words. The library's own message quotes the value, which nothing has masked."""
    place = ".".join(map(str, error.instance_path)) or "the body"
    *steps, keyword = error.schema_path
    schema = functools.reduce(operator.getitem, steps, schema)
    wanted = schema[keyword]
    given: Any = error.instance
    match keyword:
        case "additionalProperties":
            known = schema["properties"]
            unknown = min(given.keys() - known.keys())[:_NAME_SHOWN]
            return f"{place} has the unknown field {unknown!r}. Use only: {', '.join(known)}."
        case "required":
            return f"{place} lacks the field {min(set(wanted) - given.keys())!r}. Add it."
        case "type":
            types = wanted if isinstance(wanted, str) else " or ".join(wanted)
            return f"{place} is {json_text.describe_type(given)}. Give the type {types}."
        case "enum":
            return f"{place} is not a known word. Give one of: {', '.join(wanted)}."
        case "minLength":
            return f"{place} is empty. Give a value."
        case _:
            return f"{place} breaks its {keyword} of {wanted}. See /openapi.json."
