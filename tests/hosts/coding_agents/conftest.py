import asyncio
import contextlib
import json
import os
import subprocess
import sysconfig
import time
from pathlib import Path

import pytest

from support.hook_payloads import Reply
from toolveto import Policy
from toolveto_coding_agents._client import PARENT_VARIABLE
from toolveto_coding_agents._launch import stop_resident
from toolveto_coding_agents._service import Service

HOOK = Path(sysconfig.get_path("scripts"), "toolveto-hook")


@pytest.fixture(autouse=True)
def no_resident_is_left(home, monkeypatch):
    for name in ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR", "CURSOR_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    yield
    stop_resident()


@pytest.fixture
def user_policy(home):
    """Write the user's policy, with an audit rule, and return a reader of its log."""
    folder = home / ".config" / "toolveto"
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "audit.jsonl"

    def user_policy(*rules, **top_level):
        audit = {"kind": "audit", "scope": "*", "path": log.name}
        policy = Policy.from_dict({"rules": [*rules, audit], **top_level})
        (folder / "toolveto.toml").write_text(policy.to_toml())
        return lambda: [json.loads(line) for line in log.read_text().splitlines()]

    return user_policy


def _stdin(payload):
    return payload if isinstance(payload, bytes) else json.dumps(payload).encode()


@pytest.fixture
def hook(tmp_path):
    """Answer events as the resident process would, without starting one."""
    with asyncio.Runner() as runner, contextlib.closing(Service()) as service:

        def hook(host, payload, *options, seconds=20, **variables):
            deadline = time.monotonic() + seconds
            environ = os.environ | {PARENT_VARIABLE: str(os.getpid())} | variables
            request = [host, *options], str(tmp_path), environ, _stdin(payload), deadline
            return Reply.of(*runner.run(service.answer(request)))

        yield hook


class Running:
    def __init__(self, process):
        self.process = process

    def reply(self):
        stdout, stderr = self.process.stdout.read(), self.process.stderr.read()
        return Reply.of(stdout, stderr.decode(), self.process.wait())


@pytest.fixture
def start_hook(tmp_path):
    """Start the real `toolveto-hook`. With no payload, its stdin stays open."""
    with contextlib.ExitStack() as processes:

        def start_hook(host, payload, *options, **variables):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            command, env = [HOOK, host, *options], os.environ | variables
            process = subprocess.Popen(command, cwd=tmp_path, env=env, **pipes)
            processes.enter_context(process)
            processes.callback(process.kill)
            if payload is not None:
                with process.stdin:
                    process.stdin.write(_stdin(payload))
            return Running(process)

        yield start_hook
