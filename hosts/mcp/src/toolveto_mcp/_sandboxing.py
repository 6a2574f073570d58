"""`--sandbox`: a sandbox of its own for each start of a stdio server."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from toolveto import Guard
from toolveto_common import output, portable
from toolveto_common.mcp.server_options import new_session
from toolveto_common.mcp_tools import folders_of
from toolveto_common.network_asks import inbox_asker
from toolveto_mcp._gateway.servers import Entry
from toolveto_mcp._peers import Upstream
from toolveto_mcp._transports.stdio_upstream import Launch
from toolveto_sandbox import Needs
from toolveto_sandbox.confinement import Sandbox, require_sandbox

#: To write in one of these, or in the home folder, is to change what other programs run or trust.
_SHARED_FOLDERS = ("~", "/tmp", "/var/tmp", "/run", "/dev", "/proc")


@attrs.define
class Sandboxes:
    """What confines the servers of one proxy, under the policy in force when each one starts."""

    guard: Guard
    session: str | None
    #: The proxy's own files, which no server may read.
    secret_files: Sequence[Path | None]
    _said: set[str] = attrs.field(factory=set, init=False)

    def __attrs_post_init__(self) -> None:
        # Refuse now, since a gateway would try to start each server again without end.
        require_sandbox()

    def around(
        self,
        upstream: Callable[..., Upstream],
        name: str,
        kept_variables: Collection[str],
        fix: str = "add --keep-env NAME",
    ) -> Callable[[bool], Upstream]:
        """A stdio server that starts only in a sandbox. `fix` says how to keep a variable."""
        confine = functools.partial(self._launch, name, frozenset(kept_variables), fix)
        return functools.partial(upstream, confine=confine)

    def around_entry(self, entry: Entry) -> Entry:
        """A gateway's server that starts only in a sandbox, unless it runs elsewhere."""
        if entry.given_variables is None:
            self._say(
                f"{entry.name}: is reached over HTTP, so no sandbox holds it. Rules still do."
            )
            return entry
        fix = 'add "NAME": "${NAME}" to its env'
        confined = self.around(entry.upstream, entry.name, entry.given_variables, fix)
        return attrs.evolve(entry, upstream=confined)

    @contextlib.contextmanager
    def _launch(
        self,
        name: str,
        kept_variables: frozenset[str],
        fix: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: str | None,
    ) -> Iterator[Launch]:
        # A bare word is seldom meant as a folder: `uv run`, started in /, does not name /run.
        paths = [word for word in command[1:] if "/" in word or word.endswith((".", "~"))]
        start, *named = folders = [Path(each) for each in folders_of([command[0], *paths], cwd)]
        if any(start / os.path.expanduser(word) == start for word in paths):  # noqa: PTH111
            named.append(start)
        # A desktop's PATH is short, and the sandbox opens only the caches of the tools on PATH.
        searched = [
            *os.get_exec_path(environment),
            *filter(os.path.isabs, [str(Path(command[0]).parent)]),
        ]
        environment = {**environment, "PATH": os.pathsep.join(dict.fromkeys(searched))}
        with inbox_asker() as ask:
            needs = Needs(
                writable={it: f"{name} is given it" for it in folders if not _is_shared(it)},
                hidden={it.absolute(): "the proxy's own" for it in self.secret_files if it},
                kept_variables=kept_variables,
                file_stubs=portable.must_be_files(),
                server=name,
                ask=ask,
            )
            session = self.session or new_session()
            sandbox = Sandbox(self.guard, Path.cwd(), needs, environ=environment, session=session)
            with sandbox.launch(command, start) as launch:
                for note in sandbox.notes:
                    self._say(f"{name}: {note}")
                if dropped := ", ".join(sandbox.dropped_variables):
                    self._say(f"{name}: does not get {dropped}. To give it one, {fix}.")
                for folder in named:
                    if (access := launch.access(folder)) != "writable":
                        self._say(
                            f"{name}: {folder} is {access} in the sandbox. Give the server a "
                            "folder of its own, or add this one to a sandbox rule's `writable`."
                        )
                yield launch

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            output.say(text)


def _is_shared(folder: Path) -> bool:
    named = (*_SHARED_FOLDERS, "~/.config", "~/.local/bin")  # What is there runs outside.
    shared = (Path(os.path.expanduser(each)).resolve() for each in named)  # noqa: PTH111
    return any(each.is_relative_to(folder.resolve()) for each in shared)
