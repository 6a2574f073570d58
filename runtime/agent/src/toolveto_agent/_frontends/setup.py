"""What every frontend needs: the configured agents, their servers' stderr, and signal handling."""

import asyncio
import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import unquote

import msgspec

from toolveto import Guard, Policy, ToolvetoError
from toolveto_agent import Agent, OpenAIModel, Skills, Worker
from toolveto_agent._frontends.config import AgentSettings, Config, WorkerSettings
from toolveto_agent.models._parameters import merged
from toolveto_approvals.identity import account_name
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.mcp.config import servers_in
from toolveto_common.options import reporting_reloads, usual_namespace
from toolveto_common.resolution import PACK_PREFIX, Follower, Named, Resolution, resolve
from toolveto_tools import Builtins, McpServer, Plugins, Toolbox

# The signals are found by name, since Windows has no SIGHUP.
_ENDING = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]

_SQLITE = "sqlite:///"
_CHUNK_BYTES = 64 * 1024
_LONGEST_LINE = 1024 * 1024
_DRAIN_SECONDS = 1.0


class Agents:
    """The configured agents that a frontend serves. `policy` names the whole policy, as -p does."""

    def __init__(self, config: Config | None = None, policy: Named = None) -> None:
        self._config = config or Config()
        self._policy = policy
        self._described: set[str] = set()
        #: While it follows the policy: the guard for the current folder, by that folder.
        self._followed: dict[Path, Guard] = {}
        #: It is told of each guard that is made for another folder.
        self.on_new_guard: Callable[[Guard], None] = lambda _guard: None
        #: The command line's tool plugins and namespace, which outrank each agent's own by key.
        self.plugins: Mapping[str, Mapping[str, Any]] = {}
        self.namespace: str | None = None
        #: The first is the default.
        self.names = tuple(self._config.agents)

    @contextlib.contextmanager
    def following(self) -> Iterator[Guard]:
        """Follow changes to the policy, as a server does. Gives the current folder's guard."""
        root = _folder(None)
        with reporting_reloads():
            with contextlib.redirect_stdout(sys.stderr):  # A plugin may print as it is imported.
                guard = self._watching_guard(root)
            with guard:
                self._followed[root] = guard
                try:
                    yield guard
                finally:
                    self._followed.clear()

    async def check(self) -> None:
        """Open each agent once, so that a fault is raised before any client waits."""
        for name in self.names:
            async with self.open(name):
                pass

    @contextlib.asynccontextmanager
    async def open(
        self,
        name: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        mcp_servers: Sequence[McpServer] = (),
        *,
        is_shared: bool = False,
    ) -> AsyncIterator[Agent]:
        """An agent for a folder. It closes `mcp_servers` with its own. Raises ToolvetoError.

        `is_shared` says that its users come over a network, so each needs a namespace of their own.
        """
        name = self.names[0] if name is None else name
        settings = self._config.only(name).agents[name]
        root = _folder(cwd)
        async with contextlib.AsyncExitStack() as opened:
            if (guard := self._followed.get(root)) is None:
                make = self._watching_guard if self._followed else self._fixed_guard
                guard = opened.enter_context(await asyncio.to_thread(make, root))
                self.on_new_guard(guard)
            with self._locating_faults(name):
                # The first of a name wins, so a client's server cannot pose as a configured one.
                servers = [*await self._servers(opened, settings, root, guard), *mcp_servers]
                builtins = Builtins(
                    root,
                    only=settings.tools,
                    sandbox=settings.sandbox,
                    require_sandbox=settings.require_sandbox,
                    allow_private=settings.allow_private,
                )
                skills = await self._skills(settings)
                own = {
                    plugin: {**table, **_from_here(plugin, self.plugins.get(plugin, {}))}
                    for plugin, table in settings.plugins.items()
                }
                plugins = await _plugins(opened, own, self._config.folder)
            others = {plugin: table for plugin, table in self.plugins.items() if plugin not in own}
            plugins += await _plugins(opened, others, Path.cwd())
            namespace = self.namespace or settings.namespace
            if plugins and not namespace:
                namespace = usual_namespace("{user}" if is_shared else None)
            model = _model(opened, settings)
            workers = [self._worker(opened, settings, each) for each in settings.workers]
            agent = Agent(
                model,
                opened.enter_context(Toolbox(guard)),
                name=name,
                instructions=settings.instructions,
                providers=[builtins, *plugins, *servers],
                skills=skills,
                workers=workers,
                planning=settings.planning,
                planning_lock=settings.planning_lock,
                max_requests=settings.max_requests,
                namespace=namespace and functools.partial(_namespace_for, namespace),
            )
            opened.push_async_callback(agent.aclose)
            yield agent

    @contextlib.contextmanager
    def _locating_faults(self, name: str) -> Iterator[None]:
        """Add the agent's place in the configuration to any error in the block."""
        try:
            yield
        except ToolvetoError as error:
            cause = str(error).replace("mcpServers.", "mcp_servers.")
            raise InputError(f"{self._config.file}: agents.{name}: {cause}") from None

    def _fixed_guard(self, root: Path) -> Guard:
        resolution = resolve(self._policy, folder=root)
        resolution.refuse_log_on_stdout("the agent")
        return Guard(self._prepare(resolution))

    def _watching_guard(self, root: Path) -> Guard:
        follower = Follower(self._policy, root)
        return Guard.from_loader(lambda watch: self._prepare(follower.load(watch)), watch=True)

    def _prepare(self, resolution: Resolution) -> Policy:
        for line in resolution.describe():
            if line not in self._described:
                self._described.add(line)
                output.say(line)
        return resolution.for_pausing_host("agent").policy

    async def _servers(
        self, opened: contextlib.AsyncExitStack, settings: AgentSettings, root: Path, guard: Guard
    ) -> list[McpServer]:
        written = {"mcpServers": msgspec.to_builtins(settings.mcp_servers)}
        servers = []
        for name, options in servers_in(written, os.environ):
            if "command" in options:
                options["command"] = [_rooted(word, root) for word in options["command"]]
                # In the working folder, `python -m server` would run the project's code.
                options["cwd"] = self._path(_rooted(options.get("cwd", "."), root))
                options["stderr"] = await opened.enter_async_context(relayed_stderr(name, guard))
            servers.append(McpServer(name, **options))
        return servers

    async def _skills(self, settings: AgentSettings) -> Skills | None:
        if not settings.skills:
            return None
        sources = (each if "://" in each else str(self._path(each)) for each in settings.skills)
        skills = Skills(*sources)
        # Listing the skills now makes a wrong folder fail here, and logs each fault.
        await skills.faults()
        return skills

    def _worker(self, opened: contextlib.AsyncExitStack, agent: AgentSettings, name: str) -> Worker:
        own: WorkerSettings = agent.workers[name]
        model = policy = None
        if own.model or own.model_api or own.model_parameters or own.context_tokens:
            # What was set for the parent's model may not suit another.
            base = AgentSettings(model=own.model, model_api=agent.model_api) if own.model else agent
            settings = msgspec.structs.replace(
                base,
                model_api=own.model_api or base.model_api,
                model_parameters=merged(base.model_parameters, own.model_parameters),
                context_tokens=own.context_tokens or base.context_tokens,
            )
            model = _model(opened, settings)
        if own.policy:
            is_pack = own.policy.startswith(PACK_PREFIX)
            policy = Policy.from_file(own.policy if is_pack else self._path(own.policy))
        return Worker(
            name,
            own.description,
            instructions=own.instructions,
            tools=own.tools,
            policy=policy,
            model=model,
            workers=own.spawns,
        )

    def _path(self, written: str) -> Path:
        return self._config.folder / os.path.expanduser(written)  # noqa: PTH111 (never raises)


