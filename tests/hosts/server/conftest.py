"""A real `toolveto inbox` on loopback, an agent that shares its store, and Chromium."""

import contextlib
import http.client
import json
import os
import secrets
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from toolveto import Call, Guard
from toolveto_approvals.identity import token_digest
from toolveto_approvals.inbox import inbox_of
from toolveto_approvals.requests import Asker, Person, Request
from toolveto_common.hook_inbox import ID_LENGTH, HookInbox
from toolveto_common.origins import origin_of

RULES = """
[[rules]]
id = "log"
kind = "audit"
scope = "*"

[[rules]]
id = "risky"
kind = "ask"
scope = "risky_*"
reason = "It cannot be undone."

[[rules]]
id = "refunds"
kind = "ask"
scope = "refund"
approvers = ["finance"]

[[rules]]
id = "wires"
kind = "ask"
scope = "wire"
approvals_needed = 2

[[rules]]
id = "never"
kind = "denylist"
scope = "forbidden"
"""


class Site:
    """Kim is in the group finance, and Lee is in none."""

    def __init__(self, folder, *, named=True, rules=RULES):
        self.folder = folder
        self.tokens = {name: secrets.token_urlsafe() for name in ("kim", "lee") if named}
        people = "".join(
            f'[approvals.tokens.{name}]\nsha256 = "{token_digest(token)}"\n'
            + 'groups = ["finance"]\n' * (name == "kim")
            for name, token in self.tokens.items()
        )
        self.policy = folder / "toolveto.toml"
        self.policy.write_text(f'[approvals]\nvia = "inbox"\n{people}{rules}')
        self.guard = Guard.from_file(self.policy)
        self.inbox = inbox_of(self.guard)
        self.ledger = self.inbox.ledger
        self.process = None

    def start(self, *options, port=0):
        main = "from toolveto_cli import main; main()"
        command = [sys.executable, "-c", main, "inbox", "-p", self.policy, "--port", str(port)]
        errors = self.folder / "stderr.txt"
        with errors.open("w") as stderr:
            self.process = subprocess.Popen(
                [*command, *options],
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                env=os.environ | {"HOME": str(self.folder)},
            )
        self.url = self.process.stdout.readline().strip()
        assert self.url, errors.read_text()
        self.port = urlsplit(self.url).port
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()

    def close(self):
        self.kill()
        self.guard.close()

    def send(self, path, body=None, *, who="kim", headers=None):
        """A GET, or with a body a POST. The response has the body, parsed if JSON, as `data`."""
        sent = {"Content-Type": "application/json"}
        if who:
            sent["Authorization"] = f"Bearer {self.tokens.get(who, who)}"
        data = json.dumps(body) if isinstance(body, dict) else body
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 30)) as link:
            link.request("GET" if body is None else "POST", path, data, sent | (headers or {}))
            response = link.getresponse()
            response.data = response.read()
        if response.getheader("Content-Type") == "application/json":
            response.data = json.loads(response.data)
        return response

    def answer(self, request_id, status="approved", *, who="kim", **more):
        return self.send(f"/api/requests/{request_id}/answer", {"status": status, **more}, who=who)

    def call(self, tool, args=None, session="s"):
        return self.guard.admit(Call(tool, args or {}, session=session), wait=False)

    def ask(self, tool="risky_tool", args=None, session=None):
        """The id of a new request."""
        before = {each.id for each in self.ledger.pending()}
        self.call(tool, args, session or secrets.token_hex(4))
        (new,) = {each.id for each in self.ledger.pending()} - before
        return new

    def submit(self, seconds=300, **fields):
        """The id of a request that no rule made."""
        now = self.ledger.clock()
        usual = {"session": "s", "agent": None, "user": None, "tool": "tool", "args": {}}
        own = {"created": now, "expires": now + seconds, "fingerprint": secrets.token_hex()}
        return self.inbox.submit(Request(**usual | own | fields)).id

    def outcome(self, request_id):
        request = self.ledger.get(request_id)
        return request.status, request.answered_by, request.comment


class Hooks:
    """The user's inbox for hooks. Its requests come from this process, as from a user's script."""

    def __init__(self, opened):
        self.opened, self.path = opened, opened.path
        self.origin = origin_of(os.getpid(), ())

    @property
    def ledger(self):
        return self.opened.open().ledger

    def submit(self, **fields):
        now, request_id = self.ledger.clock(), secrets.token_hex(ID_LENGTH // 2)
        request = Request(
            id=request_id,
            session="s",
            agent="codex",
            user=None,
            tool="bash",
            args={"command": "git reset --hard"},
            asks=[Asker("discard", "It discards work.")],
            created=now,
            expires=now + 300,
            fingerprint=request_id,
            **{"origin": self.origin} | fields,
        )
        return self.opened.open().collect(request)


@pytest.fixture
def hooks(tmp_path, monkeypatch):
    """The hooks' inbox in the home folder of this test's `new_site`."""
    monkeypatch.setenv("HOME", str(tmp_path))
    with contextlib.closing(HookInbox()) as opened:
        yield Hooks(opened)


@pytest.fixture(scope="session")
def running_site(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("site"))) as site:
        yield site.start()


@pytest.fixture
def site(running_site):
    """One server for most tests, since starting it is the slow part."""
    yield running_site
    for request in running_site.ledger.pending():
        running_site.ledger.withdraw(request.id)
    for request in running_site.ledger.standing():
        running_site.ledger.revoke(request.id, Person("test", ("finance",)))


@pytest.fixture
def new_site(tmp_path):
    with contextlib.ExitStack() as opened:
        yield lambda **options: opened.enter_context(contextlib.closing(Site(tmp_path, **options)))


@pytest.fixture(scope="module")
def browser():
    """Not for the whole run: Playwright keeps an event loop going, which breaks asyncio.run."""
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        give_up("playwright is not installed. Run `uv sync --group browser`.")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        give_up("chromium is not on PATH. Install it.")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)
