"""`toolveto-hook`: hand one event to the resident process, and print its reply in time.

This runs on every tool call, so it imports only what the interpreter has already loaded and two
small C modules. It does not even parse the event. All else is imported when something goes wrong.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import os
import sys
import time
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

#: The hook's arguments, folder, environment, stdin, and deadline on the monotonic clock.
Request = tuple[list[str], str, dict[str, str], bytes, float]
#: The hook's stdout, stderr and exit status.
Reply = tuple[str, str, int]

#: The resident's first byte says whether it will answer, or is leaving and another must start.
ACCEPTED, LEAVING = b"+", b"-"
LENGTH_BYTES = 8
#: Added to a request's environment, with the id of the process that started the hook.
PARENT_VARIABLE = "TOOLVETO_HOOK_PARENT"
#: With this set, the hook loads its policy, records nothing, and says whether all is well.
PROBE_VARIABLE = "TOOLVETO_HOOK_PROBE"
#: The argument after which the hook is the filter for a program's output.
FILTER = "--filter"
#: Inside `toolveto run`, the folder of the supervisor's tickets and socket. No variable names it,
#: so no command can hide it or put another in its place.
SUPERVISOR_FOLDER = "/run/toolveto-hooks"
SUPERVISOR_SOCKET = f"{SUPERVISOR_FOLDER}/hook.sock"
LONGEST_TIMEOUT_SECONDS = 1e6

_USAGE = """\
Usage: toolveto-hook HOST [EVENT] [-p FILE] [--timeout SECONDS] [--project] [--defer-asks]

Judges the coding agent's event on stdin. `toolveto install HOST` sets it up.
"""
_DEFAULT_TIMEOUT_SECONDS = 30.0
_SHARE_OF_TIMEOUT = 0.85
_FIELD_LENGTH_BYTES, _MOST_FIELDS = 4, 1024
_ALARM_DELAY_SECONDS = 0.5
_LONGEST_START_SECONDS = 10.0
_MOST_INHERITED = 256
_EMPTY: Reply = "{}\n", "", 0
# Hooks that differ in any of these would not load the same code or find the same files.
_SHAPING_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "PYTHONPATH")

_STOPS = ("Stop", "stop", "AfterAgent", "agentStop")
_PROMPTS = ("UserPromptSubmit", "beforeSubmitPrompt", "BeforeAgent", "userPromptSubmitted")
_STARTS = ("SessionStart", "sessionStart")

_replying = _thread.allocate_lock()


def main() -> "NoReturn":
    argv, stdin = sys.argv[1:], [b""]
    if argv in (["-h"], ["--help"]):
        _exit_with((_USAGE, "", 0))
    if FILTER in argv:
        from toolveto_coding_agents._filter.main import main as run_filtered

        run_filtered(argv[: argv.index(FILTER)], argv[argv.index(FILTER) + 1 :], _folder())
    try:
        seconds = _timeout(argv) * _SHARE_OF_TIMEOUT
        deadline = time.monotonic() + seconds
        is_start = len(argv) > 1 and argv[1] in _STARTS and PROBE_VARIABLE not in os.environ
        if is_start:
            stdin[0] = sys.stdin.buffer.read()
            _go_on_unwaited()
        _thread.start_new_thread(_watch, (argv, stdin, seconds))
        # Stuck code can starve that thread. The shell answers for a dead hook, but some agents run
        # the tool after a timeout.
        _die_after(seconds + _ALARM_DELAY_SECONDS)
        if sys.flags.isolated:  # The resident process must not load what this one would not.
            os.environ.pop("PYTHONPATH", None)
        if not is_start:
            stdin[0] = sys.stdin.buffer.read()
        environ = {**os.environ, PARENT_VARIABLE: str(os.getppid())}
        request = argv, _folder(), environ, stdin[0], deadline
        if is_supervised():
            _exit_with(from_supervisor(request))
        _exit_with(_from_resident(request) or (_EMPTY if is_start else _from_this_process(request)))
    except BaseException as error:
        _fail(argv, stdin[0], f"{type(error).__name__}: {error}")


def _go_on_unwaited() -> None:
    """Answer a session's start now, and return in a child that the agent does not wait for."""
    # Windows has no resident process, and `toolveto run` has loaded its policy already.
    if os.name != "posix" or is_supervised():
        _exit_with(_EMPTY)
    if child := os.fork():
        os.setpgid(child, child)  # An agent may kill what is left in a hook's process group.
        _exit_with(_EMPTY)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):  # An agent reads a hook's pipes until nothing holds them open.
        os.dup2(nowhere, descriptor)
    os.closerange(3, _MOST_INHERITED)


def is_supervised() -> bool:
    """Whether this process is inside `toolveto run`."""
    return os.name == "posix" and os.path.isdir(SUPERVISOR_FOLDER)


def from_supervisor(request: Request) -> Reply:
    """The reply of `toolveto run`. Inside it, nothing else may answer. Raises ConnectionError."""
    try:
        seconds = max(request[-1] - time.monotonic(), 0.1)
        if reply := exchange(connect(SUPERVISOR_SOCKET, seconds), request, seconds):
            return reply
    except (OSError, ValueError):
        pass
    raise ConnectionError("`toolveto run` gave no answer. If that lasts, start it again")


def state_folder() -> str:
    """The folder for toolveto's state. The coding-agent pack keeps tools out of it."""
    base = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(base if os.path.isabs(base) else _home(".local", "state"), "toolveto")


