"""Guards that stay loaded for as long as their files and variables stay the same."""

import asyncio
import contextlib
import math
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING

from toolveto import ToolvetoError
from toolveto.watching import StillChanging, Watch
from toolveto_coding_agents._choosing import Choices
from toolveto_coding_agents._requesting import deny_own_answers
from toolveto_common import default_log, portable
from toolveto_common.hook_inbox import HookInbox
from toolveto_common.masking import always_mask_secrets
from toolveto_common.resolution import ABSENCE_SECONDS, describe_faults, load_watched
from toolveto_common.text import printable

if TYPE_CHECKING:
    from toolveto_coding_agents.protocol import HookHandler

_MOST_LOADED = 16
_MOST_PLACES = 1024
_POLL_SECONDS = 1.0
_EDIT_IS_WAITING = "\nPart of an edit to the policy is waiting for the user to run `{}`."


class LoadedPolicy:
    """A guard, and what it was made from. Raises StillChanging for a file that is being saved."""

    def __init__(self, choices: Choices, environ: Mapping[str, str]) -> None:
        self.choices = choices
        self._variables = _NotedVariables(environ)
        settings = [path for agent in portable.agents() for path in agent.settings.protected()]
        with Watch() as self._files:
            loaded = load_watched(choices, self._variables, self._files, protect=settings)
        loaded.refuse_log_on_stdout("a hook")
        resolution = loaded.for_pausing_host("hooks")
        self._description = _as_lines(resolution.describe_files())
        is_waiting = resolution.chosen.waiting
        self._notice = _EDIT_IS_WAITING.format(resolution.trust_command()) if is_waiting else ""
        #: When a reload last found its files being saved, on the monotonic clock.
        self.saving_at = -math.inf
        self._opened = contextlib.ExitStack()
        self.guard = self._opened.enter_context(resolution.guard())
        always_mask_secrets(self.guard)
        deny_own_answers(self.guard)
        self._log = self._opened.enter_context(default_log.kept_for(self.guard))
        self._inbox = self._opened.enter_context(contextlib.closing(HookInbox()))
        with contextlib.suppress(ToolvetoError):
            self.guard.mask("x")  # A rule may read its variables at first use, and must do so now.
        self._handlers: dict[str, HookHandler] = {}
        #: The cache is one user, and each hook that is being answered another.
        self.users = 1

    @property
    def description(self) -> str:
        """Lines for stderr: the files in force, stale bundles, and whether records are lost."""
        faults = describe_faults(self._files.source_faults())
        if self._log and self._log.fault:
            faults.append(
                f"Not logged: {default_log.path()} cannot be written ({self._log.fault})."
            )
        return self._description + _as_lines(faults)

    def suits(self, environ: Mapping[str, str]) -> bool:
        return all(environ.get(name) == value for name, value in self._variables.noted.items())

    def is_outdated(self) -> bool:
        return self._files.is_outdated()

    @property
    def has_bundles(self) -> bool:
        return bool(self._files.sources)

    def handler(self, host: str) -> "HookHandler":
        if host not in self._handlers:
            # `toolveto run` loads a policy for programs that send no event.
            from toolveto_coding_agents._calls import login_name
            from toolveto_coding_agents.protocol import HookHandler

            self._handlers[host] = HookHandler(
                self.guard, host, login_name(), self._notice, self._inbox
            )
        return self._handlers[host]

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self._opened.close()


class Policies:
    """The loaded policies, and which of them applied in each place that a hook has come from."""

    def __init__(self) -> None:
        self._loaded: OrderedDict[Choices, LoadedPolicy] = OrderedDict()
        self._chosen: dict[Hashable, Choices] = {}
        self._loading = asyncio.Lock()
        self._polling: set[asyncio.Task[None]] = set()

    async def choose(self, place: Hashable, choose: Callable[[float], Choices]) -> Choices:
        """The files for a place. `choose` takes how long to wait for one that is not there.

        It waits only if the answer is new, which a file that an editor has moved aside causes.
        """
        before, choices = self._chosen.get(place), choose(0)
        if choices != before:
            seconds = Watch.QUIET_SECONDS if before else ABSENCE_SECONDS
            choices = await asyncio.to_thread(choose, seconds)
            if len(self._chosen) >= _MOST_PLACES:
                self._chosen.clear()
            self._chosen[place] = choices
        return choices

    @contextlib.asynccontextmanager
    async def using(
        self, choices: Choices, environ: Mapping[str, str]
    ) -> AsyncIterator[LoadedPolicy]:
        """The loaded policy, or the last good one while it is being saved. Raises PolicyError."""
        loaded = self._last_good(choices, environ)
        if loaded is None or loaded.is_outdated():
            loaded = await self._reload(choices, environ)
        self._loaded.move_to_end(choices)
        loaded.users += 1
        try:
            yield loaded
        finally:
            loaded.release()

    def close(self) -> None:
        for task in self._polling:
            task.cancel()
        while self._loaded:
            self._loaded.popitem()[1].release()

    def _last_good(self, choices: Choices, environ: Mapping[str, str]) -> LoadedPolicy | None:
        loaded = self._loaded.get(choices)
        return loaded if loaded and loaded.suits(environ) else None

    async def _reload(self, choices: Choices, environ: Mapping[str, str]) -> LoadedPolicy:
        arrived = time.monotonic()
        while True:
            async with self._loading:
                last = self._last_good(choices, environ)
                # Hooks that queued behind one reload share what it found.
                if last and (last.saving_at > arrived or not last.is_outdated()):
                    return last
                try:
                    return await self._load(choices, environ)
                except StillChanging:
                    if last:
                        last.saving_at = time.monotonic()
                        return last
                    if time.monotonic() > arrived + Watch.PATIENCE_SECONDS:
                        raise

    async def _load(self, choices: Choices, environ: Mapping[str, str]) -> LoadedPolicy:
        loaded = await asyncio.to_thread(LoadedPolicy, choices, environ)
        if choices in self._loaded:
            self._loaded.pop(choices).release()
        elif len(self._loaded) >= _MOST_LOADED:
            self._loaded.popitem(last=False)[1].release()
        self._loaded[choices] = loaded
        if loaded.has_bundles:
            self._polling.add(task := asyncio.create_task(self._follow(choices, environ, loaded)))
            task.add_done_callback(self._polling.discard)
        return loaded

    async def _follow(
        self, choices: Choices, environ: Mapping[str, str], loaded: LoadedPolicy
    ) -> None:
        """Load a bundle's new release between hooks, so that the next one has it at once."""
        with contextlib.suppress(Exception):  # The next hook loads again, and reports the fault.
            while self._loaded.get(choices) is loaded:
                if loaded.is_outdated():
                    await self._reload(choices, environ)
                await asyncio.sleep(_POLL_SECONDS)


def _as_lines(lines: list[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)


class _NotedVariables(Mapping[str, str]):
    """A hook's environment, which notes what a policy reads from it."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.noted: dict[str, str | None] = {}

    def __getitem__(self, name: str) -> str:
        self.noted[name] = self._environ.get(name)
        return self._environ[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._environ)

    def __len__(self) -> int:
        return len(self._environ)
