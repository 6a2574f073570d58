"""The `files` setting. The values that count as secret or ordinary here are model-labelled."""

import base64
import json
import os
import random
import string

import pytest

from support import guard_of, refusal, rule
from toolveto import Call, Guard, Policy, PolicyError, Result
from toolveto_dlp import _env_files

HIDDEN = "[REDACTED:env_file]"
chance = random.Random(18)


def drawn(length=16, alphabet=string.ascii_letters):
    return "".join(chance.choices(alphabet, k=length))


SALT, OTHER = drawn(), drawn()


def save(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def guard_for(*files, **keys):
    return guard_of(rule("dlp", detect=[], files=list(files or [".env*"]), **keys))


def shown(guard, cwd, data, **details):
    call = Call("bash", {"command": "sh show.sh"}, session="s", cwd=cwd, **details)
    result = guard.finish(guard.admit(call), Result(data))
    assert not result.error
    return result.data


def test_the_pack_redacts_what_grep_or_a_script_prints(tmp_path):
    save(tmp_path, {".env": f"SALT={SALT}\nPORT=8080\n", "apps/web/.env.local": f"X={OTHER}"})
    guard = Guard.from_dict({"include": ["toolveto:coding-agent"]})
    assert shown(guard, tmp_path, f"./.env:1:SALT={SALT}\n") == f"./.env:1:SALT={HIDDEN}\n"
    assert shown(guard, tmp_path, f"{SALT} {OTHER} 8080") == f"{HIDDEN} {HIDDEN} 8080"


@pytest.mark.parametrize(
    "text",
    [
        "SALT={}",
        "export SALT='{}'  # rotated\n",
        'A=1\r\nSALT = "{}"\r\n',
        "\ufeffSALT={} # note",
        "SALT=`{}`",
        "# SALT={}\n",
        "SALT={}\nSALT=later\n",
        'BROKEN="open\nSALT={}\n',
        "SALT: {}\n",
        'BLOB="first\n{}\nlast"\n',
        'ACCOUNT=\'{{"id": 1, "seed": "{}"}}\'',
        "LIST=one,{},two",
        "DATABASE_URL=postgres://app:{}@db.internal:5432/shop",
        "DSN=https://{}@errors.example.org/4",
        "FEED=https://example.org/feed?key={}&page=2",
        "WEBHOOK_URL=https://example.org/in/{}",
        "GO_DSN=app:{}@tcp(db:3306)/shop?parseTime=true",
        "WAREHOUSE=app:{}@account/shop",
        "SQL=Server=db;Password={};Pooling=true",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_files_are_read_as_people_save_them(tmp_path, text, encoding):
    save(tmp_path, {".env": text.format(SALT).encode(encoding)})
    assert shown(guard_for(), tmp_path, f"got {SALT}.") == f"got {HIDDEN}."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SALT", drawn(16, string.ascii_lowercase)),
        ("DB_PASSWORD", "Summer2031!"),
        ("DB_PASSWORD", "p@ss/w$(rd#1"),
        ("DB_PASSWORD", 'quo"te-and-7'),
        ("PASSPHRASE", "correct horse battery staple"),
        ("DB_PASSWORD", "Summer.Rain2024/x.y"),
        ("DB_PASSWORD", "hunter.two.secret"),
        ("DB_PASSWORD", "blue.falcon7.run"),
        ("DB_PASSWORD", "kim@home.now"),
        ("DB_PASSWORD", "$uperSecret99"),
        ("DB_PASSWORD", "Tr0ub4dor&3 x!"),
        ("CARD_PIN", drawn(9, "123456789")),
        ("ANYTHING", drawn(32, "0123456789abcdef")),
    ],
)
def test_a_secret_is_found_in_text_data_json_and_base64(tmp_path, name, value):
    guard = guard_for()
    save(tmp_path, {".env": f"{name}='{value}'"})
    assert shown(guard, tmp_path, {"a": [f"is {value}"]}) == {"a": [f"is {HIDDEN}"]}
    twice = shown(guard, tmp_path, json.dumps({"a": json.dumps([value])}))
    assert json.loads(json.loads(twice)["a"]) == [HIDDEN]
    assert (
        shown(guard, tmp_path, base64.b64encode(f"the value {value}".encode()).decode()) == HIDDEN
    )


def test_a_password_in_a_url_counts_as_it_is_written_and_decoded(tmp_path):
    save(tmp_path, {".env": f"URL=redis://:{SALT}%401@cache:6379/0"})
    assert shown(guard_for(), tmp_path, [f"{SALT}@1", f"{SALT}%401"]) == [HIDDEN, HIDDEN]


@pytest.mark.parametrize(
    "line",
    [
        "PORT=8080",
        "NODE_ENV=development",
        "DB_PASSWORD=postgres",
        "API_KEY=your-api-key-here",
        "CACHE_KEY=user_sessions",
        "APP_NAME=InventoryManagementService",
        "GREETING=Welcome to the shop",
        "DATA=/var/lib/shop/x7Kq9z2Lm4Pw8",
        "SSL_KEY=./certs/server1.key",
        "DB=db-7f3a9c1e5b2d4f60.eu-west-1.rds.example.com",
        "API=https://api.example.org/v2/orders",
        "DATABASE_URL=postgres://postgres:postgres@localhost:5432/shop",
        "RUNTIME=3.12.1-slim-bookworm",
        "LLM=gpt-4o-mini-2024-07-18",
        "ADMIN=kim@example.org",
        "MAX_BYTES=1073741824",
        "DB_PASSWORD=$OTHER_PASSWORD",
        "DB_PASSWORD=/run/secrets/db",
        "PROXY_BYPASS=intranet.example.org",
        "TOKEN=${OTHER_TOKEN}",
        f"GIT_SHA={drawn(40, '0123456789abcdef')}",
        f"NEXT_PUBLIC_MAPS_KEY={SALT}",
        f"STRIPE_PUBLISHABLE_KEY=pk_{SALT}",
        "PASSWORD=rm -rf /srv/data",
    ],
)
def test_ordinary_values_are_left_alone(tmp_path, line):
    save(tmp_path, {".env": line})
    assert shown(guard_for(), tmp_path, line) == line


@pytest.mark.parametrize("example", [".env.example", ".env.local.sample", "example.env"])
def test_what_the_example_file_has_is_ordinary(tmp_path, example):
    save(tmp_path, {".env": f"A={SALT}\nB={OTHER}", example: f"A={SALT}\nB="})
    assert shown(guard_for(), tmp_path, [SALT, OTHER]) == [SALT, HIDDEN]


def test_changes_are_followed_and_old_values_stay_secret(tmp_path):
    guard = guard_for()
    assert shown(guard, tmp_path, SALT) == SALT
    for value in (SALT, OTHER):
        save(tmp_path, {".env": f"SALT={value}"})
        assert shown(guard, tmp_path, value) == HIDDEN
    (tmp_path / ".env").unlink()
    assert shown(guard, tmp_path, [SALT, OTHER]) == [HIDDEN, HIDDEN]


def test_a_file_that_the_call_itself_removes_or_writes_counts(tmp_path):
    guard = guard_for()
    save(tmp_path, {".env": f"SALT={SALT}"})
    decision = guard.admit(Call("bash", session="s", cwd=tmp_path))
    (tmp_path / ".env").unlink()
    save(tmp_path, {"new/.env": f"SALT={OTHER}"})
    assert guard.finish(decision, Result([SALT, OTHER])).data == [HIDDEN, HIDDEN]


def test_one_guard_serves_many_projects(tmp_path):
    save(tmp_path, {"a/.env": f"A={SALT}", "b/.env": f"A={OTHER}", "b/src/main.py": ""})
    guard = guard_for()
    assert shown(guard, tmp_path / "a", SALT) == HIDDEN
    assert shown(guard, tmp_path / "b/src", OTHER, root=tmp_path / "b") == HIDDEN


def test_a_file_past_the_search_is_read_once_a_call_names_it_or_works_there(tmp_path):
    save(tmp_path, {"a/b/c/d/e/.env": f"A={SALT}", "a/b/c/d/f/.env": f"A={OTHER}"})
    guard = guard_for()
    assert SALT not in shown(guard, tmp_path, {"stdout": f"./a/b/c/d/e/.env:1:A={SALT}"})["stdout"]
    assert shown(guard, tmp_path / "a/b/c/d/f", OTHER, root=tmp_path) == HIDDEN


def test_dependencies_pipes_and_excluded_files_are_not_read(tmp_path):
    save(tmp_path, {"node_modules/a/.env": f"A={SALT}", ".env.test": f"A={OTHER}"})
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / ".env")
    text = f"node_modules/a/.env {SALT} {OTHER}"
    assert shown(guard_for(".env*", "!.env.test"), tmp_path, text) == text


