import secrets
import socket

import pytest

from toolveto import Guard
from toolveto_sandbox import SandboxError
from toolveto_sandbox._variables import dropped_variables

SECRET_NAMES = """
GITHUB_TOKEN GH_TOKEN AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID AWS_SESSION_TOKEN OPENAI_API_KEY
PGPASSWORD MYSQL_PWD DB_PASS SENTRY_DSN AZURE_CREDENTIALS SECRET_KEY_BASE npm_config__authToken
npm_config__auth DOCKER_AUTH_CONFIG SSHPASS BW_SESSION OP_SESSION_work GITHUB_PAT STRIPE_APIKEY
SLACK_WEBHOOK_URL API_KEY_2 TOKEN2 apiKey OTEL_EXPORTER_OTLP_HEADERS ConnectionString
""".split()  # noqa: SIM905
ORDINARY = {
    "PWD": "/srv/app",
    "OLDPWD": "/srv",
    "KEYTIMEOUT": "40",
    "TOKENIZERS_PARALLELISM": "false",
    "MAX_OUTPUT_TOKENS": "32000",
    "MAX_THINKING_TOKENS": "8000",
    "GIT_AUTHOR_NAME": "Kim",
    "GIT_AUTHOR_EMAIL": "kim@example.com",
    "GIT_ASKPASS": "/usr/bin/askpass",
    "GIT_CONFIG_KEY_0": "core.pager",
    "SSL_CERT_FILE": "/etc/ssl/ca.pem",
    "AWS_SHARED_CREDENTIALS_FILE": "/srv/credentials",
    "PASSWORD_STORE_DIR": "/srv/store",
    "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "COMPASS_URL": "https://example.com:8080/a@b",
    "GITHUB_SHA": "3f786850e387550fdab836ed7e6dc881de23001b",
    "HTTPS_PROXY": "http://proxy.example:3128",
    "EMPTY_TOKEN": "",
    "NOT_UTF8": "caf\udce9",
}


def dropped(environ, *rules):
    return dropped_variables(Guard.from_dict({"rules": list(rules)}), environ)


def test_names_tell_secrets_from_settings(tmp_path):
    environ = dict.fromkeys(SECRET_NAMES, "hunter2") | ORDINARY
    environ["GOOGLE_APPLICATION_CREDENTIALS"] = str(tmp_path)
    environ["SLASHED_KEY"] = "/" + secrets.token_hex(20)
    assert dropped(environ).keys() == {*SECRET_NAMES, "SLASHED_KEY"}
    assert not dropped_variables(Guard.from_file("toolveto:coding-agent"), ORDINARY)


def test_a_secret_is_found_under_any_name():
    environ = {"A": "ghp_" + secrets.token_hex(18), "B": "redis://:pw@cache/0", "C": "plain"}
    assert dropped(environ) == {
        "A": "its value looks like a secret",
        "B": "it holds a URL with a password",
    }


def test_the_policy_s_own_patterns_count():
    environ = {"BADGE": "acme-123456", "TEAM": "acme"}
    assert not dropped(environ)
    rule = {"kind": "dlp", "scope": "*", "patterns": [r"acme-\d{6}"]}
    assert dropped(environ, rule) == {"BADGE": "the policy masks its value"}


def test_what_the_policy_reads_is_dropped_unless_every_program_needs_it(monkeypatch):
    word = secrets.token_hex(8)
    environ = {"WORD": word, "COPY": f"x {word}", "HOME": "/home/kim", "GOPATH": "/home/kim/go"}
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    tests = [{"param_path": "a", "op": "equals", "value": {"env": it}} for it in ("WORD", "HOME")]
    rules = [{"kind": "denylist", "scope": "*", "matcher": each} for each in tests]
    assert dropped(environ, *rules).keys() == {"WORD", "COPY"}


def test_variables_that_lead_to_sockets_are_dropped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("editor")
        environ = {
            "SSH_AUTH_SOCK": "/run/agent",
            "DOCKER_HOST": "unix:///run/docker.sock",
            "EDITOR_PIPE": str(tmp_path / "editor"),
        }
        assert dropped(environ | {"FOLDER": str(tmp_path)}).keys() == environ.keys()


def test_git_is_not_left_with_a_count_of_settings_that_are_gone():
    environ = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_VALUE_0": "less"}
    assert not dropped(environ)
    environ["GIT_CONFIG_VALUE_0"] = "https://kim:hunter2@example.com"
    assert dropped(environ).keys() == environ.keys()


def test_a_broken_mask_stops_the_start():
    guard = Guard.from_dict({"rules": []})
    guard.add("mask", "broken", lambda value: 1 / 0)
    with pytest.raises(SandboxError, match="could not be checked"):
        dropped_variables(guard, {"A": "b"})
