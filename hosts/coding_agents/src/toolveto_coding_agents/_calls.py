"""The guard's `Call` for one use of a coding agent's tool."""

import attrs

from toolveto import Call, Guard, Scope
from toolveto_coding_agents._dialects import Event
from toolveto_coding_agents._dialects.base import UNKNOWN_SERVER
from toolveto_coding_agents._tools import Use
from toolveto_common import mcp_tools, portable

# The official filesystem server has these names too, and rules that use them are meant for it.
_SHARED_NAMES = {"read_file", "write_file", "list_directory"}


@attrs.frozen
class Caller:
    """What is the same for all the calls from one host."""

    guard: Guard
    host: str
    user: str | None

    def call(self, event: Event, use: Use) -> Call:
        """The usual reading of the call."""
        return self.readings(event, use)[0]

    async def strictest(self, event: Event, use: Use) -> Call:
        """The reading to admit."""
        return await mcp_tools.strictest(self.readings(event, use), self.guard.acheck)

    def readings(self, event: Event, use: Use) -> list[Call]:
        """The call under each set of aliases that it may have. Only an MCP tool has several."""
        context: dict[str, object] = {"host": self.host}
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
        """A rule that permits one of the host's own tools must not permit a server's namesake."""
        own = portable.OWN_NAMES if self.host == "gemini" else portable.OWN_NAMES - _SHARED_NAMES
        return portable.TOOLS | own

    def _possible_names(self, name: str) -> tuple[str, ...]:
        """A tool whose server is not known may be on any server that the policy restricts."""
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
