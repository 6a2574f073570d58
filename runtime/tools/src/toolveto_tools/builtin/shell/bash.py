"""The `bash` tool."""

import asyncio
import errno
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from toolveto import Result, ToolError
from toolveto_tools import Failure, Invocation, Tool, tool
from toolveto_tools.builtin.masks import mask_of, masks_fields
from toolveto_tools.builtin.shell import process
from toolveto_tools.builtin.shell.capture import Capture
from toolveto_tools.builtin.shell.sandbox import NO_SANDBOX, fill, parse_template

_INHERITED = ("PATH", "HOME", "LANG", "TERM", "TMPDIR")
_MAX_SECONDS = 600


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
    # Found now, so that no command can put a program of its own earlier on the PATH.
    found = shutil.which(template[0])
    program = found and str(Path(found).absolute())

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
        arguments = [program, *fill(template[1:], command, root=str(folder), cwd=str(cwd))]
        capture = Capture()
        try:
            code = await process.run(arguments, cwd, _environment(env), timeout, capture)
        except (OSError, ValueError) as error:
            raise _not_started(error) from None
        by_field = capture.truncated and masks_fields(invocation)
        text = await asyncio.to_thread(capture.text, mask_of(invocation), masks_fields=by_field)
        metadata = {"exit_code": code, "truncated": capture.truncated}
        return Result(text, _error_of(code, timeout), metadata)

    return bash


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
