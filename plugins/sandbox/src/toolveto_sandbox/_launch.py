"""One run of a program in a sandbox, and the thread that supervises it."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from toolveto import ToolvetoError
from toolveto_sandbox import SandboxError
from toolveto_sandbox._files.events import Events
from toolveto_sandbox._files.mounts import Mounts
from toolveto_sandbox._files.plan import Plan
from toolveto_sandbox._files.stubs import Stubs
from toolveto_sandbox._files.warden import Warden
from toolveto_sandbox._layout import INSIDE, Layout
from toolveto_sandbox._network import Network
from toolveto_sandbox._process import foreground
from toolveto_sandbox._process.channel import Arrival, Channel
from toolveto_sandbox._view import Access, holds

_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try")
_PROCESS = ("--as-pid-1", "--die-with-parent", "--cap-drop", "ALL", "--chdir", "/")


class Program(NamedTuple):
    """What is to run inside."""

    argv: Sequence[str]
    cwd: str
    environ: Mapping[str, str]
    in_foreground: bool


class Launch:
    """A sandbox that is ready to be spawned. `Sandbox.launch` makes it, and ends it."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        program: Program,
        layout: Layout,
        plan_with: Callable[[Callable[[str], None]], Plan],
        network: Network | None,
    ) -> None:
        self._program, self._network = program, network
        # Rules would take a folder whose name starts with "toolveto" for no scratch folder.
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="sandbox-"))
        self._stubs = stack.enter_context(contextlib.closing(Stubs(scratch)))
        # It has the same path outside, so that a hook finds the files that an agent saves there.
        self._temporary, shared = f"{scratch}/tmp", f"{scratch}/shared"
        os.mkdir(self._temporary, 0o700)
        os.mkdir(shared, 0o700)
        events = stack.enter_context(contextlib.closing(Events()))
        self._plan = plan_with(events.follow)
        self._plan.keep_apart(scratch, self._temporary)
        masks = f"{shared}/masks", f"{INSIDE}/masks"
        self._warden = Warden(self._plan, events, self._stubs, *masks)
        self._channel = Channel(shared, INSIDE, in_foreground=program.in_foreground)
        stack.callback(self._channel.close)
        #: What to spawn, with an empty environment, from a thread that outlives it.
        self.argv = [
            *(layout.bubblewrap(), *_NAMESPACES, *_PROCESS),
            # Without it, root cannot be root in an agent's own sandbox. It gives no more than the
            # set-user-ID bit, which root can put on its own files anyway.
            *(["--cap-add", "CAP_SETFCAP"] if os.geteuid() == 0 and not layout.is_bare else []),
            *(["--unshare-net"] if network else []),
            *layout.arguments(),
            *("--bind", self._temporary, self._temporary, "--ro-bind", shared, INSIDE),
            *("--", *self._channel.command),
        ]
        #: The sandbox's first process, once that has started.
        self.pid: int | None = None
        #: Why the sandbox was ended, or never started, if its supervision failed.
        self.fault: str | None = None
        #: Set once the program has been let go.
        self._mounts: Mounts | None = None
        self._ending = os.eventfd(0)
        stack.callback(os.close, self._ending)
        thread = threading.Thread(target=self._supervise, name="toolveto sandbox", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(os.eventfd_write, self._ending, 1)
        stack.callback(self._channel.close)

    def run(self) -> int:
        """Spawn a foreground launch from the main thread. The status is negative for a signal."""
        status = foreground.run(self.argv, self._channel, self._catch_up)
        if self.fault and self._mounts:
            raise SandboxError(f"the program was ended, since {self.fault}")
        return status

    def signal(self, number: int) -> None:
        """Send a signal to the program. One that is sent to the spawned process kills it."""
        self._channel.signal(number)

    def access(self, path: str | os.PathLike[str]) -> Access:
        """What the program may do with a path of this machine."""
        real = os.path.realpath(path)
        return "writable" if holds(self._temporary, real) else self._plan.survey.at(real).access

    def _supervise(self) -> None:
        with contextlib.ExitStack() as stack:
            try:
                if arrival := self._channel.accept(self._network.ports if self._network else ()):
                    self._confine(arrival, stack)
            except Exception as error:
                self._fail(error)

    def _confine(self, arrival: Arrival, stack: contextlib.ExitStack) -> None:
        self.pid = arrival.pid
        stack.callback(os.close, arrival.namespace)
        for listener in arrival.listeners.values():
            stack.enter_context(listener)
        self._stubs.outlast(arrival.pid)
        mounts = stack.enter_context(contextlib.closing(Mounts(arrival.namespace)))
        self._warden.mount(mounts)
        self._warden.follow_changes(mounts)
        environ = {**self._program.environ, "TMPDIR": self._temporary}
        if self._network:
            serving = self._network.serve(arrival.listeners, self._channel.new_socket, os.environ)
            environ |= stack.enter_context(serving)
        self._mounts = mounts
        self._channel.release(self._program.argv, self._program.cwd, environ)
        self._warden.keep_watch(mounts, self._ending)

    def _catch_up(self) -> None:
        """Mask what changed while the supervisor was suspended."""
        try:
            if self._mounts:
                self._warden.follow_changes(self._mounts)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        is_explained = isinstance(error, ToolvetoError)
        self.fault = str(error) if is_explained else f"its supervisor failed: {error!r}"
        if self._mounts:
            self._channel.close()
        else:
            self._channel.refuse(f"toolveto: {self.fault}")