def socket_path() -> str:
    """The socket of the resident process that loads the same code and files as this one would."""
    ignored = "PYTHONPATH" if sys.flags.isolated else ""
    variables = ["" if n == ignored else os.environ.get(n, "") for n in _SHAPING_VARIABLES]
    identity = "\0".join([sys.executable, os.uname().nodename, *variables])
    return os.path.join(state_folder(), "run", f"{zlib.crc32(os.fsencode(identity)):08x}.sock")


def enter_socket_folder(path: str = "") -> str:
    """Go to where a socket is, since its full path may be too long, and return its name."""
    folder, name = os.path.split(path or socket_path())
    try:
        os.chdir(folder)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)
        os.chdir(folder)
    status = os.stat(".")
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is open to other users")
    return name


def connect(name: str, seconds: float) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(seconds)
        connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


def status_of_failure(argv: list[str]) -> int:
    """The exit status for a failure: 2 denies, but must not hold up a stop, a prompt or a start."""
    return 2 if {*_STOPS, *_PROMPTS, *_STARTS}.isdisjoint(argv) else 0


def _from_resident(request: Request) -> Reply | None:
    """The resident process's reply, or None if it is unreachable, stuck or dies."""
    if not hasattr(_socket, "AF_UNIX"):
        return None
    patience = min(_LONGEST_START_SECONDS, (request[-1] - time.monotonic()) / 3)
    try:
        name = enter_socket_folder()
        for _ in range(3):
            try:
                connection = connect(name, patience)
            except OSError:
                from toolveto_coding_agents._launch import start_and_connect

                connection = start_and_connect(name, patience)
            if reply := exchange(connection, request, None):
                return reply
    except (OSError, EOFError, ValueError):
        pass
    return None


def exchange(connection: _socket.socket, request: Request, seconds: float | None) -> Reply | None:
    """The reply, or None if the process is leaving. `seconds` start once it has the request."""
    argv, folder, environ, stdin, deadline = request
    variables = "\0".join([part for pair in environ.items() for part in pair])
    body, chunks = pack(pack(repr(deadline), folder, *argv), variables, stdin), []
    try:
        connection.sendall(len(body).to_bytes(LENGTH_BYTES) + body)
        if connection.recv(1) == LEAVING:
            return None
        connection.settimeout(seconds)
        while chunk := connection.recv(1 << 16):
            chunks.append(chunk)
    finally:
        connection.close()
    stdout, stderr, status = unpack_texts(b"".join(chunks))
    return stdout, stderr, int(status)


def pack(*fields: str | bytes) -> bytes:
    """Some fields, each after its length. Unlike marshal's, this is safe to take from anyone."""
    parts = []
    for field in fields:
        data = field.encode(errors="surrogatepass") if isinstance(field, str) else field
        parts += [len(data).to_bytes(_FIELD_LENGTH_BYTES), data]
    return b"".join(parts)


def unpack(data: bytes) -> list[bytes]:
    """The fields that were packed. Raises ValueError."""
    fields: list[bytes] = []
    end = 0
    while end < len(data):
        start = end + _FIELD_LENGTH_BYTES
        end = start + int.from_bytes(data[end:start])
        if end > len(data) or len(fields) == _MOST_FIELDS:
            raise ValueError("the message is cut short, or has too many fields")
        fields.append(data[start:end])
    return fields


def unpack_texts(data: bytes) -> list[str]:
    return [field.decode(errors="surrogatepass") for field in unpack(data)]


def _from_this_process(request: Request) -> Reply:
    os.chdir(request[1] if os.path.isdir(request[1]) else "/")
    # What a plugin prints must not be taken for the reply.
    sys.stdout = sys.stderr
    from toolveto_coding_agents._service import answer_once

    return answer_once(request)


def _folder() -> str:
    """The working folder, even if the agent has deleted it."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.path.join("/", os.environ.get("PWD", ""))


def _timeout(argv: list[str]) -> float:
    words = [part for word in argv for part in word.split("=", 1)]
    if "--timeout" not in words[:-1]:
        return _DEFAULT_TIMEOUT_SECONDS
    text = words[words.index("--timeout") + 1]
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < LONGEST_TIMEOUT_SECONDS:
        raise ValueError(f"--timeout takes a number of seconds, not {text!r}")
    return float(text)


def _watch(argv: list[str], stdin: list[bytes], seconds: float) -> None:
    time.sleep(seconds)
    _die_after(0)
    _fail(argv, stdin[0], f"it timed out, with no decision in {seconds:g} seconds")


def _die_after(seconds: float) -> None:
    """Have the kernel end this process. 0 calls that off."""
    if hasattr(_signal, "setitimer"):
        _signal.setitimer(_signal.ITIMER_REAL, seconds)


def _fail(argv: list[str], stdin: bytes, cause: str) -> "NoReturn":
    reply = "", f"toolveto failed: {cause}\n", status_of_failure(argv)
    try:
        from toolveto_coding_agents._failing import failure

        reply = failure(argv, stdin, cause)
    finally:
        _exit_with(reply)


def _exit_with(reply: Reply) -> "NoReturn":
    """Print the first reply that any thread gives, and exit with no shutdown, to save time."""
    _replying.acquire()
    stdout, stderr, status = reply
    try:
        for descriptor, text in ((1, stdout), (2, stderr)):
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(text.encode(errors="backslashreplace"))
    finally:
        os._exit(status)


def _home(*parts: str) -> str:
    return os.path.join(os.path.expanduser("~"), *parts)
