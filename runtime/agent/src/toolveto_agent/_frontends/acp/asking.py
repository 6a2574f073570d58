"""Putting an interrupt to the editor's user."""

import enum
from typing import Any

import attrs
from acp import RequestError, schema

from toolveto_agent import events
from toolveto_agent._frontends.acp import answers, calls
from toolveto_agent._frontends.acp.errors import failed
from toolveto_agent._frontends.acp.markdown import encodable
from toolveto_agent._frontends.acp.view import View
from toolveto_common.text import printable


class NoAnswer(enum.Enum):
    DISMISSED = enum.auto()


_DISMISS = answers.Choice("dismiss", "Stop without answering", "reject_once", NoAnswer.DISMISSED)


@attrs.frozen
class Asker:
    _view: View
    _has_forms: bool

    def can_ask(self, interrupt: events.Interrupt) -> bool:
        return bool(self._form(interrupt) or answers.choices(interrupt))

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

    def _form(self, interrupt: events.Interrupt) -> answers.Form | None:
        return answers.form(interrupt) if self._has_forms else None

    async def _fill(self, interrupt: events.Interrupt, form: answers.Form) -> Any:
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
        view, choices = self._view, answers.choices(interrupt)
        details = calls.details(interrupt.call, view.folder)
        if interrupt.kind != "approval":
            details["title"], choices = printable(interrupt.message), (*choices, _DISMISS)
        content = [calls.verbatim(interrupt.message), *calls.changes(interrupt.call, view.folder)]
        reply = await view.client.request_permission(
            session_id=view.session,
            tool_call=schema.ToolCallUpdate(**details, status="pending", content=content),
            options=[each.option for each in choices],
        )
        if not isinstance(reply.outcome, schema.AllowedOutcome):
            return NoAnswer.DISMISSED
        for each in choices:
            if each.id == reply.outcome.option_id:
                return each.answer
        raise ValueError(reply.outcome.option_id)
