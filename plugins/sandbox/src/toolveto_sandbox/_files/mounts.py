"""The supervisor's end of the mounter."""

import errno
import json
import subprocess
import sys

from toolveto_sandbox import SandboxError
from toolveto_sandbox._files import mounter
from toolveto_sandbox._files.mounter import Step

_FIXES = {
    errno.ENOSYS: "The sandbox needs Linux 5.12 or later.",
    errno.EPERM: "Allow user namespaces, and use a bwrap that is not setuid.",
    errno.ENOSPC: "Deny whole folders in place of so many files.",
    errno.EMFILE: "Deny whole folders in place of so many files.",
}


class Mounts:
    """Mounts in one mount namespace."""

    def __init__(self, namespace: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-IS", mounter.__file__, str(namespace)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[namespace],
            env={},
            start_new_session=True,
        )

    def apply(self, steps: list[Step]) -> None:
        """Raises SandboxError or OSError."""
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps(steps).encode() + b"\n")
        self._process.stdin.flush()
        if fault := json.loads(self._process.stdout.readline() or '[0, "its mounter died", null]'):
            number, cause, path = fault
            fix = _FIXES.get(number, "Try again.")
            raise SandboxError(f"{path or 'the sandbox'} cannot be masked: {cause}. {fix}")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
