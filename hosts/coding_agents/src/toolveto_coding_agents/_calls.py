"""From an event's portable uses to the guard's calls."""

import getpass

import attrs

from toolveto import Call, Guard
from toolveto_coding_agents._agents.claude_code import ClaudeCode
from toolveto_coding_agents._events import Event
from toolveto_coding_agents._mcp_names import McpNames
from toolveto_coding_agents._uses import ToolUse
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common import mcp_tools, portable

# A policy that is shared between agents may well be written in Claude Code's names.
_RESERVED = portable.TOOLS.union(ClaudeCode.tools)


@attrs.frozen(slots=False)
class CallBuilder:
    """The maker of the guard's calls for one coding agent and its user."""

    guard: Guard
    agent: CodingAgent
    user: str | None
    #: The names in the rules, for the policies that were last in force.
    _names: dict[object, McpNames] = attrs.field(init=False, factory=dict, eq=False, repr=False)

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
        if event.other_cwds:
            context["other_cwds"] = list(event.other_cwds)
        if use.tool == "bash" and (shells := self.agent.shells(event)) != ("bash",):
            context["shell"] = list(shells) if shells[1:] else shells[0]
        if event.mcp_names:
            server, _, name = use.tool.partition(":")
            known = event.mcp_facts
            context |= mcp_tools.McpTool(server, name, known.annotations, known.folders).context
            alias_readings = self._mcp_aliases(event, use)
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

    def _mcp_aliases(self, event: Event, use: ToolUse) -> list[tuple[str, ...]]:
        rules = self._mcp_names
        bare = [each.partition(":")[2] for each in event.mcp_names]
        names = [*use.aliases, *rules.as_written([use.tool, *use.aliases])]
        names += rules.on_any_server(use.tool)
        bare += list(rules.as_written(bare))
        # Under the name of one of the agent's own tools, a server's tool gains no permission.
        readings = mcp_tools.alias_readings(bare, names, _RESERVED.union(self.agent.tools))
        if event.is_name_cut and (whole := rules.starting_with([*event.mcp_names, *bare])):
            readings.append((*readings[0], *whole))
        return readings

    @property
    def _mcp_names(self) -> McpNames:
        policies = self.guard.policies
        if (names := self._names.get(policies)) is None:
            names = McpNames(self.guard, self.agent.spell_mcp)
            self._names.clear()
            self._names[policies] = names
        return names


def login_name() -> str | None:
    """The user for whom a hook on this machine makes calls."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None
