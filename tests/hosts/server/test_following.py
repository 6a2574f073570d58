"""`toolveto serve` and `toolveto inbox` while their policy changes."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time

import httpx2

from support.bundle_server import BundleServer
from toolveto import Guard, Policy
from toolveto_approvals.identity import token_digest
from toolveto_cli import main

HIDING = '[[rules]]\nkind = "dlp"\nscope = "*"\ndetect = ["email"]\n'


def until(find):
    deadline = time.monotonic() + 30
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@contextlib.contextmanager
def serving(policy):
    token = secrets.token_hex()
    command = [sys.executable, "-m", "toolveto_cli", "serve", "-p", policy, "--port", "0"]
    environ = os.environ | {"TOOLVETO_SERVE_TOKEN": token}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environ) as server:
        try:
            url, headers = server.stdout.readline().strip(), {"Authorization": f"Bearer {token}"}
            with httpx2.Client(base_url=url, headers=headers, trust_env=False) as http:
                yield http
        finally:
            server.kill()


def test_serve_follows_a_change_and_survives_a_broken_one(tmp_path):
    policy = tmp_path / "policy.toml"
    (tmp_path / "org.toml").write_text("rules = []")
    head = 'name = "shop"\nextends = ["org.toml"]\nrevision = '
    policy.write_text(f'{head}"1"\n{HIDING}')
    with serving(policy) as http:

        def health():
            return http.get("/health", headers={"Authorization": ""}).json()

        def admit():
            return http.post("/v1/admit", json={"tool": "look"}).json()["ticket"]

        def is_shown(ticket):
            finished = http.post("/v1/finish", json={"ticket": ticket, "data": "pat@example.org"})
            return finished.json()["data"] == "pat@example.org"

        running = admit()
        policy.write_text(f'{head}"2"\n')
        second = Policy.from_file(policy)
        until(lambda: health()["policy"] == second.label._asdict())
        assert (is_shown(running), is_shown(admit())) == (False, True)

        policy.write_text(f'{head}"3"\nprivate_word = 1')
        until(lambda: health()["reload_failed"])
        said = health()
        assert (said["status"], said["policy"]["revision"]) == ("ok", "2")
        assert said["bases"] == [{"name": None, "revision": None, "digest": second.bases[0].digest}]
        assert "private_word" not in str(said)
        assert is_shown(admit())


def test_a_server_with_no_bundle_yet_is_alive_but_not_ready(tmp_path):
    with BundleServer() as bundles:
        base = {"url": bundles.url, "public_key": bundles.public_key}
        (policy := tmp_path / "policy.json").write_text(json.dumps({"extends": [base]}))
        with serving(policy) as http:
            health, ready = http.get("/health"), http.get("/ready")
    assert (health.status_code, health.json()["policy"]) == (200, None)
    assert (ready.status_code, ready.json()["failing"]) == (503, ["policy"])


def test_the_inbox_follows_tokens_and_audit_rules(new_site):
    site = new_site().start()
    new = secrets.token_urlsafe()
    text = site.policy.read_text().replace(token_digest(site.tokens["lee"]), token_digest(new))
    site.policy.write_text(text.replace('id = "log"', 'id = "journal"'))
    until(lambda: site.send("/api/me", who=new).status == 200)
    assert site.send("/api/me", who="lee").status == 401
    assert site.send("/api/audit").data["logs"] == ["journal"]
    health = site.send("/health", who=None).data
    assert health["policy"]["digest"] == Policy.from_file(site.policy).digest
    assert site.answer(site.ask(), who=new).status == 200


def test_the_printed_token_stops_once_the_policy_names_one(new_site):
    site = new_site(named=False).start()
    printed, new = site.url.partition("#token=")[2], secrets.token_urlsafe()
    with_none = site.policy.read_text()
    with site.policy.open("a") as file:
        file.write(f'[approvals.tokens.kim]\nsha256 = "{token_digest(new)}"\n')
    until(lambda: site.send("/api/me", who=new).status == 200)
    assert site.send("/api/me", who=printed).status == 401
    site.policy.write_text(with_none)
    until(lambda: site.send("/api/me", who=new).status == 401)
    assert site.send("/api/me", who=printed).status == 401


def test_an_inbox_without_the_audit_key_agrees_with_its_fleet(new_site, monkeypatch, capsys):
    monkeypatch.setenv("AUDIT_KEY", secrets.token_hex())
    site = new_site(rules='[[rules]]\nkind = "audit"\nscope = "*"\nkey = { env = "AUDIT_KEY" }')
    with Guard.from_file(site.policy, watch=True) as worker:
        monkeypatch.delenv("AUDIT_KEY")
        site.start()
        until(lambda: len(worker.fleet()) == 2)
        assert main(["fleet", "-p", str(site.policy), "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["processes"]
    assert sorted(each["policy"]["digest"].startswith("partial-") for each in listed) == [
        False,
        True,
    ]
