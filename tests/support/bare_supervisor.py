"""A supervisor with no policy: `python bare_supervisor.py COMMAND...` runs it in the foreground."""

import os
import shutil
import sys
import tempfile
import threading

from toolveto_sandbox import SandboxError
from toolveto_sandbox._process import foreground
from toolveto_sandbox._process.channel import Channel

INSIDE = "/run/toolveto"


def bubblewrap(folder, channel, *options):
    """The command for a sandbox that sees the whole machine."""
    return [
        shutil.which("bwrap"),
        *("--bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/run"),
        *("--ro-bind", str(folder), INSIDE, "--unshare-user", "--unshare-pid", "--unshare-ipc"),
        *("--cap-drop", "ALL", "--die-with-parent", "--as-pid-1", *options, "--", *channel.command),
    ]


def main(argv):
    with (
        tempfile.TemporaryDirectory() as folder,
        Channel(folder, INSIDE, in_foreground=True) as channel,
    ):

        def release():
            if channel.accept([]):
                channel.release(argv, os.path.realpath("."), os.environ)
            threading.Event().wait()  # As in a real supervisor, signals can hit another thread.

        threading.Thread(target=release, daemon=True).start()
        return foreground.run(bubblewrap(folder, channel), channel)


if __name__ == "__main__":
    try:
        foreground.exit_like(main(sys.argv[1:]))
    except SandboxError as error:
        sys.exit(str(error))
