import getpass
import http.client
import random
import secrets
import signal
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest

import toolveto_cli
from toolveto import Call, PolicyError
from toolveto_common.answering import open_policy
from toolveto_common.errors import InputError
from toolveto_common.serving.address import Address
from toolveto_common.serving.listener import listen


def test_without_named_tokens_the_address_carries_one(new_site):
    no_log = '[[rules]]\nkind = "ask"\nscope = "*"'
    site = new_site(named=False, rules=no_log).start("--allow-host", "Inbox.example")
    url = urlsplit(site.url)
    token = url.fragment.removeprefix("token=")
    assert (url.hostname, url.query) == ("127.0.0.1", "")
    assert site.send("/api/me", who=token).data == {"name": getpass.getuser(), "groups": []}
    assert site.send("/api/me", who=token[:-1]).status == 401
    proxied = {"Host": "inbox.example", "Origin": "https://inbox.example"}
    assert site.send("/api/audit", who=token, headers=proxied).data["logs"] == []
    site.process.send_signal(signal.SIGINT)
    assert site.process.wait() == 0


def test_with_named_tokens_no_other_is_made(site):
    assert site.url == f"http://127.0.0.1:{site.port}/"


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_loopback_needs_no_warning(host):
    assert Address(host).warnings() == []


def test_any_other_address_warns():
    no_tls, no_name = Address("0.0.0.0").warnings()
    assert "no TLS" in no_tls
    assert "--allow-host" in no_name
    assert Address("0.0.0.0", ("box.example",)).public_name == "box.example"


@pytest.mark.parametrize("name", ["", "*", "https://box.example"])
def test_a_host_must_be_a_name(name):
    with pytest.raises(InputError, match="--host"):
        Address(name)
    with pytest.raises(InputError, match="--allow-host"):
        Address("127.0.0.1", (name,))


def test_a_port_in_use_is_explained():
    with listen("127.0.0.1", 0) as taken, pytest.raises(InputError, match="--port 0"):
        listen("127.0.0.1", taken.getsockname()[1])


def test_loading_the_command_imports_no_server():
    code = "import sys, toolveto_server._command; print({'starlette', 'uvicorn'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_sigkill_loses_no_acknowledged_answer(new_site):
    site, chance = new_site(), random.Random(5)
    acknowledged, cut_off = {}, {}
    for _ in range(3):
        site.start()
        waiting = [site.submit(sort="approval") for _ in range(30)]
        killer = threading.Timer(chance.uniform(0, 0.02), site.process.kill)
        last_safe = chance.randrange(1, 6)
        statuses = [chance.choice(["approved", "rejected"]) for _ in waiting]
        for number, (request, status) in enumerate(zip(waiting, statuses, strict=True)):
            if number == last_safe:
                killer.start()
            try:
                assert site.answer(request, status, comment=request).status == 200
            except (OSError, http.client.HTTPException):
                cut_off[request] = (status, "kim", request)
                break
            acknowledged[request] = (status, "kim", request)
        killer.join()
        assert site.process.wait() == -signal.SIGKILL
        site.kill()
    history = site.start().send("/api/history").data["requests"]
    kept = {each["id"]: (each["status"], each["answered_by"], each["comment"]) for each in history}
    assert acknowledged
    assert acknowledged.items() <= kept.items() <= (acknowledged | cut_off).items()


@pytest.mark.parametrize("to", ["file", "store"])
def test_a_keyed_log_is_searched_without_its_key(new_site, monkeypatch, capsys, to):
    monkeypatch.setenv("LOG_KEY", secrets.token_hex(32))
    rules = f'[[rules]]\nkind = "audit"\nscope = "*"\nto = "{to}"\nkey = {{ env = "LOG_KEY" }}'
    site = new_site(rules=rules)
    site.guard.admit(Call("ls"))
    monkeypatch.delenv("LOG_KEY")
    assert [each["tool"] for each in site.start().send("/api/audit").data["decisions"]] == ["ls"]
    assert toolveto_cli.main(["audit", "calls", "--format", "jsonl", "-p", str(site.policy)]) == 0
    assert '"ls"' in capsys.readouterr().out
    assert toolveto_cli.main(["audit", "verify", "-p", str(site.policy)]) == 2


def test_a_terminal_lists_asks_without_the_logs_key(new_site, monkeypatch):
    monkeypatch.setenv("LOG_KEY", secrets.token_hex(32))
    log = '[[rules]]\nkind = "audit"\nscope = "*"\nkey = { env = "LOG_KEY" }'
    site = new_site(rules=f'[[rules]]\nkind = "ask"\nscope = "*"\n{log}')
    paused = site.guard.admit(Call("ls"), wait=False)
    monkeypatch.delenv("LOG_KEY")
    main = "from toolveto_cli import main; main()"
    command = [sys.executable, "-c", main, "approvals", "list", "-p", site.policy]
    assert paused.request_id in subprocess.check_output([*command, "--format", "jsonl"], text=True)


@pytest.mark.parametrize("variable", ["STATE_KEY", "LOG_KEY"])
def test_the_stores_key_is_still_needed(tmp_path, variable):
    policy = tmp_path / "policy.toml"
    policy.write_text(
        f'[state]\nurl = "sqlite:///s.db"\nkey = {{ env = "{variable}" }}\n'
        '[approvals]\nvia = "inbox"\n'
        '[[rules]]\nkind = "audit"\nscope = "*"\nkey = { env = "LOG_KEY" }'
    )
    with pytest.raises(PolicyError, match="state"), open_policy(str(policy)):
        pass
