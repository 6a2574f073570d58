"""A sandbox in the foreground, as a user meets it at an interactive shell."""

import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import bare_supervisor
from support.unprivileged import hand_over, require_bubblewrap, unprivileged

CTRL_C, CTRL_Z = "\x03", "\x1a"
PROMPT = "outer> "
PROGRAMS = {
    "confined": f'exec {shlex.join([sys.executable, "-P", bare_supervisor.__file__])} "$@"',
    "unconfined": 'exec "$@"',
    "py": f'exec {shlex.quote(sys.executable)} -I -S -u "$@"',
}


class Terminal:
    """An interactive bash on a new pseudo-terminal."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for name, text in PROGRAMS.items():
            self.add(name, f"#!/bin/sh\n{text}\n")
        hand_over(folder)
        self.master, slave = os.openpty()
        shell = ["setsid", "--ctty", "env", "--default-signal", f"PS1={PROMPT}", "bash"]
        self.shell = subprocess.Popen(
            unprivileged([*shell, "--norc", "--noediting", "-ib"], folder),
            env={"PATH": f"{folder}:{os.defpath}", "HOME": str(folder), "TERM": "dumb"},
            cwd=folder,
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)
        self.unread = ""
        self.expect(PROMPT)

    def add(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def type(self, keys, then=None):
        os.write(self.master, keys.encode())
        return then and self.expect(then)

    def expect(self, pattern):
        """What is shown, up to the end of the next match."""
        while not (match := re.search(pattern, self.unread)):
            assert select.select([self.master], [], [], 30)[0], f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.master, 4096).decode(errors="replace")
        shown, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return shown

    def status(self):
        self.expect(PROMPT)
        shown = self.type("echo status=$?\n", rf"status=\d+\s+{PROMPT}")
        return int(re.findall(r"status=(\d+)", shown)[-1])

    def processes(self):
        return psutil.Process(self.shell.pid).children(recursive=True)

    def named(self, name):
        return next(process for process in self.processes() if process.name() == name)

    def close(self):
        for process in self.processes() if self.shell.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.shell.kill()
        self.shell.wait()
        os.close(self.master)


@pytest.fixture
def terminal(tmp_path):
    require_bubblewrap()
    opened = Terminal(tmp_path)
    yield opened
    opened.close()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED


def supervisors_are_awake(terminal):
    """Whether each has its handler again. Only a test can press Ctrl-Z before that."""
    for process in terminal.processes():
        if bare_supervisor.__file__ in process.cmdline():
            caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())
            if not int(caught[1], 16) >> (signal.SIGTSTP - 1) & 1:
                return False
    return True


both_ways = pytest.mark.parametrize("run", ["unconfined", "confined"])
alone_or_piped = pytest.mark.parametrize("pipe", ["", "| cat"], ids=["alone", "piped"])

TYPIST = """
import ctypes, errno, termios
libc = ctypes.CDLL(None, use_errno=True)
for request in termios.TIOCSTI, termios.TIOCSTI | 1 << 32, termios.TIOCLINUX:
    failed = libc.ioctl(0, ctypes.c_ulong(request), b"x")
    print(errno.errorcode[ctypes.get_errno()] if failed else "typed", end=" ")
"""


def test_the_command_cannot_type_into_the_terminal(terminal):
    terminal.add("typist", TYPIST)
    line = '{} py typist; echo done$?; read line; echo "read <$line>"\n'
    assert "EPERM EPERM EPERM" in terminal.type(line.format("confined"), "done0")
    assert "read <>" in terminal.type("\n", PROMPT)
    control = terminal.type(line.format("unconfined"), "done0")
    assert "ENOTTY" in control
    # Many kernels now refuse TIOCSTI to everyone, with EIO.
    assert ("read <>" if "EIO" in control else "read <xx>") in terminal.type("\n", PROMPT)


LISTENER = """
import os, signal
heard = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
os.write(2, b"ready")
while (number := signal.sigwait(heard)) != signal.SIGUSR1:
    os.write(2, f"<{number.name} {os.get_terminal_size(0).columns}>".encode())
