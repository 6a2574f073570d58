"""Probes, metrics and TLS, on each real server."""

import asyncio
import contextlib
import importlib.util
import logging
import os
import re
import secrets
import sqlite3
import ssl
import subprocess
import sys
import threading
import time

import httpx2
import jsonschema
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import ROOT
from support.certificates import write_pair
from support.postgres import postgres  # noqa: F401
from toolveto import Call, Guard, MemoryStore, Result
from toolveto_cli import main
from toolveto_common import monitoring
from toolveto_common.errors import InputError
from toolveto_common.monitoring import FailedCalls, Readiness, supervised
from toolveto_common.serving import metrics
from toolveto_common.serving.address import Address
from toolveto_common.serving.probes import Probes
from toolveto_common.serving.tls import server_context
from toolveto_server._api.app import DESCRIPTION

TOKEN, SCRAPER = secrets.token_hex(), secrets.token_hex()
FOREIGN = {"Host": "10.1.2.3:8378"}
POLICY = """
name = "shop"
revision = "7"
state = { url = "sqlite:///state.db", timeout_seconds = 0.3 }
approvals = { via = "inbox" }
rules = [
  { id = "never", kind = "denylist", scope = "forbidden*" },
  { id = "risky", kind = "ask", scope = "risky" },
  { id = "private", kind = "dlp", scope = "look", detect = ["pii"] },
  { id = "log", kind = "audit", scope = "*", to = "store" },
]
"""
UPSTREAM = ["--name", "up", "--", sys.executable, "-c", "pass"]
SERVERS = {
    "inbox": ["inbox"],
    "mcp": ["mcp", "--listen"],
    "agent": ["agent", "--serve"],
    "acp": ["agent", "--acp", "--listen"],
}


def until(find):
    deadline = time.monotonic() + 60
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def samples_in(text):
    """Each value, by its name and the values of its labels."""
    return {
        (
            each.name.removeprefix("toolveto_"),
            *(each.labels[k] for k in sorted(each.labels)),
        ): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }


def scrape(http, token=SCRAPER):
    return samples_in(http.get("/metrics", headers=bearer(token) | FOREIGN).raise_for_status().text)


def as_described(response, schema):
    closed = DESCRIPTION["components"]["schemas"][schema] | {"additionalProperties": False}
    jsonschema.validate(response.json(), closed)
    return response.status_code, response.json()


def needs_agent(words):
    if words[0] == "agent" and not importlib.util.find_spec("toolveto_agent"):
        pytest.skip("The agent is an extra.")


