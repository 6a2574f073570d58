"""The guard's `Call` for one use of a coding agent's tool."""

import attrs

from toolveto import Call, Guard, Scope
from toolveto_coding_agents.dialects import Event
from toolveto_coding_agents.dialects.base import UNKNOWN_SERVER
from toolveto_coding_agents.tools import Use


@attrs.frozen
class Caller:
    """What is the same for all the calls from one host."""

    guard: Guard
    host: str
    user: str | None

    def call(self, event: Event, use: Use) -> Call:
        return Call(
            use.tool,
            use.args,
            session=event.session,
            user=self.user,
            agent=event.agent,
            id=event.call_id,
            cwd=use.cwd,
            root=event.root or event.cwd,
            context={"host": self.host},
            aliases=use.aliases + self._possible_names(use.tool),
        )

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