def test_a_calls_work_does_not_grow_with_the_project(tmp_path, monkeypatch):
    monkeypatch.setattr(_env_files, "_SETTLING_NS", 0)
    looked, stamp = [], _env_files._stamp
    monkeypatch.setattr(_env_files, "_stamp", lambda path: looked.append(path) or stamp(path))
    counts = []
    for size in (40, 400):
        root = save(tmp_path / str(size), {f"p{n}/.env": "A=1" for n in range(size)})
        shown(guard := guard_for(), root, "")
        looked.clear()
        shown(guard, root, "")
        counts.append(len(looked))
    assert 0 < counts[0] == counts[1]


def test_no_value_reaches_the_log_the_store_or_a_repr(tmp_path):
    project = save(tmp_path / "project", {".env": f"SALT={SALT}"})
    guard = guard_of(
        rule("denylist", scope="post"),
        rule("dlp", files=".env"),
        rule("audit", path=str(tmp_path / "audit.jsonl")),
        state={"url": f"sqlite:///{tmp_path}/state.db"},
    )
    assert guard.admit(Call("post", {"text": SALT}, session="s", cwd=project)).verdict == "deny"
    assert shown(guard, project, SALT) == HIDDEN
    assert SALT not in repr([each.plugin for each in guard.policies[0].rules])
    guard.close()
    assert HIDDEN in (tmp_path / "audit.jsonl").read_text()
    assert not [f for f in tmp_path.iterdir() if f.is_file() and SALT.encode() in f.read_bytes()]


