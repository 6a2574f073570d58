"""Checking arguments against a schema, with errors that name the field."""

import itertools
from collections.abc import Iterator
from typing import Any, NoReturn

import jsonschema_rs

from toolveto_tools._schemas import Schema
from toolveto_tools._values import DefinitionError, Failure

_MOST_FAULTS = 5
_LONGEST_FAULT = 200


class Validator:
    """A compiled JSON Schema, which fetches nothing."""

    def __init__(self, schema: Schema) -> None:
        try:
            # Without a retriever of its own, it would fetch whatever a `$ref` names.
            self._compiled = jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            cause = str(error).partition("\n")[0]
            raise DefinitionError(f"its schema is not valid ({cause}). Correct it.") from None

    def check(self, args: dict[str, Any]) -> None:
        """Raise Failure unless the arguments fit. A null where none is allowed is removed first."""
        try:
            if self._compiled.is_valid(args):
                return
            for error in self._faults(args):
                if error.instance is None and error.instance_path:
                    _remove(args, error.instance_path)
            faults = [_describe(e) for e in itertools.islice(self._faults(args), _MOST_FAULTS)]
        except ValueError as error:
            raise invalid(f"they are not JSON values ({error})") from None
        if faults:
            raise invalid("; ".join(text for _, text in faults), [field for field, _ in faults])

    def _faults(self, args: dict[str, Any]) -> Iterator[jsonschema_rs.ValidationError]:
        return (leaf for error in list(self._compiled.iter_errors(args)) for leaf in _leaves(error))


def invalid(cause: str, fields: list[str] | None = None) -> Failure:
    message, fix = f"The arguments are wrong: {cause}.", "Correct them, and call the tool again."
    return Failure(
        "invalid_arguments", message, fix, details={"fields": fields or [], "cause": cause}
    )


def _leaves(error: jsonschema_rs.ValidationError) -> Iterator[jsonschema_rs.ValidationError]:
    """The faults to report: for a union, those of the only branch of the right type, if any."""
    depth = len(error.instance_path)
    branches = [
        branch
        for branch in getattr(error.kind, "context", None) or ()
        if not any(len(e.instance_path) == depth and e.schema_path[-1:] == ["type"] for e in branch)
    ]
    if len(branches) == 1 and branches[0]:
        yield from (leaf for each in branches[0] for leaf in _leaves(each))
    else:
        yield error


def _describe(error: jsonschema_rs.ValidationError) -> tuple[str, str]:
    path = list(error.instance_path)
    if isinstance(missing := getattr(error.kind, "property", None), str):
        path, text = [*path, missing], "it is required"
    elif extra := getattr(error.kind, "unexpected", None):
        path, text = [*path, extra[0]], "there is no such argument"
    elif len(text := error.message) > _LONGEST_FAULT:  # The value comes first, and the cause last.
        text = f"{text[: _LONGEST_FAULT // 4]}…{text[-_LONGEST_FAULT // 2 :]}"
    field = ".".join(map(str, path))[:_LONGEST_FAULT]
    return field, f"{field}: {text}" if field else text


def _remove(value: Any, path: list[str | int]) -> None:
    for step in path[:-1]:
        value = value[step]
    if isinstance(value, dict):
        value.pop(path[-1], None)


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a tool's schema must be whole, with no reference to another document")
