"""The ways in which an editor can answer a schema: options, a form, or typed text."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import attrs
from acp import schema

from toolveto_agent import events
from toolveto_agent._frontends.acp.markdown import encodable, fenced
from toolveto_common import json_text
from toolveto_common.text import printable

_FIELD = "answer"
_FIELD_TYPES = ("string", "number", "integer", "boolean")


@attrs.frozen
class Choice:
    id: str
    name: str
    kind: schema.PermissionOptionKind
    answer: Any

    @property
    def option(self) -> schema.PermissionOption:
        return schema.PermissionOption(option_id=self.id, name=self.name, kind=self.kind)


REJECT_ONCE = {"approve": False}
_APPROVALS = (
    Choice("allow_once", "Allow", "allow_once", {"approve": True}),
    Choice(
        "allow_always", "Always allow this call", "allow_always", {"approve": True, "always": True}
    ),
    Choice("reject_once", "Reject", "reject_once", REJECT_ONCE),
    Choice(
        "reject_always",
        "Always reject this call",
        "reject_always",
        {"approve": False, "always": True},
    ),
)


def choices(interrupt: events.Interrupt) -> tuple[Choice, ...]:
    """Empty if the answers cannot be listed. None of a question's is for an editor to remember."""
    if interrupt.kind == "approval":
        return _APPROVALS
    if interrupt.schema.get("type") == "boolean":
        return Choice("yes", "Yes", "allow_once", True), Choice("no", "No", "reject_once", False)
    return tuple(
        Choice(f"choice_{number}", printable(_label(value)), "allow_once", value)
        for number, value in enumerate(interrupt.schema.get("enum", ()), 1)
    )


def _label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


@attrs.frozen
class Form:
    fields: schema.ElicitationSchema
    #: The answer is one value, which a form can hold only as a field.
    is_wrapped: bool

    def answer(self, content: Mapping[str, Any]) -> Any:
        return content.get(_FIELD) if self.is_wrapped else dict(content)


def form(interrupt: events.Interrupt) -> Form | None:
    """None unless the answer is a plain value, or a flat object of them."""
    wanted = interrupt.schema
    is_wrapped = wanted.get("type") != "object"
    properties = {_FIELD: wanted} if is_wrapped else wanted.get("properties", {})
    fields = {name: _field(each) for name, each in properties.items()}
    if interrupt.kind == "approval" or not fields or None in fields.values():
        return None
    required = [_FIELD] if is_wrapped else wanted.get("required", [])
    whole = {"type": "object", "properties": fields, "required": required}
    try:
        return Form(schema.ElicitationSchema.model_validate(whole), is_wrapped)
    except ValueError:
        return None


def _field(wanted: Any) -> dict[str, Any] | None:
    match wanted:
        case {"enum": [*values]}:
            is_text = all(isinstance(each, str) for each in values)
            return {**wanted, "type": "string"} if is_text else None
        case {"type": str(type)} if type in _FIELD_TYPES:
            return dict(wanted)
    return None


def as_message(interrupt: events.Interrupt) -> str:
    """The question, for an editor that can answer it only with a message."""
    how = "Reply with your answer, or /dismiss."
    if interrupt.schema.get("type") != "string":
        shape = fenced(json.dumps(dict(interrupt.schema)))
        how = f"Reply with JSON that fits this schema, or /dismiss.\n{shape}"
    return encodable(f"\n\n{fenced(interrupt.message)}\n{how}\n")


def from_message(interrupt: events.Interrupt, text: str) -> Any:
    """What is not JSON stays text, and the turn says why it does not fit."""
    if interrupt.schema.get("type") != "string":
        with contextlib.suppress(json_text.JsonError, RecursionError):
            return json_text.parse(text)
    return text.strip()
