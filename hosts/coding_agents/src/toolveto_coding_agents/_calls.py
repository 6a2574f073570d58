"""From an event's portable uses to the guard's calls."""

import getpass

import attrs

from toolveto import Call, Guard, Scope
from toolveto_coding_agents._agents.claude_code import ClaudeCode
from toolveto_coding_agents._events import UNKNOWN_SERVER, Event
from toolveto_coding_agents._uses import ToolUse
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common import mcp_tools, portable

# A policy that is shared between agents may well be written in Claude Code's names.
_RESERVED = portable.TOOLS.union(ClaudeCode.tools)


@attrs.frozen
class CallBuilder:
    """The maker of the guard's calls for one coding agent and its user."""

    guard: Guard
    agent: CodingAgent
    user: str | None

    def call(self, event: Event, use: ToolUse) -> Call:
        """The usual reading of the call."""
        return self.readings(event, use)[0]

    async def strictest(self, event: Event, use: ToolUse) -> Call:
        """The reading to admit."""
        return await mcp_tools.strictest(self.readings(event, use), self.guard.acheck)

    def readings(self, event: Event, use: ToolUse) -> list[Call]:
        """The call under each set of aliases that it may have. Only an MCP tool has several."""
        context: dict[str, object] = {"host": self.agent.name}
        alias_readings = [use.aliases]
        if event.mcp_names:
            server, _, name = use.tool.partition(":")
            known = event.mcp_facts
            context |= mcp_tools.McpTool(server, name, known.annotations, known.folders).context
            bare = [each.partition(":")[2] for each in event.mcp_names]
            host_names = use.aliases + self._possible_names(use.tool)
            alias_readings = mcp_tools.alias_readings(bare, host_names, self._reserved_names())
        return [
            Call(
                use.tool,
                use.args,
                session=event.session,
                user=self.user,
                agent=event.agent,
                id=event.call_id,
                cwd=use.cwd,
                root=event.root or event.cwd,
                context=context,
                aliases=aliases,
            )
            for aliases in alias_readings
        ]

    def _reserved_names(self) -> frozenset[str]:
        """The names of the host's own tools, under which a server's tool gains no permission."""
        return _RESERVED.union(self.agent.tools)

    def _possible_names(self, name: str) -> tuple[str, ...]:
        """The names that a tool of an unknown server has on each server that rules restrict."""
        server, _, tool = name.partition(":")
        if server != UNKNOWN_SERVER:
            return ()
        rules = (rule for policy in self.guard.policies for rule in policy.rules)
        scopes = (rule.selector.scope for rule in rules if rule.traits.effect != "permit")
        patterns = {pattern for scope in scopes for pattern in scope.patterns if ":" in pattern}
        names = {pattern: f"{pattern.partition(':')[0]}:{tool}" for pattern in patterns}
        return tuple(
            sorted({n for pattern, n in names.items() if Scope(pattern).includes(Call(n))})
        )


def login_name() -> str | None:
    """The user for whom a hook on this machine makes calls."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None
