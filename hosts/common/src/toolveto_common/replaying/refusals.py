"""Telling from a recorded result that a guard or a person kept its call from running."""

from __future__ import annotations

import re

from toolveto import ToolError
from toolveto_common.text import DENIAL_PREFIX

__all__ = ["PERMISSION_DENIED", "is_refusal", "reads_as_refusal"]

PERMISSION_DENIED = "permission_denied"

# A withheld result has the same code as a denial, but its tool did run.
_WITHHELD = "The tool ran, but its result was withheld."
_OPENINGS = (
    DENIAL_PREFIX,
    "No rule allows this call, and the policy's default is ",
    "This call is outside the floor, which no rule or approval overrides.",
    "Approval was refused",
    "Approval timed out: ",
    "It needs approval, and there is no approver to ask.",
    "Only a named group may approve it",
    "Tool execution was not approved.",  # The OpenAI Agents SDK
    "The tool call was denied.",  # Pydantic AI
)
_WRAPPER = re.compile(r'Error: |\{\s*"error":\s*"')  # The second is Pydantic AI's.
_WITHOUT_A_REASON = re.compile(r"Rule \S+ denies this call[.:]")
_ERROR_AS_JSON = re.compile(rf'\{{\s*(?:"error":\s*\{{\s*)?"code":\s*"{PERMISSION_DENIED}"')


def is_refusal(error: ToolError | None) -> bool:
    if error is None or _WITHHELD in error.message:
        return False
    return error.code == PERMISSION_DENIED or reads_as_refusal(error.message)


def reads_as_refusal(text: str) -> bool:
    """Only the opening counts, since a tool that ran may quote a denial."""
    if wrapper := _WRAPPER.match(text):
        text = text[wrapper.end() :]
    if text.startswith(_OPENINGS) or _WITHOUT_A_REASON.match(text):
        return True
    return bool(_ERROR_AS_JSON.match(text)) and _WITHHELD not in text
