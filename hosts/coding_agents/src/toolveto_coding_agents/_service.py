"""From a hook's request to its reply, in the resident process or in the hook's own."""

import asyncio
import contextlib
import functools
import json
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from toolveto import Call
from toolveto_coding_agents._agents import sender_of
from toolveto_coding_agents._choosing import session_choices, with_committed_policy
from toolveto_coding_agents._client import FILTER, PARENT_VARIABLE, PROBE_VARIABLE, Reply, Request
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._entries import has_asking_hooks
from toolveto_coding_agents._events import BadEvent, Event, HookProcess, Json, parse
from toolveto_coding_agents._failing import ALL_IS_WELL, failure, refusal
from toolveto_coding_agents._filter.issuing import Filters, Origin, Using
from toolveto_coding_agents._hearing import typed_at
from toolveto_coding_agents._policies import LoadedPolicy, Policies
from toolveto_coding_agents._shared_answers import SharedAnswers, digest_of
from toolveto_coding_agents.agent import CodingAgent
from toolveto_coding_agents.protocol import HookHandler, cause_of
from toolveto_common.resolution import (
    POLICY_VARIABLE,
)

# The wait for a person ends this long before the hook's deadline, to log and to reply.
_MARGIN_SECONDS = 1.0
_POLL_SECONDS = 0.01


class Service:
    """The answerer of hooks' requests, which keeps their policies loaded."""

    def __init__(self, filters: Callable[[Using], Filters] = Filters) -> None:
        self._policies = Policies()
        self._filters = filters(self._handler_for)
        self._answers = SharedAnswers()

    async def answer(self, request: Request) -> Reply:
        try:
            if FILTER in request[0]:
                return await self._filters.answer(request)
            return await self._answer(request)
        except Exception as error:
            argv, _, _, stdin, _ = request
            return failure(argv, stdin, cause_of(error))

    def has_running_commands(self) -> bool:
        return self._filters.is_in_use()

    def close(self) -> None:
        self._filters.close()
        self._policies.close()

    async def _answer(self, request: Request) -> Reply:
        argv, folder, environ, stdin, deadline = request
        command = HookCommand.from_arguments(argv)
        if command.fault:
            raise BadEvent(command.fault)
        payload = _read_payload(stdin)
        agent = sender_of(payload, command.host)
        process = HookProcess(folder, environ, int(environ.get(PARENT_VARIABLE, 0)))
        event = self.believed(
            agent, agent.with_process(agent.read(payload, command.event), process)
        )
        origin, project = Origin(command, folder, environ), _project_of(folder, event)
        # Cursor runs Claude Code's hook beside its own, which must be left to do the asking.
        is_borrowed = agent.name != command.host
        defers_asks = command.defers_asks or (
            is_borrowed and agent.asks_later(event) and has_asking_hooks(agent, command, project)
        )
        async with self.policy_for(origin, event) as loaded:
            handler = loaded.handler(agent.name)
            if environ.get(PROBE_VARIABLE):
                verdict = (await loaded.guard.acheck(Call(event.tool, event.input))).verdict
                return refusal(argv, stdin, f"{ALL_IS_WELL} {verdict}. {loaded.description}")
            if event.phase == "start":
                # The first check and the first command's filter import and compile what they use.
                await loaded.guard.acheck(Call("bash", {"command": "true"}, cwd=project))
                agent.output_filter()
                return "{}\n", "", 0
            until = deadline - _MARGIN_SECONDS
            if event.phase == "prompt":
                # Under another agent's event names, a sub-agent's prompt may look like the user's.
                own = event._replace(prompt="") if is_borrowed else event
                answer = await handler.hear(own, until, lambda: typed_at(agent, own, process))
                return json.dumps(answer) + "\n", "", 0
            answer, denial, _ = await self._answers.get(
                (loaded.choices, defers_asks, event.is_hearsay, digest_of(agent, event)),
                command,
                lambda: self._filters.respond(handler, event, origin, until, defers_asks),
            )
        stdout = json.dumps(answer, default=str) + "\n"
        # Which host is asking was only inferred, and every one of them understands status 2.
        if denial and is_borrowed:
            return stdout, f"{denial}\n", 2
        return stdout, loaded.description, 0

    def believed(self, agent: CodingAgent, event: Event) -> Event:
        """As much of an event as is believed. The user's own hooks are taken at their word."""
        return event

    @contextlib.asynccontextmanager
    async def policy_for(self, origin: Origin, event: Event) -> AsyncIterator[LoadedPolicy]:
        """The policy that judges an event, which stays loaded meanwhile."""
        command, folder, environ = origin
        named = command.whole_policy
        place = named, environ.get(POLICY_VARIABLE), event.root, event.cwd, folder
        choices = await self._policies.choose(
            place, functools.partial(session_choices, named, event, folder, environ)
        )
        choices = with_committed_policy(choices, command, _project_of(folder, event))
        async with self._policies.using(choices, environ) as loaded:
            yield loaded

    @contextlib.asynccontextmanager
    async def _handler_for(self, origin: Origin, event: Event) -> AsyncIterator[HookHandler]:
        async with self.policy_for(origin, event) as loaded:
            yield loaded.handler(origin.command.host)


def answer_once(request: Request) -> Reply:
    """The reply for a hook that cannot reach the resident process."""

    async def answer() -> Reply:
        with contextlib.closing(Service()) as service:
            return await service.answer(request)

    return asyncio.run(answer())


def answerer_in_a_sandbox() -> Callable[[Request], Reply]:
    """A function that answers a filter's questions in its process, with the policy kept loaded."""
    runner, service = asyncio.Runner(), Service()

    async def answer(request: Request) -> Reply:
        answering = asyncio.ensure_future(service.answer(request))
        # A thread wakes the event loop through a socket, which a sandbox may forbid.
        while not answering.done():
            await asyncio.wait([answering], timeout=_POLL_SECONDS)
        return answering.result()

    return lambda request: runner.run(answer(request))


def _project_of(folder: str, event: Event) -> Path:
    return Path(folder, event.root or event.cwd or "")


def _read_payload(stdin: bytes) -> Json:
    # A result may hold any bytes, and PowerShell adds a byte-order mark.
    source = stdin.decode("utf-8-sig", "replace")
    if not source.strip():
        raise BadEvent("stdin is empty. Send the host's event there, as JSON.")
    payload = parse(source, "the event on stdin")
    if not isinstance(payload, dict):
        raise BadEvent("the event on stdin is not a JSON object. Send the host's own payload.")
    return payload
