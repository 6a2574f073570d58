"""The starter and its channel, under real bubblewrap and with no terminal."""

import ctypes
import errno
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import bare_supervisor
from support.bare_supervisor import INSIDE, bubblewrap
from support.unprivileged import hand_over, require_bubblewrap, unprivileged
from toolveto_sandbox import SandboxError
from toolveto_sandbox._process import foreground
from toolveto_sandbox._process.channel import Channel

PYTHON = [sys.executable, "-I", "-S", "-u", "-c"]
SUPERVISOR = [sys.executable, "-P", bare_supervisor.__file__]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(autouse=True)
def _bubblewrap():
    require_bubblewrap()


@contextmanager
def spawned(argv, **options):
    with subprocess.Popen(argv, start_new_session=True, **PIPES, **options) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


@pytest.fixture
def folder(tmp_path):
    """A folder whose path is too long for a socket's address."""
    made = tmp_path / ("long" * 30)
    made.mkdir()
    return made


@contextmanager
def waiting(folder, *options, listen=(), **spawning):
    """A sandbox that has arrived, as its channel, its process and its listeners."""
    with (
        Channel(str(folder), INSIDE, in_foreground=False) as channel,
        spawned(bubblewrap(folder, channel, *options), env={}, **spawning) as process,
    ):
        arrival = channel.accept(listen)
        assert Path(f"/proc/self/fd/{arrival.namespace}").readlink().name.startswith("mnt:")
        assert os.fstat(arrival.namespace).st_ino != Path("/proc/self/ns/mnt").stat().st_ino
        assert not os.get_inheritable(arrival.namespace)
        os.close(arrival.namespace)
        yield channel, process, arrival.listeners


def outcome(folder, argv, environ, cwd="/", **spawning):
    with waiting(folder, **spawning) as (channel, process, _):
        channel.release(argv, cwd, environ)
        output, errors = process.communicate()
        return process.returncode, output, errors


def test_the_command_gets_exactly_the_given_variables(folder):
    environ = {"ODD": os.fsdecode(b"\xff\n\xc3\xa9"), "LARGE": "x" * 100_000, "EMPTY": ""}
    status, output, _ = outcome(folder, ["env", "-0"], environ)
    assert status == 0
    assert os.fsdecode(output) == "".join(f"{name}={value}\0" for name, value in environ.items())


def test_the_command_has_its_folder_a_session_and_no_other_descriptor(folder, tmp_path):
    script = 'pwd; echo "$1"; cut -d" " -f1,5,6 /proc/$$/stat; ls /proc/$$/fd; exit 7'
    with Path(os.devnull).open() as extra:
        argv = ["sh", "-c", script, "sh", "é *"]
        status, output, _ = outcome(folder, argv, {}, tmp_path, pass_fds=[extra.fileno()])
    assert status == 7
    assert output.decode().splitlines() == [str(tmp_path), "é *", "2 2 2", "0", "1", "2"]


@pytest.mark.parametrize(
    ("name", "status", "said"),
    [
        ("absent", 127, "absent: command not found in the sandbox"),
        ("data", 126, "data: Permission denied"),
        ("./bin", 126, "./bin: Is a directory"),
        ("stray", 127, "stray: its interpreter was not found"),
        ("plain", 5, "no first line"),
    ],
)
def test_a_command_is_looked_for_as_a_shell_would(folder, tmp_path, name, status, said):
    (programs := tmp_path / "bin").mkdir()
    (programs / "data").touch()
    for program, text in {"stray": "#!/absent\n", "plain": "echo no first line >&2;exit 5"}.items():
        (programs / program).write_text(text)
        (programs / program).chmod(0o755)
    path = {"PATH": f"/absent:{programs}"}
    found, _, errors = outcome(folder, [name], path, tmp_path)
    assert found == status
    assert said in errors.decode()