"""


@both_ways
@alone_or_piped
def test_each_signal_arrives_once(terminal, run, pipe):
    terminal.add("listener", LISTENER)
    terminal.type(f"{run} py listener {pipe}\n", "ready")
    first = min(psutil.Process(terminal.shell.pid).children(), key=lambda it: it.name() == "cat")
    shown = terminal.type(CTRL_C, "<SIGINT 0>") + terminal.type("\x1c", "<SIGQUIT 0>")
    termios.tcsetwinsize(terminal.master, (30, 99))
    shown += terminal.expect("<SIGWINCH 99>")
    first.terminate()
    shown += terminal.expect("<SIGTERM 99>")
    first.send_signal(signal.SIGUSR1)
    shown += terminal.expect(PROMPT)
    assert re.findall(r"<SIG(\w+)", shown) == ["INT", "QUIT", "WINCH", "TERM"]


def test_a_signal_to_whatever_is_named_python_or_toolveto_reaches_the_command(terminal):
    terminal.add("job", "echo ready; read a")
    terminal.type("confined sh job | cat\n", "ready")
    for process in reversed(terminal.processes()):
        if re.search("python|toolveto", " ".join([process.name(), *process.cmdline()])):
            process.terminate()
    terminal.expect(PROMPT)
    assert "143" in terminal.type("echo ${PIPESTATUS[0]}\n", PROMPT)


ECHO = """#!/bin/sh
echo ready
exec sed -u 's/.*/<&>/; /end/q'
"""


@both_ways
@pytest.mark.parametrize("shell", ["eval", "bash -c"])
def test_ctrl_c_ends_a_loop(terminal, run, shell):
    terminal.add("echoing", ECHO)
    terminal.type(f"{shell} 'for n in 1 2; do {run} echoing; done'\n", "ready")
    terminal.type("a\n", "<a>")
    terminal.type(CTRL_C)
    assert terminal.status() == 130


@both_ways
@pytest.mark.parametrize(
    "line", ["{} echoing", "{} echoing | cat", "sh -c '{} echoing; read a; exit $a'"]
)
def test_ctrl_z_suspends_the_job_and_fg_resumes_it(terminal, run, line):
    terminal.add("echoing", ECHO)
    terminal.type(line.format(run) + "\n", "ready")
    for _ in range(2):
        terminal.type("a\n", "<a>")
        until(lambda: supervisors_are_awake(terminal))
        terminal.type(CTRL_Z, "Stopped")
        until(lambda: is_stopped(terminal.named("sed")))
        assert terminal.status() == 148
        terminal.type("fg\n", r"echoing.*\n")
    # The script can read its status only if it has the terminal again.
    terminal.type("end\n" + "0\n" * line.startswith("sh"), "<end>")
    assert terminal.status() == 0


def test_everything_inside_is_stopped_while_the_supervisor_is(terminal):
    terminal.add("job", "setsid sleep 99 & read a; kill -STOP $$; read a; echo got $a; read a")
    terminal.type("confined sh job\n")
    until(lambda: "sleep" in [process.name() for process in terminal.processes()])
    daemon = terminal.named("sleep")
    terminal.type("\n", "Stopped")
    until(lambda: is_stopped(daemon))
    terminal.type("bg\n", "Stopped")  # It wants to read.
    until(lambda: is_stopped(daemon))
    terminal.type("fg\nthis\n", "got this")
    until(lambda: not is_stopped(daemon))
    until(lambda: supervisors_are_awake(terminal))
    terminal.type(CTRL_Z, "Stopped")
    terminal.type("kill %1\n", "Terminated")
    assert not daemon.is_running()


@both_ways
def test_a_job_that_started_in_the_background_gets_the_terminal(terminal, run):
    terminal.add("job", "echo ready; until test -e go; do sleep .01; done; read a; echo got $a")
    terminal.type(f"{run} sh job &\n", "ready")
    terminal.type("echo still $((1 + 1))\n", "still 2")
    terminal.type("fg\n")
    until(lambda: os.tcgetpgrp(terminal.master) != terminal.shell.pid)
    (terminal.folder / "go").touch()
    terminal.type("this\n", "got this")
    assert terminal.status() == 0


def test_the_rest_of_a_pipeline_keeps_the_terminal(terminal):
    pager = "(read a; echo got $a; read b </dev/tty; echo got $b)"
    terminal.type(f"confined sh -c 'echo one; exec yes' | {pager}\n", "got one")
    assert "yes:" not in terminal.type("two\n", "got two") + terminal.expect(PROMPT)


@pytest.mark.parametrize("shell", ["bash --norc", "dash", "zsh -f +Z"])
def test_a_shell_inside_has_job_control(terminal, shell):
    if not shutil.which(shell.split()[0]):
        pytest.skip(f"{shell.split()[0]} is not installed")
    terminal.add("echoing", ECHO)
    shown = terminal.type(f"PS1=inner$((1))- confined {shell}\n", "inner1-")
    shown += terminal.type("echoing\n", "ready") + terminal.type("a\n", "<a>")
    shown += terminal.type(CTRL_Z, "inner1-")
    job = terminal.named("sed")
    terminal.type("kill -STOP $$\n", PROMPT)
    terminal.type("fg\n", "inner1-")
    assert is_stopped(job)
    shown += terminal.type("fg\n", "echoing") + terminal.type("end\n", "<end>")
    shown += terminal.expect("inner1-") + terminal.type("exit 4\n", f"(?={PROMPT})")
    assert terminal.status() == 4
    assert not re.search("job control|process group|pgrp", shown)


@both_ways
def test_ctrl_z_is_ignored_where_no_shell_could_resume_and_a_hangup_arrives(terminal, run):
    terminal.add("job", "trap 'touch hung; exit' HUP; echo ready; while :; do sleep .05; done")
    terminal.type(f"exec {run} sh job\n", "ready")
    terminal.type(CTRL_Z, r"\^Z")
    with Path(os.devnull).open() as other:
        os.dup2(other.fileno(), terminal.master)
    terminal.shell.wait(30)
    assert (terminal.folder / "hung").exists()
