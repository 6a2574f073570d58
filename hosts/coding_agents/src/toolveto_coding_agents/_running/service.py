"""The answers to hooks inside a sandbox, where any process can send any request."""

import asyncio
import contextlib
import functools
import socket
import struct
from collections.abc import AsyncIterator
from pathlib import Path

import psutil

from toolveto_approvals.requests import Origin as Sender
from toolveto_coding_agents._client import ACCEPTED, PARENT_VARIABLE, SUPERVISOR_SOCKET
from toolveto_coding_agents._events import BadEvent, Event
from toolveto_coding_agents._filter.issuing import Filters, Origin
from toolveto_coding_agents._launch import BACKLOG
from toolveto_coding_agents._named_files import sandbox_root
from toolveto_coding_agents._policies import LoadedPolicy
from toolveto_coding_agents._running.plan import Plan
from toolveto_coding_agents._service import Service
from toolveto_coding_agents._wire import packed_reply, read_body, request_in
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common.origins import is_running, origin_of
from toolveto_common.serving.workers import share_the_interpreter

_CREDENTIALS = struct.Struct("iII")


def serve(plan: Plan, folder: Path, listener: socket.socket, pid: int | None, ended: int) -> None:
    """Answer until `ended` can be read. `pid` is that of process 1 in the sandbox."""

    async def until_ended() -> None:
        is_over, service = asyncio.Event(), ConfinedService(plan, folder)
        asyncio.get_running_loop().add_reader(ended, is_over.set)
        server = await asyncio.start_unix_server(service.attend, sock=listener, backlog=BACKLOG)
        with contextlib.closing(server), contextlib.closing(service):
            await is_over.wait()

    share_the_interpreter()  # A slow event must not hold up the masking of a new file.
    sandbox_root.set(f"/proc/{pid}/root")
    asyncio.run(until_ended())


class ConfinedService(Service):
    """A service whose policy and project are the plan's, whatever a request says."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        place = str(folder), SUPERVISOR_SOCKET, str(plan.root)
        super().__init__(lambda using: Filters(using, *place))
        self._plan = plan
        self._lacks_policy_of = functools.cache(plan.lacks_policy_of)
        #: The agent's own process. It is the first to send an event, since no command has run yet.
        self._agent: Sender | None = None
        self._agents_sessions: set[str | None] = set()

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        faults = (OSError, EOFError, ValueError, psutil.Error, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*faults):
            parent = psutil.Process(_peer_of(writer)).ppid()
            argv, folder, environ, stdin, deadline = request_in(await read_body(reader))
            writer.write(ACCEPTED)
            environ[PARENT_VARIABLE] = str(parent)
            answering = self.answer((argv, folder, environ, stdin, deadline))
            writer.write(await packed_reply(answering, reader))
            await writer.drain()

    def believed(self, agent: CodingAgent, event: Event) -> Event:
        """The event in the plan's project. Only the agent can report on its own sessions."""
        event = event._replace(root=str(self._plan.root))
        sender = origin_of(event.hook_parent, agent.settings.programs)
        if sender and sender.is_agent and not (self._agent and is_running(self._agent)):
            self._agent, self._agents_sessions = sender, set()
        if self._agent is None:
            return event
        if sender == self._agent:
            self._agents_sessions.add(event.session)
            return event
        if event.parent_session and event.parent_session in self._agents_sessions:
            event = event._replace(parent_session=None)
        if event.session in self._agents_sessions:
            # A call that was paused would count as approved once its result came.
            event = event._replace(is_hearsay=True, is_headless=True, parent_session=None)
        return event._replace(prompt="", scheduled=())

    @contextlib.asynccontextmanager
    async def policy_for(self, origin: Origin, event: Event) -> AsyncIterator[LoadedPolicy]:
        if self._lacks_policy_of(host := origin.command.host):
            raise BadEvent(
                f"the hooks of {host} name a policy that this `toolveto run` did not load. "
                f"Start it with `toolveto run --agent {host}`."
            )
        yield self._plan.loaded


def _peer_of(writer: asyncio.StreamWriter) -> int:
    """The process that connected, by its id outside the sandbox, which it cannot choose."""
    option = socket.SOL_SOCKET, getattr(socket, "SO_PEERCRED", 0), _CREDENTIALS.size
    return int(_CREDENTIALS.unpack(writer.get_extra_info("socket").getsockopt(*option))[0])