@contextlib.contextmanager
def running(folder, *words):
    """A client of a server with TLS, and the URL that the server printed."""
    (folder / "policy.toml").write_text(POLICY)
    (folder / "scraper").write_text(SCRAPER)
    cert, key = write_pair(folder)
    options = ["-p", "policy.toml", "--port", "0", "--metrics-token-file", "scraper"]
    options += ["--cert", cert, "--key", key, *UPSTREAM * (words[0] == "mcp")]
    model = {"OPENAI_MODEL": "m", "OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "http://127.0.0.1:9"}
    with (
        (folder / "stderr").open("w") as stderr,
        subprocess.Popen(
            [sys.executable, "-m", "toolveto_cli", *words, *options],
            cwd=folder,
            env=os.environ | model | {"TOOLVETO_SERVE_TOKEN": TOKEN},
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        ) as server,
    ):
        try:
            url = server.stdout.readline()
            assert url, (folder / "stderr").read_text()
            base, trust = f"https://{url.split('/')[2]}", ssl.create_default_context(cafile=cert)
            with httpx2.Client(base_url=base, verify=trust, trust_env=False, timeout=60) as http:
                yield http, url
        finally:
            server.kill()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with running(folder := tmp_path_factory.mktemp("served"), "serve") as (http, _):
        yield http, folder


def admit(http, tool):
    return http.post("/v1/admit", json={"tool": tool}, headers=bearer(TOKEN)).json()


def test_a_foreign_host_is_probed_but_learns_no_name(served):
    http, _ = served
    assert as_described(http.get("/health"), "Health")[1]["policy"]["name"] == "shop"
    for headers in (FOREIGN, {"Origin": "https://other.example"}):
        assert as_described(http.get("/health", headers=headers), "Health") == (
            200,
            {"status": "ok"},
        )
        assert http.get("/ready", headers=headers).json() == {"ready": True, "failing": []}
    assert http.get("/openapi.json", headers=FOREIGN).status_code == 421
    assert http.post("/ready").status_code == 405


def test_the_scrapers_token_opens_the_metrics_and_nothing_else(served):
    http, _ = served
    assert scrape(http, TOKEN)["ready",] == scrape(http)["ready",] == 1
    for headers in ({}, bearer("wrong")):
        assert http.get("/metrics", headers=headers).status_code == 401
    assert http.post("/v1/admit", json={"tool": "a"}, headers=bearer(SCRAPER)).status_code == 401


def test_calls_are_counted_by_rule_and_never_by_tool(served):
    http, folder = served
    before = scrape(http)
    admit(http, "forbidden_1"), admit(http, "forbidden_2")
    finishing = {"ticket": admit(http, "look")["ticket"], "data": "pat@example.org"}
    http.post("/v1/finish", json=finishing, headers=bearer(TOKEN)).raise_for_status()
    after = scrape(http)
    grown = {key: value - before.get(key, 0) for key, value in after.items()}
    assert grown["decisions_total", "never", "deny"] == 2
    assert grown["decisions_total", "", "allow"] == 1
    assert grown["decision_seconds_count",] == 3
    assert grown["results_total", "ok"] == grown["results_redacted_total",] == 1
    assert [key[2:] for key in after if key[0] == "policy_info"] == [("shop", "7")]
    assert "forbidden" not in str(after)
    assert str(folder) not in str(after)


def test_a_held_lock_is_noticed_and_so_is_its_end(served):
    http, folder = served
    before = scrape(http)
    with contextlib.closing(sqlite3.connect(folder / "state.db", isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        until(lambda: http.get("/ready").status_code == 503)
        assert as_described(http.get("/ready"), "Ready")[1]["failing"] == ["store"]
        assert http.get("/health").status_code == 200
        assert [admit(http, "look")["verdict"] for _ in range(2)] == ["deny"] * 2
        during = scrape(http)
    assert (during["ready",], during["outage", "store"]) == (0, 1)
    assert sum(value for key, value in during.items() if key[0] == "failures_total") == 2
    allowed = "decisions_total", "", "allow"
    assert during.get(allowed) == before.get(allowed)
    until(lambda: "Ready again" in (folder / "stderr").read_text())
    assert http.get("/ready").status_code == 200
    said = (folder / "stderr").read_text()
    assert said.count("Not ready: the store") == said.count("A call was denied because") == 1
    assert "database is locked" in said


@pytest.mark.parametrize("name", SERVERS)
def test_every_other_server_has_the_same(name, tmp_path):
    needs_agent(SERVERS[name])
    with running(tmp_path, *SERVERS[name]) as (http, url):
        assert url.startswith("wss://" if name == "acp" else "https://")
        assert http.get("/health", headers=FOREIGN).json() == {"status": "ok"}
        assert http.get("/ready", headers=FOREIGN).status_code == 200
        assert http.get("/metrics").status_code == 401
        assert scrape(http)["ready",] == 1
        if name == "inbox":
            approver = url.strip().partition("#token=")[2]
            assert http.get("/metrics", headers=bearer(approver)).status_code == 401
            with Guard.from_file(tmp_path / "policy.toml") as agent:
                agent.admit(Call("risky", session="s"), wait=False)
            assert scrape(http)["pending_requests",] == 1
            assert scrape(http)["oldest_pending_request_seconds",] > 0


@pytest.mark.parametrize(
    "words",
    [
        ["serve", "--port", "0"],
        ["mcp", *UPSTREAM],
        ["mcp", "--listen", "--port", "0", *UPSTREAM],
        ["tools", "serve", "--root", "."],
        ["agent", "--acp"],
    ],
    ids=lambda words: " ".join(words[:2]),
)
def test_a_server_whose_log_cannot_work_does_not_start(words, tmp_path, monkeypatch, capsys):
    needs_agent(words)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").write_text("A file stands where the store's folder should be.")
    (tmp_path / "policy.toml").write_text(
        'state = { url = "sqlite:///taken/state.db" }\n'
        'rules = [{ kind = "audit", scope = "*", to = "store" }]'
    )
    assert main(["-p", "policy.toml", *words]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "no call could be recorded" in printed.err
    assert "state.db" in printed.err


@pytest.fixture
def quick_checks(monkeypatch, caplog):
    monkeypatch.setattr(monitoring, "_CHECK_SECONDS", 0.05)
    caplog.set_level(logging.INFO, "toolveto")


@pytest.mark.usefixtures("quick_checks")
def test_a_server_waits_for_postgresql_and_recovers(postgres, tmp_path, caplog):  # noqa: F811
    policy = {"state": {"url": postgres.new_database(), "key": secrets.token_hex()}}
    postgres.stop()
    with contextlib.ExitStack() as stack:
        try:
            readiness = stack.enter_context(
                supervised(stack.enter_context(Guard.from_dict(policy)))
            )
            stack.enter_context(readiness.kept_fresh())
            assert readiness.failing == ["store"]
        finally:
            postgres.start()
        until(lambda: "Ready again." in caplog.messages)
        assert readiness.failing == []
    assert caplog.text.count("the postgresql store failed") == 1


@pytest.mark.usefixtures("quick_checks")
def test_a_check_that_hangs_is_an_outage_and_takes_one_thread(monkeypatch, caplog):
    class Hanging:
        def __init__(self):
            self.checks, self.answers = 0, threading.Event()

        def check_ready(self):
            self.checks += 1
            self.answers.wait()

    monkeypatch.setattr(monitoring, "_STALL_SECONDS", 0.01)
    with supervised(Guard(store=(store := Hanging()))) as readiness, readiness.kept_fresh():
        time.sleep(0.2)
        assert (readiness.failing, until(lambda: store.checks)) == (["stalled"], 1)
        assert caplog.text.count("has not answered") == 1
        store.answers.set()
        until(lambda: not readiness.failing)


def test_failed_calls_get_a_line_a_minute(caplog):
    guard, now = Guard(store=MemoryStore()), [0.0]
    guard.add("pre_tool", "broken", lambda _call: 1 / 0)
    guard.on_event(FailedCalls(lambda: now[0]).hear)
    for now[0] in (0, 1, 59, 61):
        guard.admit(Call("a"))
    first, second = caplog.messages
    assert "ZeroDivisionError" in first
    assert "and 2 more" in second


def test_rule_labels_are_capped_and_withheld_results_counted(monkeypatch):
    monkeypatch.setattr(metrics, "_MOST_RULES", 2)
    guard = Guard()
    guard.on_event((counts := metrics.Metrics(guard, Readiness(guard))).hear)
    for name in "abcd":
        undo = guard.add("pre_tool", name, lambda _call: False)
        guard.admit(Call("tool"))
        undo()
    guard.add("post_tool", "hide", lambda call, result: False)
    guard.finish(guard.admit(Call("tool")), Result("text"))
    found = samples_in(counts.text().decode())
    assert found["decisions_total", "a", "deny"] == 1
    assert found["decisions_total", "(other)", "deny"] == 3
    assert found["results_total", "withheld"] == 1


@pytest.mark.parametrize(
    ("cert", "key", "message"),
    [
        ("tls.crt", None, "needs both"),
        ("gone.crt", "tls.key", "--cert .*gone.crt: No such file"),
        ("tls.crt", "gone.key", "--key .*gone.key: No such file"),
        ("tls.crt", "other.key", "is not the key of the first certificate"),
        ("locked.crt", "locked.key", "is encrypted"),
        ("tls.key", "tls.crt", "--cert .*holds no certificate"),
        ("tls.crt", "tls.crt", "--key .*holds no private key"),
    ],
)
def test_a_bad_pair_is_explained(cert, key, message, tmp_path):
    write_pair(tmp_path), write_pair(tmp_path, "other"), write_pair(tmp_path, "locked", b"word")
    with pytest.raises(InputError, match=message):
        server_context(tmp_path / cert, key and tmp_path / key)


def test_tls_ends_the_warning_but_not_the_need_for_a_token(tmp_path, capsys):
    assert Address("0.0.0.0", ("box.example",)).warnings(has_tls=True) == []
    cert, key = map(str, write_pair(tmp_path))
    options = [
        "--listen",
        "--no-token",
        "--allow-host",
        "box.example",
        "--cert",
        cert,
        "--key",
        key,
    ]
    assert main(["mcp", *options, *UPSTREAM]) == 2
    assert "Leave out --no-token" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tokens", "host", "status"),
    [(None, "localhost", 200), (None, "other", 421), ([], "localhost", 401)],
)
def test_metrics_need_no_token_only_where_calls_need_none(tokens, host, status):
    readiness = Readiness(guard := Guard())
    counts = metrics.Metrics(guard, readiness)
    app = Probes(None, guard, readiness, counts, frozenset(["localhost"]), tokens)

    async def get():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
            return await http.get(f"http://{host}/metrics")

    assert asyncio.run(get()).status_code == status


def test_the_deployed_policy_is_ready_and_its_alerts_name_real_metrics(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLVETO_STATE_URL", f"sqlite:///{tmp_path / 'state.db'}")
    for name in ("TOOLVETO_STATE_KEY", "TOOLVETO_AUDIT_KEY"):
        monkeypatch.setenv(name, secrets.token_hex())
    folder = ROOT / "examples/deploy"
    with Guard.from_file(folder / "policy.toml") as guard, supervised(guard) as readiness:
        found = samples_in(metrics.Metrics(guard, readiness, list).text().decode())
    assert found["ready",] == 1
    alerted = set(re.findall(r"toolveto_(\w+)", (folder / "alerts.yml").read_text()))
    assert alerted
    assert alerted <= {key[0] for key in found}
