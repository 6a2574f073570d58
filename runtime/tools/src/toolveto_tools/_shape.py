"""The type of one value that comes from outside, such as an answer."""

from collections.abc import Mapping
from typing import Any

import msgspec

from toolveto import thaw
from toolveto_tools import _schemas
from toolveto_tools._parameters import schema_of, to_path
from toolveto_tools._validation import Validator
from toolveto_tools._values import DefinitionError, Failure


class Shape:
    """Made from a type that a tool could take, or from a JSON Schema."""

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
        """As strict providers want it, if it can be put that way."""
        return _schemas.strict(_schemas.with_properties(self.schema), takes_references=True)

    def read(self, value: Any) -> Any:
        """A JSON value as the type. Raises ValueError, which names the field."""
        value = thaw(value)
        try:
            self._validator.check(value)
            return msgspec.convert(value, self._type, strict=False, dec_hook=to_path)
        except Failure as failure:
            raise ValueError(failure.error.details["cause"]) from None
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None
