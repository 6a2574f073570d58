"""People's answers to interrupts."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from toolveto import Allow, Decision, Deny, ToolvetoError
from toolveto_agent._turn.state import SessionState
from toolveto_tools import Shape

APPROVAL = "approval"
APPROVAL_SCHEMA = {
    "type": ["boolean", "object"],
    "properties": {
        "approve": {"type": "boolean"},
        "always": {"type": "boolean"},
        "reason": {"type": "string"},
        "by": {"type": "string"},
    },
    "required": ["approve"],
    "additionalProperties": False,
}


class BadAnswer(ToolvetoError):
    """An answer does not fit its interrupt, which is still pending."""


def accept(state: SessionState, answers: Mapping[str, Any]) -> None:
    """Give all the answers to their calls, or raise BadAnswer and give none."""
    waiting = {each.interrupt.id: each for each in state.thread.open_calls() if each.interrupt}
    checked = []
    for name, answer in answers.items():
        call = waiting.get(name)
        if call is None or call.interrupt is None:
            pending = ", ".join(waiting) or "none"
            raise BadAnswer(f"No interrupt {name!r} is pending. Pending: {pending}.")
        try:
            checked.append((call, call.interrupt.kind, Shape(call.interrupt.schema).read(answer)))
        except ValueError as error:
            raise BadAnswer(f"The answer to {name} does not fit: {error}. Answer again.") from None
    for call, kind, answer in checked:
        call.interrupt = None
        if kind != APPROVAL:
            call.answers.append(answer)
            continue
        call.approval = answer if isinstance(answer, dict) else {"approve": answer}
        if call.approval.get("always"):
            state.standing[call.ask_digest] = call.approval


def verdict_of(approval: Mapping[str, Any], user: str | None) -> Allow | Deny:
    answer = Allow if approval["approve"] else Deny
    return answer(approval.get("reason", ""), by=approval.get("by") or user or "user")


def digest_of(decision: Decision) -> str:
    """What an "always" answer covers: this exact call under these rules, as in the inbox."""
    call, rules = decision.call, [ask.rule for ask in decision.asks]
    text = json.dumps([call.tool, call.args, call.cwd, rules], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()
