"""What both kinds of client share: a relay to a server, and a session for as long as it lasts."""

import contextlib
from collections.abc import AsyncIterator, Callable

import attrs

from toolveto_common.mcp.peers import Upstream
from toolveto_mcp._governing.governor import Governor
from toolveto_mcp._relay import Relay, Send


@attrs.frozen
class Proxy:
    governor: Governor
    #: Makes a connection to the server, given whether many clients will share it.
    upstream: Callable[[bool], Upstream]
    session: str | None = None
    user: str | None = None

    @contextlib.asynccontextmanager
    async def connect(
        self, unrelated: Send, *, shared: bool = False, forget: str | None = None
    ) -> AsyncIterator[Relay]:
        """An open relay. `forget` is a session whose state ends with it."""
        relay = Relay(self.governor, self.upstream(shared), unrelated, shared=shared)
        try:
            await relay.open()
            yield relay
        finally:
            await relay.close()
            if forget:
                await self.governor.guard.aforget_session(forget)
