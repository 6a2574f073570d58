"""The destinations that records are sent away to, and whether each says that it is ready."""

import errno
import json
import os
import re
import socket
import subprocess
import sys
import tempfile

import attrs
import pytest

from support import guard_of, refusal, rule
from toolveto import Call
from toolveto_audit import Log, _lock_file, destinations

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX sockets and pipes")


def verified(lines, tmp_path):
    (tmp_path / "copy").write_text("\n".join(lines))
    found = Log.of_files(tmp_path / "copy").verify()
    return found.broken or found.records


class Daemon:
    """A syslog socket that can be stopped, and started again at the same address."""

    def __init__(self, scheme, folder):
        self._scheme, self._stream = scheme, None
        self._place = f"{folder}/log" if scheme == "unix" else ("127.0.0.1", 0)
        self.start()
        self._place = place = self._socket.getsockname()
        self.address = f"unix://{place}" if scheme == "unix" else f"{scheme}://127.0.0.1:{place[1]}"

    def start(self):
        if self._scheme == "tcp":
            self._socket = socket.create_server(self._place)
        else:
            family = socket.AF_UNIX if self._scheme == "unix" else socket.AF_INET
            self._socket = socket.socket(family, socket.SOCK_DGRAM)
            self._socket.bind(self._place)
        self._socket.settimeout(30)

    def stop(self):
        if self._stream:
            self._stream.close()
        self._stream = None
        self._socket.close()
        if self._scheme == "unix":
            os.unlink(self._place)  # noqa: PTH108

    def message(self):
        if self._scheme != "tcp":
            return self._socket.recv(1 << 16).decode()
        if not self._stream:
            with self._socket.accept()[0] as connection:
                self._stream = connection.makefile()
        return self._stream.readline().removesuffix("\n")

    def body(self):
        message = self.message()
        assert len(message) < 8096
        local, remote = r"toolveto-audit\[\d+\]: ", r"1 \S+ \S+ toolveto-audit \d+ - - "
        return re.fullmatch(f"<86>{local if self._scheme == 'unix' else remote}(.*)", message)[1]


@pytest.fixture(params=["unix", "udp", "tcp"])
def daemon(request):
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        daemon = Daemon(request.param, folder)
        yield daemon
        daemon.stop()


def test_syslog_gets_the_chain_with_a_long_record_in_parts(daemon, tmp_path):
    with guard_of(rule("audit", to="syslog", address=daemon.address)) as guard:
        assert guard.outages() == []
        guard.run(Call("t", {"text": '"\n' * 3000}), lambda text: 1)
    parts = [json.loads(daemon.body()) for _ in range(4)]
    assert [(each["part"], each["parts"]) for each in parts] == [(n, 4) for n in (1, 2, 3, 4)]
    line = "".join(each["text"] for each in parts)
    assert {each["record"] for each in parts} == {json.loads(line)["hash"]}
    assert verified([line, daemon.body()], tmp_path) == 2


def test_calls_are_denied_while_syslog_is_down_and_no_longer(daemon, tmp_path):
    with guard_of(rule("audit", to="syslog", address=daemon.address)) as guard:
        guard.admit(Call("t"))
        lines = [daemon.body()]
        daemon.stop()
        reasons = [guard.admit(Call("t")).reason for _ in range(3)]
        assert all("cannot send the audit log to syslog" in reason for reason in reasons)
        assert len(guard.outages()) == (not daemon.address.startswith("udp"))
        for _ in range(2):  # The second restart comes between two calls.
            daemon.start()
            assert guard.admit(Call("t")).verdict == "allow"
            lines.append(daemon.body())
            daemon.stop()
        daemon.start()
    assert verified(lines, tmp_path) == 3


PROGRAM = """
import sys, toolveto
guard = toolveto.Guard.from_dict({"rules": [{"kind": "audit", "scope": "*", "to": "stdout"}]})
for _ in sys.stdin:
    outages, decision = guard.outages(), guard.admit(toolveto.Call("t"))
    print(len(outages), decision.verdict, file=sys.stderr)
"""


def test_stdout_gets_the_chain_until_its_reader_leaves(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", PROGRAM], text=True, **pipes) as program:
        print("\n", file=program.stdin, flush=True)
        assert verified([program.stdout.readline() for _ in range(2)], tmp_path) == 2
        program.stdout.close()
        print(file=program.stdin, flush=True)
        said = [program.stderr.readline() for _ in range(3)]
    assert said == ["0 allow\n", "0 allow\n", "1 deny\n"]


def test_a_third_party_adds_a_destination(monkeypatch, tmp_path):
    sent = []

    @attrs.frozen
    class Queue:
        address: str

        def send(self, line):
            sent.append((self.address, line))

    monkeypatch.setitem(destinations._registered, "queue", Queue)
    with guard_of(rule("audit", to="queue", address="q1")) as guard:
        guard.run(Call("t"), lambda: 1)
        assert guard.outages() == []
    assert {address for address, _ in sent} == {"q1"}
    assert verified([line for _, line in sent], tmp_path) == 2
    assert "needs an address" in refusal(rule("audit", to="queue"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"to": "sylog"}, "syslog"),
        ({"to": "syslog", "address": "logs.example:514"}, "udp://HOST:PORT"),
        ({"to": "syslog", "address": "tcp://logs.example:x"}, "udp://HOST:PORT"),
        ({"to": "syslog", "name": "two words"}, "letters"),
        ({"to": "stdout", "address": "x"}, "address is not for"),
        ({"address": "x"}, "address is not for"),
    ],
)
def test_a_destination_that_cannot_work_is_refused(keys, cause):
    assert cause in refusal(rule("audit", **keys))


def test_a_file_is_tried_without_a_record(log, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    guard = guard_of(rule("audit", path=str(log)))
    log.mkdir(parents=True)
    assert "not a regular file" in guard.outages()[0].cause
    log.rmdir()
    for _ in range(2):
        assert guard.outages() == []
        guard.admit(Call("t"))
    found = Log.of_files(log).verify()
    assert (found.broken, found.records) == (None, 2)
    monkeypatch.setattr(_lock_file, "_write_at", full)
    assert "Free some disk space" in guard.outages()[0].cause


def test_logging_is_not_ready_with_no_handler():
    assert "nothing handles" in guard_of(rule("audit", to="logging", name="x")).outages()[0].cause
