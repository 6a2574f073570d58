"""Guards that stay loaded for as long as their files and variables stay the same."""

import asyncio
import contextlib
import getpass
import os
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from pathlib import Path

from toolveto import ToolvetoError
from toolveto_cli.lasting import outliving_the_process
from toolveto_cli.resolution import Choice, load
from toolveto_coding_agents.client import state_folder
from toolveto_coding_agents.gatekeeper import Gatekeeper

Signature = list[tuple[int, int, int] | None]

_MOST_LOADED = 16
# File times are this coarse, so an edit so close to a load may not show in them.
_CLOCK_GRAIN_NANOSECONDS = 20_000_000


def signature(paths: Iterable[str]) -> Signature:
    """Changes when any of the files does."""
    found: Signature = []
    for path in paths:
        try:
            status = os.stat(path)
            found.append(
                (max(status.st_ctime_ns, status.st_mtime_ns), status.st_ino, status.st_size)
            )
        except OSError:
            found.append(None)
    return found


class LoadedPolicy:
    def __init__(self, choices: tuple[Choice, ...], environ: Mapping[str, str]) -> None:
        began = time.time_ns() - _CLOCK_GRAIN_NANOSECONDS
        self._variables = _NotedVariables(environ)
        loaded = load(choices, self._variables)
        resolution = outliving_the_process(loaded, Path(state_folder(), "hooks"))
        self.description = "".join(f"{line}\n" for line in resolution.describe())
        self._files = [file for layer in resolution.layers for file in layer.policy.files]
        self._signature = signature(self._files)
        now = time.time_ns()
        self._is_doubtful = any(each and began < each[0] <= now for each in self._signature)
        self._opened = contextlib.ExitStack()
        self.guard = self._opened.enter_context(resolution.guard())
        with contextlib.suppress(ToolvetoError):
            self.guard.mask("x")  # A rule may read its variables at first use, and must do so now.
        self._gatekeepers: dict[str, Gatekeeper] = {}
        #: The cache is one user, and each hook that is being answered another.
        self.users = 1

    def is_current(self, environ: Mapping[str, str]) -> bool:
        same_variables = all(environ.get(k) == v for k, v in self._variables.noted.items())
        same_files = not self._is_doubtful and signature(self._files) == self._signature
        return same_variables and same_files

    def gatekeeper(self, host: str) -> Gatekeeper:
        if host not in self._gatekeepers:
            self._gatekeepers[host] = Gatekeeper(self.guard, host, _login_name())
        return self._gatekeepers[host]

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self._opened.close()


class Policies:
    def __init__(self) -> None:
        self._loaded: OrderedDict[tuple[Choice, ...], LoadedPolicy] = OrderedDict()
        self._loading = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def using(
        self, choices: tuple[Choice, ...], environ: Mapping[str, str]
    ) -> AsyncIterator[LoadedPolicy]:
        """Raises PolicyError. The old policy never stands in for one that no longer loads."""
        loaded = self._current(choices, environ)
        if loaded is None:
            async with self._loading:
                loaded = self._current(choices, environ) or await self._load(choices, environ)
        self._loaded.move_to_end(choices)
        loaded.users += 1
        try:
            yield loaded
        finally:
            loaded.release()

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].release()

    def _current(
        self, choices: tuple[Choice, ...], environ: Mapping[str, str]
    ) -> LoadedPolicy | None:
        loaded = self._loaded.get(choices)
        return loaded if loaded and loaded.is_current(environ) else None

    async def _load(self, choices: tuple[Choice, ...], environ: Mapping[str, str]) -> LoadedPolicy:
        loaded = await asyncio.to_thread(LoadedPolicy, choices, environ)
        if choices in self._loaded:
            self._loaded.pop(choices).release()
        elif len(self._loaded) >= _MOST_LOADED:
            self._loaded.popitem(last=False)[1].release()
        self._loaded[choices] = loaded
        return loaded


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


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None
