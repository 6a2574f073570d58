"""Putting an interrupt to the editor's user, as options, a form or a message to reply to."""

import contextlib
import enum
import json
from collections.abc import Mapping
from typing import Any

import attrs
from acp import RequestError, schema

from toolveto_agent import events
from toolveto_agent._frontends.acp.requests import failed
from toolveto_agent._frontends.acp.view import View, changes, details, encodable, fenced, verbatim
from toolveto_common import json_text
from toolveto_common.text import printable

_FIELD = "answer"
_FIELD_TYPES = ("string", "number", "integer", "boolean")


@attrs.frozen
class Choice:
    """One option that an editor shows, and the answer that it stands for."""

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


def choices_for(interrupt: events.Interrupt) -> tuple[Choice, ...]:
    """The options for an interrupt, or none if its answers cannot be listed."""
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
    """The fields that an editor shows for an interrupt."""

    fields: schema.ElicitationSchema
    #: Whether the answer is one value, which a form can hold only as a field.
    is_wrapped: bool

    def answer(self, content: Mapping[str, Any]) -> Any:
        return content.get(_FIELD) if self.is_wrapped else dict(content)


def form_for(interrupt: events.Interrupt) -> Form | None:
    """The form for an interrupt, if its answer is a plain value or a flat object of them."""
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
    """A typed answer as a value. What is not JSON stays text, for the turn to refuse."""
    if interrupt.schema.get("type") != "string":
        with contextlib.suppress(json_text.JsonError, RecursionError):
            return json_text.parse(text)
    return text.strip()


class NoAnswer(enum.Enum):
    DISMISSED = enum.auto()


_DISMISS = Choice("dismiss", "Stop without answering", "reject_once", NoAnswer.DISMISSED)


@attrs.frozen
class Asker:
    """The means to put interrupts to one editor."""

    _view: View
    _has_forms: bool

    def can_ask(self, interrupt: events.Interrupt) -> bool:
        return bool(self._form(interrupt) or choices_for(interrupt))

    async def ask(self, interrupt: events.Interrupt) -> Any:
        """The answer, or DISMISSED. If the editor fails to give either, it is still pending."""
        try:
            # A form comes first: an editor that allows all requests would pick an option unasked.
            if form := self._form(interrupt):
                return await self._fill(interrupt, form)
            return await self._choose(interrupt)
        except (RequestError, ValueError) as error:
            cause = error if isinstance(error, RequestError) else "its reply was not one on offer"
            raise failed(
                "not_answered", f"the editor gave no answer: {cause}. Send /continue to try again."
            ) from None

    def _form(self, interrupt: events.Interrupt) -> Form | None:
        return form_for(interrupt) if self._has_forms else None

    async def _fill(self, interrupt: events.Interrupt, form: Form) -> Any:
        mode = schema.ElicitationFormSessionMode(
            session_id=self._view.session,
            tool_call_id=interrupt.call.id,
            requested_schema=form.fields,
        )
        reply = await self._view.client.create_elicitation(encodable(interrupt.message), mode)
        if isinstance(reply, schema.AcceptElicitationResponse):
            return form.answer(reply.content or {})
        return NoAnswer.DISMISSED

    async def _choose(self, interrupt: events.Interrupt) -> Any:
        view, choices = self._view, choices_for(interrupt)
        fields = details(interrupt.call, view.folder)
        if interrupt.kind != "approval":
            fields["title"], choices = printable(interrupt.message), (*choices, _DISMISS)
        content = [verbatim(interrupt.message), *changes(interrupt.call, view.folder)]
        reply = await view.client.request_permission(
            session_id=view.session,
            tool_call=schema.ToolCallUpdate(**fields, status="pending", content=content),
            options=[each.option for each in choices],
        )
        if not isinstance(reply.outcome, schema.AllowedOutcome):
            return NoAnswer.DISMISSED
        for each in choices:
            if each.id == reply.outcome.option_id:
                return each.answer
        raise ValueError(reply.outcome.option_id)