def _folder(cwd: str | os.PathLike[str] | None) -> Path:
    folder = Path.cwd() if cwd is None else Path(cwd)
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder. Give an existing one to work in.")
    return folder.resolve()


async def _plugins(
    opened: contextlib.AsyncExitStack, settings: Mapping[str, Mapping[str, Any]], folder: Path
) -> list[Plugins]:
    if not settings:
        return []
    plugins = await asyncio.to_thread(Plugins, settings=settings, folder=folder)
    opened.push_async_callback(plugins.aclose)
    return [plugins]


def _from_here(plugin: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """A plugin's options, with the knowledge base's file made absolute, for a file's table."""
    place = options.get("url")
    if plugin != "knowledge" or not isinstance(place, str):
        return options
    if place.startswith(_SQLITE):
        place = unquote(place.removeprefix(_SQLITE))
    elif "://" in place:
        return options
    return {**options, "url": str(Path(place).expanduser().absolute())}


def _namespace_for(template: str, user: str | None) -> str:
    return template.replace("{user}", account_name() if user is None else user)


def _rooted(text: str, root: Path) -> str:
    return text.replace("{root}", str(root))


def _model(opened: contextlib.AsyncExitStack, settings: AgentSettings) -> OpenAIModel:
    given = {
        "api": settings.model_api,
        "context_tokens": settings.context_tokens,
        "images": settings.images,
        "parameters": settings.model_parameters,
    }
    options: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    model = OpenAIModel.from_env(settings.model, **options)
    opened.push_async_callback(model.aclose)
    return model


@contextlib.contextmanager
def on_first_signal(react: Callable[[int], object]) -> Iterator[None]:
    """Call `react` with the first ending signal's number. A second has its usual effect."""

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(number: int, _frame: object) -> None:
        restore()
        react(number)

    # A signal that is ignored, as under nohup, stays ignored.
    before = {
        each: handler
        for each in _ENDING
        if (handler := signal.getsignal(each)) is not signal.SIG_IGN
    }
    try:
        for each in before:
            signal.signal(each, handle)
        yield
    finally:
        restore()


@contextlib.asynccontextmanager
async def relayed_stderr(name: str, guard: Guard) -> AsyncIterator[TextIO]:
    """A file for an MCP server's stderr, whose lines go to ours with a label.

    They are masked, since they may quote the model or a secret.
    """
    reading, writing = os.pipe()
    relay = threading.Thread(target=_relay, args=(reading, name, guard), daemon=True)
    relay.start()
    try:
        with os.fdopen(writing, "w") as file:
            yield file
    finally:
        # The wait is limited, since a process that the server left may hold the pipe open.
        await asyncio.to_thread(relay.join, _DRAIN_SECONDS)


def _relay(descriptor: int, name: str, guard: Guard) -> None:
    """Show a pipe's lines. Those that arrive together are masked together, as a key spans many."""
    unfinished = b""
    with os.fdopen(descriptor, "rb", buffering=0) as pipe:
        while chunk := pipe.read(_CHUNK_BYTES):
            lines, _, rest = chunk.rpartition(b"\n")
            if len(rest) < len(chunk):
                _show(unfinished + lines, name, guard)
                unfinished = b""
            if len(unfinished) <= _LONGEST_LINE:
                unfinished += rest
    if unfinished:
        _show(unfinished, name, guard)


def _show(data: bytes, name: str, guard: Guard) -> None:
    lines = data.decode(errors="backslashreplace").split("\n")
    # Part of an overlong line was dropped, so a secret in it may have been cut in two.
    if len(data.partition(b"\n")[0]) > _LONGEST_LINE:
        lines[0] = "(not shown, because the line is over 1 MiB)"
    try:
        text = str(guard.mask("\n".join(lines)))
    except ToolvetoError:
        text = "(not shown, because a mask failed)"
    for line in text.split("\n"):
        output.say(f"[{name}] {line.rstrip()}")
