"""Twenty busy processes follow a bundle through a change, a bad release, an outage and a rollback.

A release is three files, and each leaves the release's number on a call: two in its arguments,
and one in the size of its result. A call that half a policy judged would show two numbers.
"""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from support import ROOT
from support.bundle_server import BundleServer
from toolveto import Call, Guard
from toolveto_audit import Log

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the workers are forked")

WORKERS = 20
ORG = """
revision = "{number}"
include = ["parts/stamp.toml"]
extends = ["parts/cut.toml"]

[state]
url = "sqlite:///state.db"
timeout_seconds = 60

[[rules]]
id = "payments"
kind = "quota"
scope = "pay"
per = "global"
max = {most}

[[rules]]
kind = "{kind}"
scope = "pay"
set = {{ first = {number} }}

[[rules]]
kind = "audit"
scope = "*"
path = '{log}'
"""
STAMP = '[[rules]]\nkind = "rewrite"\nscope = "pay"\nset = {{ second = {number} }}'
CUT = 'revision = "{number}"\n[[rules]]\nkind = "truncate"\nscope = "pay"\nmax_bytes = {number}000'


class Fleet:
    """Some workers, and all that they have reported."""

    def __init__(self, policy, count):
        command = [
            sys.executable,
            ROOT / "tests/support/bundle_fleet.py",
            policy,
            str(count),
            "0.01",
        ]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        self._watchdog = threading.Timer(300, self.close)
        self._watchdog.start()
        self._count, self._latest = count, {}
        self.reports = []

    def reach(self, number, fault=""):
        """Wait until each has made a call under a release, and has this fault or none."""

        def is_there(report):
            has_fault = fault in report["fault"] if fault else not report["fault"]
            return has_fault and report["args"]["first"] == number == int(report["revision"])

        while sum(map(is_there, self._latest.values())) < self._count:
            report = self._read()
            self._latest[report["pid"]] = report

    def finish(self):
        """Stop them, and return how many calls they made."""
        self._process.stdin.close()
        counts = []
        while len(counts) < self._count:
            counts += filter(None, [self._read().get("calls")])
        return sum(counts)

    def close(self):
        self._watchdog.cancel()
        with self._process, contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _read(self):
        line = self._process.stdout.readline()
        assert line, self._latest
        report = json.loads(line)
        if "calls" not in report:
            assert "crash" not in report, report["crash"]
            assert report["error"] is None
            number = report["args"]["first"]
            assert (report["args"]["second"], round(report["size"] / 1000)) == (number, number)
            self.reports.append(report)
        return report


def test_a_fleet_follows_a_bundle_with_no_mixed_call_denial_or_lost_count(tmp_path):
    log, policy = tmp_path / "audit.jsonl", tmp_path / "toolveto.toml"
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(BundleServer())

        def publish(number, kind="rewrite", most=10**9):
            parts = {"parts/stamp.toml": STAMP, "parts/cut.toml": CUT}
            others = {name: text.format(number=number) for name, text in parts.items()}
            org = ORG.format(number=number, kind=kind, most=most, log=log)
            return server.publish(org, others=others)

        def start(count):
            return stack.enter_context(contextlib.closing(Fleet(policy, count)))

        policy.write_text(
            f'[[extends]]\nurl = "{server.url}"\npublic_key = "{server.public_key}"\n'
            "poll_seconds = 0.3\nwait_seconds = 60\ntimeout_seconds = 60"
        )
        first_release = publish(1)
        fleet = start(WORKERS)
        fleet.reach(1)
        publish(2)
        fleet.reach(2)
        publish(3, kind="no-such-kind")
        fleet.reach(2, "does not load")
        (late := start(1)).reach(2, "does not load")
        server.stop()
        fleet.reach(2, "cannot be fetched")
        (later := start(1)).reach(2, "cannot be fetched")
        server.content = first_release
        server.start()
        fleet.reach(2, "is older than")
        publish(1)
        for each in (fleet, late, later):
            each.reach(1)
        calls = sum(each.finish() for each in (fleet, late, later))

        for pid in {report["pid"] for report in fleet.reports}:
            numbers = [each["args"]["first"] for each in fleet.reports if each["pid"] == pid]
            assert [number for number, _ in itertools.groupby(numbers)] == [1, 2, 1]
        verification = Log.of_files(log).verify()
        assert (verification.broken, verification.records) == (None, 2 * calls)
        publish(1, most=calls + 1)
        with Guard.from_file(policy) as guard:
            assert [guard.admit(Call("pay")).verdict for _ in range(2)] == ["allow", "deny"]
