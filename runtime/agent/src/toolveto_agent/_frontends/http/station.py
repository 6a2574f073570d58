"""One named agent, kept open between requests, and the turns that it is running."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolveto_agent import Agent, Turn
    from toolveto_agent._frontends.setup import Agents

_CLOSING_SECONDS = 5
_POLL_SECONDS = 0.2


class Station:
    """The agent stays open so that its MCP servers, and state in memory, outlast a turn."""

    def __init__(self, agents: Agents, name: str, is_stopping: Callable[[], bool]) -> None:
        self._agents = agents
        self._name = name
        self._is_stopping = is_stopping
        self._opening: asyncio.Future[Agent] | None = None
        self._keeper: asyncio.Task[None] | None = None
        #: By user and session.
        self.turns: dict[tuple[str, str], Turn] = {}

    async def agent(self) -> Agent:
        """Opened when first needed. If that fails, the next request tries again."""
        if self._opening is None:
            self._opening = asyncio.get_running_loop().create_future()
            self._keeper = asyncio.create_task(self._keep(self._opening))
        return await asyncio.shield(self._opening)

    @contextlib.asynccontextmanager
    async def running(self, user: str, session: str, turn: Turn) -> AsyncIterator[Turn]:
        """Take the session, and let go of it however the block ends."""
        try:
            await turn.start()
            self.turns[user, session] = turn
            yield turn
        finally:
            try:
                await turn.aclose()
            finally:
                if self.turns.get((user, session)) is turn:
                    del self.turns[user, session]

    async def _keep(self, opening: asyncio.Future[Agent]) -> None:
        """Hold the agent until the event loop, as it ends, cancels this task."""
        try:
            async with self._agents.open(self._name) as agent:
                opening.set_result(agent)
                try:
                    await self._watch()
                finally:
                    await self._end_turns()
        except Exception as error:
            if opening.done():
                raise
            opening.set_exception(error)
        finally:
            self._opening = None
            opening.cancel()

    async def _watch(self) -> None:
        """A stopping server waits for its responses, so end each with its proper last event."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self._is_stopping():
                for turn in self.turns.values():
                    turn.cancel()

    async def _end_turns(self) -> None:
        """They need the guard to save their sessions."""
        if closing := [asyncio.create_task(turn.aclose()) for turn in self.turns.values()]:
            await asyncio.wait(closing, timeout=_CLOSING_SECONDS)
