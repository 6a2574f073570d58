"""What a span says about a call, by the GenAI conventions where they have a name for it."""

import functools
import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal

import attrs

from toolveto import Event, Revision, record_fields

Content = Literal["arguments", "results", "reasons", "people"]
Mask = Callable[[Any], Any]

_LONGEST_NAME = 200


def sendable(text: object, longest: int = _LONGEST_NAME) -> str:
    """Text cut to size and valid as UTF-8, since one lone surrogate would lose a whole batch."""
    whole = str(text)
    cut = whole if len(whole) <= longest else whole[: longest - 1] + "…"
    return cut.encode(errors="replace").decode()


def error_type(event: Event) -> str | None:
    """Why the call gave the model no data, if this event says so."""
    if event.outcome == "denied":
        return "permission_denied"
    return sendable(event.result.error.code) if event.result and event.result.error else None


@functools.lru_cache(maxsize=256)
def policy_of(revisions: tuple[Revision, ...]) -> dict[str, Any]:
    """The attributes that name the top layer, and any under it. The caller must not change them."""
    if not revisions:
        return {}
    *bases, top = revisions
    found = {
        f"toolveto.policy.{key}": sendable(text) for key, text in top._asdict().items() if text
    }
    named = tuple(f"{sendable(b.name)} {sendable(b.revision or '-')} {b.digest}" for b in bases)
    return found | ({"toolveto.policy.bases": named} if named else {})


@attrs.frozen
class Describer:
    """The maker of a span's attributes, with only the content that the policy asks for."""

    content: frozenset[Content]
    longest: int

    def call(self, event: Event) -> dict[str, Any]:
        """The attributes that are known when a span starts, and that a sampler can see."""
        call = event.call
        names = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.conversation.id": call.session,
            "gen_ai.agent.name": call.agent,
            "user.id": "people" in self.content and call.user,
        }
        found = {key: sendable(name) for key, name in names.items() if name}
        if "arguments" in self.content:
            found["gen_ai.tool.call.arguments"] = self._text(call.args)
        return found

    def event(self, event: Event, mask: Mask) -> dict[str, Any]:
        """The attributes that an event adds to its span, or changes in it."""
        decision = event.decision
        found = {
            "toolveto.verdict": decision.verdict,
            "toolveto.outcome": event.outcome,
            "toolveto.rule": decision.rule,
            "toolveto.failed": decision.failed,
            "toolveto.decision.id": decision.id,
            "toolveto.request.id": decision.request_id,
            "toolveto.asks": [ask.rule or "default" for ask in decision.asks],
            "toolveto.shadow": [f"{each.rule}:{each.verdict}" for each in decision.shadow],
            "toolveto.rewrites": event.rewrites,
            "toolveto.redactions": sum(event.redactions.values()),
            "error.type": error_type(event),
            **policy_of(event.revisions),
        }
        if "people" in self.content and decision.approver:
            found["toolveto.approver"] = sendable(decision.approver)
        # A reason can quote the arguments, and an error's message is the tool's output.
        if "reasons" in self.content:
            found["toolveto.reason"] = self._text(decision.message)
        if "results" in self.content and event.result and event.outcome != "withheld":
            if event.result.error:
                found["toolveto.error.message"] = self._text(event.result.error.message)
            else:
                # The kernel masks all of an event but the result's data.
                found["gen_ai.tool.call.result"] = self._text(mask(event.result.data))
        return {key: value for key, value in found.items() if value}

    def _text(self, value: Any) -> str:
        if not isinstance(value, str):
            value = json.dumps(value, ensure_ascii=False, skipkeys=True, default=_spell)
        return sendable(value, self.longest)


def _spell(value: Any) -> Any:
    """An object as JSON data: its fields, or else its type, since no mask has seen its text."""
    if isinstance(value, Decimal):
        return str(value)
    return record_fields(value) or f"<{type(value).__name__}>"
