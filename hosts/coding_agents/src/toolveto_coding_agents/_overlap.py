"""What lets the user's hooks and a project's act as one: the same policies, and one judgement."""

import asyncio
import functools
import hashlib
import os
from collections.abc import Awaitable, Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from toolveto_coding_agents._agents import agent_named
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._events import BadEvent, Event, Json
from toolveto_coding_agents._installing.entries import find_entries
from toolveto_coding_agents._installing.settings_file import SettingsFile
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common.errors import InputError
from toolveto_common.pending import BoundedTable
from toolveto_common.resolution import Choice, choose
from toolveto_common.watching import signature

Choices = tuple[Choice, ...]
#: A reply, and the reason if it denies a call.
Answer = tuple[Json, str | None]

_ROLE = "from this project's hooks: it can only tighten"
_MOST_ANSWERS = 64
# Some agents start an event's hooks one after another.
_ANSWER_SECONDS = 10.0


def choices_for(command: HookCommand) -> Choices:
    """The policies that a hook would use in the current folder."""
    found = choose(command.whole_policy, None, os.environ)
    return with_committed_policy(found, command, Path.cwd())


def with_committed_policy(choices: Choices, command: HookCommand, start: Path) -> Choices:
    """The policies, and then any that the hooks of the project around `start` name.

    The user's hook applies that one too. If the two differed, each would count the call, and one's
    redaction of a result would replace the other's.
    """
    if command.whole_policy is not None:
        return choices
    found = _committed_hooks(command.host, start)
    if command.in_project:
        own = (root for root, each in found if each.policy == command.policy)
        root, named = next(own, start), command
    else:
        root, named = next(found, (start, command))
    if not named.policy:
        return choices
    reference: str | Path = named.policy
    if file := named.policy_file:
        if file.is_absolute() or ".." in file.parts:
            raise BadEvent(f"the hooks in {root} name a policy outside it. Install them again.")
        reference = root.resolve() / file
    if any(each.reference == reference for each in choices):
        return choices
    return (*choices, Choice(reference, _ROLE, trusted=False))


def _committed_hooks(host: str, start: Path) -> Iterator[tuple[Path, HookCommand]]:
    """The projects around a folder that have hooks for an agent, nearest first."""
    for root, path in _settings_above(host, start):
        if (found := signature(path)) and (command := _command_in(host, path, found)):
            yield root, command


@functools.lru_cache(maxsize=256)
def _settings_above(host: str, start: Path) -> list[tuple[Path, Path]]:
    settings = agent_named(host).settings
    return [(root, settings.files("project", root)[0]) for root in (start, *start.parents)]


@functools.lru_cache(maxsize=256)
def _command_in(host: str, path: Path, _signature: object) -> HookCommand | None:
    try:
        settings = SettingsFile.read(path).parse(allows_comments=True)
    except (InputError, OSError):  # Nor can the agent read it.
        return None
    commands = (entry.command for entry in find_entries(agent_named(host), settings))
    return next((each for each in commands if each.in_project), None)


class _Shared(NamedTuple):
    answer: asyncio.Future[Answer]
    #: The installations that have had it.
    given_to: set[Hashable]


class SharedAnswers:
    """Recent answers, so that an event that reaches several installed hooks is judged once.

    No hook gets an answer twice. If it sends the same event again, that is another call.
    """

    def __init__(self) -> None:
        self._shared = BoundedTable[_Shared](_MOST_ANSWERS, lifetime_seconds=_ANSWER_SECONDS)

    async def get(
        self, key: Hashable, command: HookCommand, judge: Callable[[], Awaitable[Answer]]
    ) -> Answer:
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
