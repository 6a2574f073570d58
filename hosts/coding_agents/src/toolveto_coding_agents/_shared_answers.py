"""One judgement for an event that reaches both the user's hooks and a project's."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._events import Event, Outcome
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common.pending import BoundedTable

_MOST_ANSWERS = 64
# Some agents start an event's hooks one after another.
_ANSWER_SECONDS = 10.0


class _Shared(NamedTuple):
    answer: asyncio.Future[Outcome]
    #: The installations that have had it.
    given_to: set[Hashable]


class SharedAnswers:
    """Recent answers, so that an event that reaches several installed hooks is judged once.

    No hook gets an answer twice. If it sends the same event again, that is another call.
    """

    def __init__(self) -> None:
        self._shared = BoundedTable[_Shared](_MOST_ANSWERS, lifetime_seconds=_ANSWER_SECONDS)

    async def get(
        self, key: Hashable, command: HookCommand, judge: Callable[[], Awaitable[Outcome]]
    ) -> Outcome:
        installation = command.host, command.in_project, command.policy, command.timeout
        self._shared.drop_stale()
        shared = self._shared.get(key)
        if shared and installation not in shared.given_to:
            shared.given_to.add(installation)
            await asyncio.wait([shared.answer])
            if not shared.answer.cancelled():
                return shared.answer.result()
        shared = _Shared(asyncio.get_running_loop().create_future(), {installation})
        self._shared.put(key, shared)
        try:
            shared.answer.set_result(await judge())
        finally:
            shared.answer.cancel()  # If this hook failed or left, the others judge for themselves.
        self._shared.put(key, shared)  # A person may have taken longer than an answer is kept.
        return shared.answer.result()


def digest_of(agent: CodingAgent, event: Event) -> bytes:
    """What is equal for one event, under whichever names an agent sends it."""
    name = event.phase if event.phase == "stop" else event.name
    call = agent.tools.get(event.tool, event.tool), event.mcp_names, event.input
    facts = agent.name, name, event.session, event.call_id, event.agent, event.cwd, event.root
    content = repr((facts, call, event.response, event.error)).encode(errors="surrogatepass")
    return hashlib.sha256(content).digest()