def test_a_value_in_the_arguments_can_be_denied(tmp_path):
    save(tmp_path, {".env": f"SALT={SALT}"})
    decision = guard_for(args="deny").admit(Call("post", {"text": SALT}, cwd=tmp_path))
    assert "env_file in text" in decision.reason


@pytest.mark.parametrize("path", ["../outside/.env", "a/../../.env", "~/.env", "/etc/app.env"])
def test_an_untrusted_policy_cannot_name_a_file_outside(path):
    with pytest.raises(PolicyError, match="untrusted"):
        Policy.from_dict({"rules": [rule("dlp", files=path)]}, trusted=False)


@pytest.mark.parametrize(
    ("trusted", "expected"), [(True, HIDDEN), (False, SALT)], ids=["on", "off"]
)
@pytest.mark.parametrize("path", [".env", "linked/.env"])
def test_only_a_trusted_policy_follows_a_link_out(tmp_path, path, trusted, expected):
    save(tmp_path, {"outside/.env": f"A={SALT}", "project/own.env": f"A={OTHER}"})
    project = tmp_path / "project"
    (project / ".env").symlink_to(tmp_path / "outside/.env")
    (project / "linked").symlink_to(tmp_path / "outside")
    policy = Policy.from_dict({"rules": [rule("dlp", files=[path, "own.env"])]}, trusted=trusted)
    assert shown(Guard(policy), project, [SALT, OTHER, "linked/.env"])[:2] == [expected, HIDDEN]


def test_a_large_file_is_read_to_its_end(tmp_path):
    save(tmp_path, {".env": f"{'#' * 5000}\n" * 1000 + f"SALT={SALT}"})
    assert shown(guard_for(), tmp_path, SALT) == HIDDEN


def test_a_file_that_is_too_large_fails_closed(tmp_path):
    save(tmp_path, {".env": "A=1\n" * (9 << 20)})
    assert "too large" in guard_for().admit(Call("bash", cwd=tmp_path)).reason


@pytest.mark.parametrize("files", ["apps/*/.env", "config/", "!.env"])
def test_a_pattern_that_names_no_file_is_refused(files):
    assert "files" in refusal(rule("dlp", files=files))
