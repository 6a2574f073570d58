"""Running a program under bubblewrap, with the mounts that follow from a policy."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from toolveto import Guard, Rule
from toolveto_sandbox import Needs, SandboxError
from toolveto_sandbox._caches import cache_variables
from toolveto_sandbox._explaining import (
    Section,
    hook_only_section,
    path_sections,
    revealed_section,
    variables_section,
)
from toolveto_sandbox._files.denials import Denials
from toolveto_sandbox._files.own import FOLDERS, Own
from toolveto_sandbox._files.plan import Plan
from toolveto_sandbox._git import checkout_of
from toolveto_sandbox._grants import Grants, layers_of
from toolveto_sandbox._layout import Layout
from toolveto_sandbox._network import network_for
from toolveto_sandbox._process.foreground import exit_like
from toolveto_sandbox._variables import dropped_variables
from toolveto_sandbox._view import holds

if TYPE_CHECKING:
    from toolveto_sandbox._launch import Launch

__all__ = ["Sandbox", "Section", "exit_like", "project_of", "require_sandbox"]

_NO_NEEDS = Needs()


def project_of(folder: Path) -> Path:
    """The top of the git checkout around a folder, or else the folder."""
    real = os.path.realpath(folder)
    top = checkout_of(real)
    # People keep their home in git, and anyone can make /tmp look like a checkout.
    is_too_wide = top and any(holds(top, os.path.realpath(it)) for it in (Path.home(), "/tmp"))
    return Path(real if is_too_wide else top or real)


def require_sandbox() -> None:
    """Raise SandboxError unless a program can be confined here. It tries one."""
    with tempfile.TemporaryDirectory() as folder, Guard.from_dict({"rules": []}) as guard:
        sandbox = Sandbox(guard, Path(folder), Needs(is_bare=True), environ={})
        with sandbox.launch(["/bin/sh", "-c", ":"], folder) as launch:
            done = subprocess.run(launch.argv, env={}, input="", capture_output=True, text=True)
    if done.returncode:
        raise SandboxError(
            f"no sandbox can start here, so nothing was run: {done.stderr.strip()} "
            "Allow bubblewrap to make user namespaces."
        )


def _stop_importing_from_the_working_folder() -> None:
    """Under `python -m toolveto_cli`, a module that the program wrote would run out here."""
    main = getattr(sys.modules["__main__"], "__spec__", None)
    if main and main.name.startswith("toolveto_") and not sys.flags.safe_path:
        sys.path[0] = os.devnull


class Sandbox:
    """A guard's policy as it is now, for programs that work in `root`.

    Raises SandboxError where no sandbox can run.
    """

    def __init__(
        self,
        guard: Guard,
        root: Path,
        needs: Needs = _NO_NEEDS,
        environ: Mapping[str, str] = os.environ,
        session: str | None = None,
    ) -> None:
        if sys.platform != "linux":
            raise SandboxError(
                "the sandbox needs Linux, so nothing was run. Use WSL 2 on Windows, and a Linux "
                "virtual machine or container on macOS."
            )
        self._guard, self._needs = guard, needs
        self._layers = list(layers_of(guard))
        folder = os.path.realpath(root)
        self._grants = Grants(self._layers, folder)
        self._layout = Layout(folder, needs, self._grants, environ)
        reads_time = any("time" in policy.surroundings for policy in guard.policies)
        self._denials = Denials(
            self._layers, self._grants, folder, needs.server, reads_time=reads_time
        )
        session = session or f"sandbox-{secrets.token_hex(8)}"
        self._network = network_for(guard, needs, Path(folder), session)
        self._dropped = {
            name: why
            for name, why in dropped_variables(guard, environ).items()
            if name not in needs.kept_variables and not self._grants.reveals_variable(name)
        }
        self._environ = {name: environ[name] for name in environ if name not in self._dropped}
        self._environ |= {"HOME": "/tmp"} if needs.is_bare else cache_variables(environ)
        #: The names of the variables that the program does not get.
        self.dropped_variables = sorted(self._dropped)
        #: What the user should be told before a program starts.
        self.notes = [*self._grants.refusals(), *self._denials.refusals(), *self._layout.notes()]

    def explain(self) -> list[Section]:
        """What is hidden, read-only and writable, and what is left to the hook."""
        plan = self._plan()
        plan.finish()
        network = self._network.rows() if self._network else [("any host", "no rule sets network")]
        rules = (rule for layer in self._layers for rule in layer.rules)
        sections = [
            *path_sections(plan),
            revealed_section(self._grants),
            variables_section(self._dropped),
            Section("Network", network),
            hook_only_section(rules, self._enforces),
        ]
        return [section for section in sections if section.rows]

    @contextlib.contextmanager
    def launch(
        self, argv: Sequence[str], cwd: str | os.PathLike[str], *, in_foreground: bool = False
    ) -> Iterator["Launch"]:
        """Prepare one run, which blocks while the project is searched. Leaving ends the run."""
        _stop_importing_from_the_working_folder()
        from toolveto_sandbox._launch import Launch, Program

        self._layout.bubblewrap()
        self._layout.create_folders()
        if not self._needs.is_bare:
            with contextlib.suppress(OSError):  # What exists now is masked from the start.
                os.makedirs(FOLDERS.user_state_dir, 0o700, exist_ok=True)
        program = Program(argv, os.path.realpath(cwd), self._environ, in_foreground)
        with contextlib.ExitStack() as stack:
            yield Launch(stack, program, self._layout, self._plan, self._network)

    def _plan(self, watch: Callable[[str], None] = lambda _folder: None) -> Plan:
        own = Own(self._guard, self._layout, self._needs)
        return Plan(self._layout, self._denials, own, self._grants.writable, watch)

    def _enforces(self, rule: Rule) -> bool:
        return self._denials.enforces(rule) or bool(self._network and self._network.enforces(rule))
