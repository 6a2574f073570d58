"""OpenAI's Codex CLI. A reply that it does not expect fails the hook, and the call goes through."""

from toolveto_coding_agents._dialects.base import Event, Json, Pass, Replacement
from toolveto_coding_agents._dialects.claude_code import ClaudeCode, specific


class Codex(ClaudeCode):
    """Codex's dialect, which is Claude Code's without asks or replaced results."""

    name = "codex"
    root_variable = ""

    def can_ask(self, event: Event) -> bool:
        return False

    def let_pass(self, event: Event, passing: Pass) -> Json:
        """The reply for a pass. Codex takes "allow" and a rewrite only together."""
        if passing.input is None:
            return {}
        return specific(event, {"permissionDecision": "allow", "updatedInput": passing.input})

    def replace(self, event: Event, replacement: Replacement) -> Json:
        return {"decision": "block", "reason": replacement.text}
