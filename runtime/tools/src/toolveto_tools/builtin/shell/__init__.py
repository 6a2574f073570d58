"""The `bash` tool, and the sandboxes that its commands may run in."""

import asyncio
import contextlib
import errno
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec

from toolveto import Result, ToolError
from toolveto_common import portable
from toolveto_common.threaded import in_thread
from toolveto_sandbox import SYSTEM_FOLDERS, Needs, SandboxError
from toolveto_tools import Failure, Invocation, Tool, tool
from toolveto_tools.builtin._masks import mask_of, masks_fields
from toolveto_tools.builtin.shell._process import Capture, run_program

if TYPE_CHECKING:
    from toolveto_sandbox.confinement import Sandbox

__all__ = ["BUBBLEWRAP", "bash_tool"]

_INHERITED = ("PATH", "HOME", "LANG", "TERM", "TMPDIR")
_MAX_SECONDS = 600

_COMMAND = "{command}"
_FOLDER = re.compile(r"\{(root|cwd)\}")

NO_SANDBOX = ("bash", "-c", "--", _COMMAND)

#: A start for custom templates: the mounts of `sandbox="bubblewrap"`, without the policy's masks.
BUBBLEWRAP: tuple[str, ...] = (
    # No --new-session: the tool starts one itself, and kills whatever is in it.
    *("bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"),
    *(word for folder in SYSTEM_FOLDERS for word in ("--ro-bind-try", folder, folder)),
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
    *("--setenv", "HOME", "/tmp", "--setenv", "TMPDIR", "/tmp"),
    *("--bind", "{root}", "{root}", "--chdir", "{cwd}"),
    *("--", *NO_SANDBOX),
)


def bash_tool(
    root: str | os.PathLike[str],
    *,
    env: Mapping[str, str] | None = None,
    sandbox: str | Sequence[str] | None = None,
    require_sandbox: bool = False,
) -> Tool:
    """A tool that runs commands in `root`. `env` is their whole environment, if it is given."""
    folder = Path(root).resolve()
    template = NO_SANDBOX if sandbox is None else parse_template(sandbox)
    # The program is found now, so that no command can put its own earlier on the PATH.
    found = shutil.which(template[0])
    program = found and str(Path(found).absolute())
    built_in = _BuiltInSandbox(folder)

    @tool(access="execute", title="Run {command}", mutates=True, serial=True, folder=folder)
    async def bash(
        command: str,
        timeout: Annotated[float, msgspec.Meta(gt=0, le=_MAX_SECONDS)] = 60,
        *,
        invocation: Invocation,
    ) -> Result:
        """Run a bash command in the project's folder, and return its stdout and stderr together.

        Each call is a new shell with no input. Background processes end when the command does.
        Of output over 256 KiB, only the start and the end are kept.

        Args:
            command: The command line.
            timeout: Seconds until the command is killed.
        """
        if require_sandbox and sandbox is None:
            raise Failure(
                "sandbox_required",
                "Commands may run only in a sandbox, and none is configured.",
                "Ask the user to configure one.",
            )
        if not program:
            raise Failure(
                "not_installed",
                f"The command did not run, because {template[0]} was not found.",
                "Ask the user to install it and start again.",
            )
        cwd = Path(invocation.call.cwd or folder).resolve()
        capture = Capture()
        try:
            if sandbox == "bubblewrap":
                confining = built_in.launch(command, cwd, _environment(env), invocation)
                async with in_thread(confining) as arguments:
                    code = await run_program(arguments, cwd, {}, timeout, capture)
            else:
                arguments = [program, *fill(template[1:], command, root=str(folder), cwd=str(cwd))]
                code = await run_program(arguments, cwd, _environment(env), timeout, capture)
        except SandboxError as error:
            message = f"The command was stopped, because its sandbox failed: {error}"
            raise Failure("sandbox_failed", message, "Ask the user to correct this.") from None
        except (OSError, ValueError) as error:
            raise _not_started(error) from None
        by_field = capture.truncated and masks_fields(invocation)
        text = await asyncio.to_thread(capture.text, mask_of(invocation), masks_fields=by_field)
        metadata = {"exit_code": code, "truncated": capture.truncated}
        return Result(text, _error_of(code, timeout), metadata)

    return bash


class _BuiltInSandbox:
    """The sandbox of one tool. It is kept between calls, for as long as the policy is the same."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._latest: tuple[object, Sandbox] | None = None

    @contextlib.contextmanager
    def launch(
        self, command: str, cwd: Path, environ: Mapping[str, str], invocation: Invocation
    ) -> Iterator[Sequence[str]]:
        """The arguments that run a command under the calling guard's policy."""
        from toolveto_sandbox.confinement import Sandbox

        guard, session = invocation.guard, invocation.call.session or ""
        made_for, latest = (guard, guard.policies, session, dict(environ)), self._latest
        if latest is None or latest[0] != made_for:
            # The few variables here are those that the tool's author chose to give.
            needs = Needs(
                is_bare=True, kept_variables=frozenset(environ), file_stubs=portable.must_be_files()
            )
            latest = self._latest = made_for, Sandbox(guard, self._root, needs, environ, session)
        with latest[1].launch(fill(NO_SANDBOX, command), cwd) as launch:
            yield launch.argv
        if launch.fault:
            raise SandboxError(launch.fault)


def _environment(given: Mapping[str, str] | None) -> Mapping[str, str]:
    if given is not None:
        return given
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


def _not_started(error: OSError | ValueError) -> Failure:
    if isinstance(error, OSError) and error.errno == errno.E2BIG:
        return Failure(
            "not_started",
            "The command is longer than the system allows.",
            "Write it to a file, and run the file.",
        )
    return Failure("not_started", f"The command could not start: {error}.")


def _error_of(code: int | None, timeout: float) -> ToolError | None:
    if code is None:
        return ToolError(
            "timeout",
            f"The command was killed after {timeout:g} s.",
            suggestion=f"Do less at once, or pass a longer timeout, up to {_MAX_SECONDS} s.",
        )
    if code:
        message = f"The command exited with code {code}."
        return ToolError("command_failed", message, details={"exit_code": code})
    return None


def parse_template(template: str | Sequence[str]) -> tuple[str, ...]:
    if template == "bubblewrap":
        return BUBBLEWRAP
    words = tuple(shlex.split(template) if isinstance(template, str) else template)
    if [word for word in words if _COMMAND in word] != [_COMMAND] or words[0] == _COMMAND:
        raise ValueError(
            f"The sandbox template {shlex.join(words)!r} must name a program and have {_COMMAND} "
            f"once, as an argument of its own. For example: firejail bash -c -- {_COMMAND}"
        )
    return words


def fill(template: Sequence[str], command: str, **folders: str) -> list[str]:
    """The arguments to run. Nothing that is filled in is read again, or split."""
    return [
        command if word == _COMMAND else _FOLDER.sub(lambda name: folders[name[1]], word)
        for word in template
    ]