def test_an_absent_folder_or_a_refusal_runs_nothing(folder):
    said = b"toolveto: /absent: No such file or directory in the sandbox\n"
    assert outcome(folder, ["echo"], {}, "/absent") == (125, b"", said)
    with waiting(folder) as (channel, process, _):
        channel.refuse("no mask for é")
        channel.close()
        assert process.communicate() == (b"", "no mask for é\n".encode())
        assert process.returncode == 125


def test_listeners_are_inside_and_the_socket_takes_one_connection(folder):
    with waiting(folder, "--unshare-net", listen=[0, 3128]) as (channel, process, listeners):
        assert not any(path.is_socket() for path in folder.iterdir())
        ports = [listeners[asked].getsockname()[1] for asked in (0, 3128)]
        assert ports[1] == 3128
        script = f"import socket\nfor p in {ports}: socket.create_connection(('127.0.0.1', p))"
        channel.release([*PYTHON, script], "/", {})
        assert process.wait() == 0
        for listener in listeners.values():
            with listener:
                listener.settimeout(30)
                listener.accept()[0].close()


def test_a_new_socket_reaches_a_server_inside(folder):
    script = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1])
server.accept()[0].send(b"inside")
"""
    with waiting(folder, "--unshare-net") as (channel, process, _):
        channel.release([*PYTHON, script], "/", {})
        with pytest.raises(OSError, match="not supported"):
            channel.new_socket(255)
        with channel.new_socket(socket.AF_INET) as client:
            client.connect(("127.0.0.1", int(process.stdout.readline())))
            assert client.recv(9) == b"inside"
        process.wait()
        with pytest.raises(ConnectionError):
            channel.new_socket(socket.AF_INET)


def test_closing_wakes_accept(folder):
    arrivals = []
    with Channel(str(folder), INSIDE, in_foreground=False) as channel:
        thread = threading.Thread(target=lambda: arrivals.append(channel.accept([])), daemon=True)
        thread.start()
    thread.join(30)
    assert arrivals == [None]


def test_orphans_are_reaped_and_nothing_outlives_the_command(folder):
    script = "p=$(true & echo $!); while test -e /proc/$p; do sleep .01; done; setsid sleep 99 &"
    with waiting(folder) as (channel, process, _):
        channel.release(["sh", "-c", script + " kill $$"], "/", {})
        assert process.wait() == 128 + signal.SIGTERM
        os.set_blocking(process.stdout.fileno(), False)
        assert process.stdout.read() == b""  # It would be None while `sleep` held the pipe.


def test_a_signal_lets_the_command_end_cleanly_and_closing_does_not(folder):
    argv = ["sh", "-c", "trap 'echo clean; exit 3' TERM; echo ready; read line"]
    for end, expected in [(lambda it: it.signal(15), (b"clean\n", 3)), (Channel.close, (b"", 137))]:
        with waiting(folder) as (channel, process, _):
            channel.release(argv, "/", {})
            assert process.stdout.readline() == b"ready\n"
            end(channel)
            assert (process.stdout.read(), process.wait()) == expected


def test_a_signal_before_the_release_is_not_lost(folder):
    with waiting(folder) as (channel, process, _):
        channel.signal(signal.SIGUSR1)
        channel.release(["cat"], "/", {})
        assert process.wait() == 128 + signal.SIGUSR1


ATTEMPTS = """
import ctypes, json, os, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
def failure(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno
def ask_for_own_keyring():
    if libc.syscall({"x86_64": 250, "aarch64": 219}[os.uname().machine], 0, -1, 0) < 0:
        raise OSError(ctypes.get_errno(), "")
print(json.dumps({
    "keyring": failure(ask_for_own_keyring),
    "socket": failure(socket.socket(socket.AF_UNIX).connect, "\\0" + sys.argv[1]),
    "signal": failure(os.kill, os.getppid(), 0),
    "memory": failure(open, f"/proc/{os.getppid()}/mem", "rb"),
    "descriptor": failure(os.readlink, f"/proc/{os.getppid()}/fd/1"),
}))
"""


def test_the_command_cannot_reach_its_parent_the_keyrings_or_an_abstract_socket():
    name = uuid.uuid4().hex
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("\0" + name)
        listener.listen()
        outside, inside = (
            json.loads(subprocess.check_output(unprivileged(argv), cwd="/", timeout=60))
            for parent in (["sh", "-c", '"$@"; true', "sh"], SUPERVISOR)
            for argv in [[*parent, *PYTHON, ATTEMPTS, name]]
        )
    assert outside["socket"] is outside["signal"] is outside["descriptor"] is None
    assert outside["keyring"] != inside["keyring"] == errno.ENOSYS
    assert inside["memory"] == inside["descriptor"] == errno.EACCES
    has_scopes = ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1) >= 6
    assert inside["socket"] == inside["signal"] == (errno.EPERM if has_scopes else None)


def test_another_sandbox_can_run_inside(tmp_path):
    hand_over(tmp_path)
    nested = ["bwrap", "--unshare-all", "--bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    script = "import os; os.mkdir('a'); os.mkdir('b'); os.rename('a', 'b/a')"
    argv = unprivileged([*SUPERVISOR, *nested, *PYTHON, script], tmp_path)
    subprocess.run(argv, cwd=tmp_path, check=True, timeout=60)
    assert (tmp_path / "b/a").stat().st_uid != 0


def test_ignored_and_blocked_signals_are_as_the_caller_had_them():
    caller = ["env", "--ignore-signal=HUP,CHLD", "--block-signal=USR2"]
    show = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]
    outside = subprocess.check_output([*caller, *show])
    assert outside != subprocess.check_output(show)
    with spawned([*caller, *SUPERVISOR, *show]) as process:
        assert process.communicate() == (outside, b"")


ECHO_SIGNALS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(0)
while True:
    print(int(signal.sigwait(signal.valid_signals())))
"""


def test_each_signal_is_forwarded_once_and_a_killed_supervisor_ends_all():
    with spawned([*SUPERVISOR, *PYTHON, ECHO_SIGNALS]) as process:
        assert process.stdout.readline() == b"0\n"
        for send in (os.kill, os.killpg):
            for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "WINCH"):
                send(process.pid, number := signal.Signals[f"SIG{name}"])
                assert int(process.stdout.readline()) == number
        process.kill()
        assert process.stdout.read() == b""


