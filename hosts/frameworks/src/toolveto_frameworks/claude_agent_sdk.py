"""The Claude Agent SDK: `options = govern(ClaudeAgentOptions(...), guard)`."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher
from claude_agent_sdk.types import HookEvent

from toolveto import Guard
from toolveto_coding_agents.gatekeeper import Gatekeeper

__all__ = ["govern"]

_EVENTS: tuple[HookEvent, ...] = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop")
# An approver is given up on before the SDK gives up on the hook, so that the denial is logged.
_HOOK_SECONDS = 600.0
_WAIT_SECONDS = 590.0


def govern(
    options: ClaudeAgentOptions,
    guard: Guard,
    /,
    *,
    session: str | None = None,
    user: str | None = None,
) -> ClaudeAgentOptions:
    """A copy of the options with the guard's hooks added. `session` replaces the SDK's own id."""
    keeper = Gatekeeper(guard, "claude-code", user=user)

    async def hook(payload: Any, _tool_use_id: str | None, _context: object) -> Any:
        if session is not None:
            payload = {**payload, "session_id": session}
        return await keeper.answer(payload, deadline=time.monotonic() + _WAIT_SECONDS)

    hooks = dict(options.hooks or {})
    for event in _EVENTS:
        matcher = HookMatcher(hooks=[hook], timeout=_HOOK_SECONDS)
        if event == "PreToolUse":
            matcher.on_failure = "block"
        hooks[event] = [*hooks.get(event, ()), matcher]
    return dataclasses.replace(options, hooks=hooks)
