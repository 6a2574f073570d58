"""Hooks under the system's policy, stacked files, and bases from files and bundles."""

import asyncio
import os
import time

import pytest

from support.bundle_server import BundleServer
from support.hook_payloads import shell
from toolveto import Call
from toolveto_cli import main
from toolveto_coding_agents import _policies
from toolveto_common.resolution import Choice


def denying(command):
    matcher = f'{{ param_path = "command", op = "equals", value = "{command}" }}'
    return f'[[rules]]\nkind = "denylist"\nscope = "bash"\nmatcher = {matcher}\n'


@pytest.fixture
def ask(hook, tmp_path):
    return lambda command, *options: hook(
        "claude-code", shell("claude-code", command, cwd=tmp_path), *options
    )


@pytest.fixture
def denies(ask):
    return lambda *words: ask(*words).verdict("claude-code") == "deny"


def test_a_repeated_p_stacks_files(denies, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.toml").write_text(denying(name))
    for scope in ([], ["--project"]):
        options = [*scope, "-p", "a.toml", "--policy=b.toml"]
        assert [denies(each, *options) for each in "abc"] == [True, True, False]


@pytest.mark.parametrize("options", [(), ("-p", "toolveto:coding-agent")])
def test_the_next_hook_has_the_system_policy_as_it_now_is(denies, system_folder, options):
    assert not denies("a", *options)
    system_folder.mkdir()
    file = system_folder / "toolveto.toml"
    for text, denied in ((denying("a"), "a"), (denying("b"), "b"), ("rules = [", "ab")):
        file.write_text(text)
        assert "".join(each for each in "ab" if denies(each, *options)) == denied
    file.unlink()
    assert not denies("b", *options)


def test_a_project_takes_up_the_users_policy_when_it_appears(denies, home, tmp_path):
    (tmp_path / "toolveto.toml").write_text('extends = ["toolveto:user"]\n')
    main(["trust", str(tmp_path)])
    assert denies("rm -rf /")
    (tmp_path / "toolveto.toml").write_text('extends = ["toolveto:user"]\n' + denying("b"))
    assert [denies(each) for each in ("rm -rf /", "a", "b")] == [True, False, True]
    own = home / ".config/toolveto/toolveto.toml"
    own.write_text(denying("a"))
    assert [denies(each) for each in ("rm -rf /", "a", "b")] == [False, True, True]
    own.unlink()
    assert denies("rm -rf /")


@pytest.fixture
def server(tmp_path):
    with BundleServer() as server:
        server.publish(denying("a"))
        source = f'url = "{server.url}", public_key = "{server.public_key}", poll_seconds = 0.05'
        (tmp_path / "p.toml").write_text(f"extends = [{{ {source} }}]\n")
        yield server


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_hooks_follow_a_bundle_and_report_a_bad_release(ask, denies, server, tmp_path, capsys):
    assert denies("a", "-p", "p.toml")
    server.publish(denying("b"))
    until(lambda: denies("b", "-p", "p.toml"))
    assert not denies("a", "-p", "p.toml")
    server.content = b"damaged"
    warning = f"Warning: the last good bundle is in force. {server.url}"
    until(lambda: warning in ask("c", "-p", "p.toml").stderr)
    assert denies("b", "-p", "p.toml")
    assert main(["validate", str(tmp_path / "p.toml")]) == 0
    assert warning in capsys.readouterr().err


def test_a_new_release_is_loaded_between_hooks(server, tmp_path, monkeypatch):
    monkeypatch.setattr(_policies, "_POLL_SECONDS", 0.02)
    policies, choices = _policies.Policies(), (Choice(tmp_path / "p.toml"),)

    async def idle():
        async with policies.using(choices, os.environ) as first:
            server.publish(denying("b"))
        await asyncio.to_thread(until, lambda: not first.users)
        async with policies.using(choices, os.environ) as second:
            assert second.guard.check(Call("bash", {"command": "b"})).verdict == "deny"
        policies.close()

    asyncio.run(idle())
