"""`toolveto bundle`: making a key, and signing a policy that a deployment then follows."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from support import verdict
from support.bundle_server import BundleServer
from toolveto import Guard
from toolveto_bundles import Bundle


def denying(tool, name="rule"):
    return f'[[rules]]\nid = "{name}"\nkind = "denylist"\nscope = {tool}\n'


@pytest.fixture
def public_key(cli):
    return cli("bundle", "--new-key", "key.pem").out.strip()


@pytest.fixture
def build(cli, public_key, write):
    write("org/org.toml", 'name = "org"\n' + denying('"wipe"'))
    return lambda *more: cli("bundle", "org/org.toml", "--key-file", "key.pem", "-o", "out", *more)


@pytest.fixture
def built(public_key):
    return lambda: Bundle.verify(Path("out").read_bytes(), [public_key])


@pytest.fixture
def deploy(public_key):
    def deploy():
        shutil.rmtree("org")
        with BundleServer() as server:
            server.content = Path("out").read_bytes()
            return Guard.from_dict({"extends": [{"url": server.url, "public_key": public_key}]})

    return deploy


def test_a_new_key_is_private_and_never_replaces_a_file(cli, public_key):
    key = Path("key.pem").read_text()
    assert os.name == "nt" or Path("key.pem").stat().st_mode & 0o777 == 0o600
    assert "already exists" in cli("bundle", "--new-key", "key.pem").refusal
    assert Path("key.pem").read_text() == key


def test_a_bundle_holds_every_file_but_packs(build, built, deploy, write, public_key):
    includes = 'include = ["toolveto:safe-commands", "sub/a.toml"]\nextends = ["../base.toml"]'
    write("org/org.toml", f'name = "org"\n{includes}')
    write("org/sub/a.toml", 'include = ["../b.json"]\n' + denying('"é"', "a"))
    write("org/b.json", {"rules": [{"kind": "denylist", "scope": "b"}]})
    write("base.toml", denying('"c"').replace("\n", "\r\n").encode("utf-16"))
    assert build().out == f"{public_key}\n"
    assert set(built().files) == {"org.toml", "sub/a.toml", "b.json", "../base.toml"}
    Path("base.toml").unlink()
    with deploy() as guard:
        assert [verdict(guard, tool) for tool in "ébcd"] == ["deny", "deny", "deny", "allow"]


def test_variables_are_the_deployments(build, deploy, write, monkeypatch):
    write("org/org.toml", 'name = "org"\ninclude = ["a.toml"]\ndisable = ["old"]\n'
          'extends = ["base.toml"]\n' + denying('{ env = "HERE" }'))  # fmt: skip
    write("org/a.toml", denying('{ env = "OLD" }', "old"))
    write("org/base.toml", 'state = { url = { env = "STORE" } }\n' + denying('{ env = "THERE" }'))
    monkeypatch.setenv("HERE", "the-builders-value")
    outcome = build()
    assert "OLD, STORE, THERE" in outcome.err
    assert "the-builders-value" not in Path("out").read_text() + outcome.err
    for name, value in {"HERE": "a", "THERE": "b", "OLD": "c", "STORE": "memory://"}.items():
        monkeypatch.setenv(name, value)
    with deploy() as guard:
        assert [verdict(guard, tool) for tool in "abc"] == ["deny", "deny", "allow"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('name = "org"\n[[rules]]\nkind = "no-such-kind"', "no-such-kind"),
        ('name = "org"\ninclude = ["missing.toml"]', "missing.toml"),
        ('name = "org"\n' + denying('{ env = "UNSET" }') + 'mode = "shadwo"', "shadwo"),
        ('name = "org"\ndisable = ["typo"]\n' + denying('{ env = "UNSET" }'), "typo"),
        (denying('"wipe"'), "has no name"),
        ("name = 'org'\ninclude = ['FOLDER/org/part.toml']", "is not in the bundle"),
        ("name = 'org'\ninclude = ['FOLDER/part.toml']", "is not in the bundle"),
    ],
)
def test_a_policy_that_would_not_load_is_refused(text, cause, build, write, project):
    for part in ("part.toml", "org/part.toml"):
        write(part, denying('"x"'))
    write("org/org.toml", text.replace("FOLDER", str(project)))
    assert cause in build().refusal
    assert not Path("out").exists()


def test_a_policy_too_large_to_fetch_is_refused(build, write):
    write("org/org.toml", f'name = "org"\nrules = []\n# {"é" * 1_500_000}')
    assert "larger than the limit" in build().refusal


def test_serials_grow_even_if_the_clock_does_not(build, built, monkeypatch):
    build()
    first = built().serial
    Path("out").unlink()
    build()
    second = built().serial
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    build()
    assert first < second < built().serial
    assert "Give a higher one" in build("--serial", "7").refusal


def test_a_name_and_a_serial_may_be_given(build, built):
    build("--name", "org-staging", "--serial", "7")
    assert (built().name, built().serial) == ("org-staging", 7)


@pytest.mark.parametrize("lines", [slice(None), slice(1, 2)])
def test_the_key_may_be_in_a_variable(lines, cli, build, built, monkeypatch):
    assert "TOOLVETO_BUNDLE_KEY" in cli("bundle", "org/org.toml", "-o", "out").refusal
    key = "\n".join(Path("key.pem").read_text().splitlines()[lines])
    monkeypatch.setenv("TOOLVETO_BUNDLE_KEY", key)
    assert cli("bundle", "org/org.toml", "-o", "out").status == 0
    assert built().name == "org"


def test_a_file_that_is_no_private_key_is_refused(build, write, public_key):
    write("key.pem", public_key)
    assert "key.pem: is not an Ed25519 private key" in build().refusal


@pytest.mark.parametrize("target", ["key.pem", "org/org.toml"])
def test_only_a_bundle_is_replaced(target, build):
    assert "is not a bundle" in build("-o", target).refusal


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_openssls_keys_work(build):
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", "key.pem"], check=True)
    public = subprocess.check_output(["openssl", "pkey", "-in", "key.pem", "-pubout"], text=True)
    assert build().out in public
    assert Bundle.verify(Path("out").read_bytes(), [public]).name == "org"
