import contextlib
import http.client
import json
import secrets
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from toolveto_cli import main
from toolveto_common.serving.token import find_token

TOKEN = secrets.token_hex()


def admit(port, token):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    call = {"tool": "bash", "args": {"command": "git push --force"}, "wait": False}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 30)) as link:
        link.request("POST", "/v1/admit", json.dumps(call), headers)
        return json.load(link.getresponse())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_the_policy_on_loopback_with_a_token_shown_once(tmp_path, ending):
    policy = tmp_path / "policy.toml"
    policy.write_text('default = "deny"')
    command = [sys.executable, "-m", "toolveto_cli", "serve", "-p", policy, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as server:
        try:
            url = urlsplit(server.stdout.readline().strip())
            assert url.hostname == "127.0.0.1"
            assert "policy.toml" in server.stderr.readline()
            token = server.stderr.readline().split()[-1]
            assert admit(url.port, token)["verdict"] == "deny"
            assert "token" in admit(url.port, token[:-1])["error"]
            server.send_signal(ending)
            assert server.communicate(timeout=30) == ("", "")
            assert server.returncode == 0
        finally:
            server.kill()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_comes_before_the_environment(tmp_path, monkeypatch, encoding):
    other = secrets.token_hex()
    monkeypatch.setenv("TOOLVETO_SERVE_TOKEN", other)
    (tmp_path / "token").write_bytes(f"{TOKEN}\r\n".encode(encoding))
    token = find_token(tmp_path / "token")
    assert token.identify(TOKEN)
    assert not token.identify(other)
    assert TOKEN not in token.advice
    assert find_token(None).identify(other)


def refusal(capsys, *options):
    assert main(["serve", "--port", "0", *options]) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize("text", ["", "short", "two words that are long enough", "é" * 20])
def test_a_weak_or_unsendable_token_is_refused(monkeypatch, capsys, text):
    monkeypatch.setenv("TOOLVETO_SERVE_TOKEN", text)
    assert "TOOLVETO_SERVE_TOKEN: does not hold a token" in refusal(capsys)


def test_a_missing_token_file_is_refused(tmp_path, capsys):
    assert "absent: No such file" in refusal(capsys, "--token-file", str(tmp_path / "absent"))


def test_no_option_takes_the_token(capsys):
    assert "No such option" in refusal(capsys, "--token", TOKEN)


def test_a_call_that_is_unfinished_at_the_end_gets_its_result_record(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLVETO_SERVE_TOKEN", TOKEN)
    policy = tmp_path / "policy.toml"
    policy.write_text('[[rules]]\nkind = "audit"\nscope = "*"\npath = "audit.jsonl"')
    command = [sys.executable, "-m", "toolveto_cli", "serve", "-p", policy, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            admit(urlsplit(server.stdout.readline().strip()).port, TOKEN)
        finally:
            server.terminate()
    admitted, ended = (tmp_path / "audit.jsonl").read_text().splitlines()
    assert json.loads(admitted)["outcome"] == "admitted"
    assert "abandoned" in ended