@pytest.mark.parametrize(
    ("script", "status"), [("exit 130", 130), ("kill -INT $$", -2), ("kill -KILL $$", -9)]
)
def test_the_supervisor_ends_as_the_command_did(script, status):
    with spawned([*SUPERVISOR, "sh", "-c", f"echo said >&2; {script}"]) as process:
        assert process.communicate() == (b"", b"said\n")
        assert process.returncode == status


def test_a_machine_without_user_namespaces_is_explained():
    closed = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    with spawned(unprivileged([*closed, *SUPERVISOR, "echo", "ran"]), cwd="/") as process:
        output, errors = process.communicate()
    assert (process.returncode, output) == (1, b"")
    assert b"the sandbox failed: bwrap: " in errors
    assert b"does not let bubblewrap make namespaces" in errors


def test_a_failed_start_is_an_error_and_restores_the_handlers(folder):
    before = signal.getsignal(signal.SIGINT)
    with Channel(str(folder), INSIDE, in_foreground=True) as channel:
        argv = bubblewrap(folder, channel, "--bind", "/absent", "/run/absent")
        with pytest.raises(SandboxError, match=r"bwrap: .*/absent"):
            foreground.run(argv, channel)
    assert signal.getsignal(signal.SIGINT) is before


def test_an_unknown_architecture_is_refused_the_terminal(folder, monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(["Linux", "", "", "", "vax"]))
    with pytest.raises(SandboxError, match="system calls of vax"):
        Channel(str(folder), INSIDE, in_foreground=True)
