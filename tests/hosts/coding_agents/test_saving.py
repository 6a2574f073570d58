"""Hooks that arrive while a policy is being saved, or after a trusted one was edited."""

import contextlib
import json
import threading
import time
from types import SimpleNamespace

import pytest

from support import rule
from support.hook_payloads import shell
from toolveto._policy import watching
from toolveto_cli import main

HEAD = 'default = "allow"\n'
NO_DEPLOY = """[[rules]]
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "equals", value = "deploy" }
"""


@pytest.fixture(params=["own", "named", "included", "project", "trusted"])
def saved(request, home, tmp_path):
    """The file that denies `deploy`, in each place that a policy can be, and the hook's options."""
    own = home / ".config" / "toolveto" / "toolveto.toml"
    own.parent.mkdir(parents=True)
    own.write_text('include = ["part.toml"]' if request.param == "included" else HEAD)
    places = {"own": own, "named": tmp_path / "p.toml", "included": own.with_name("part.toml")}
    path = places.get(request.param, tmp_path / "toolveto.toml")
    if request.param == "trusted":
        path.write_text(HEAD)
        main(["trust", str(path)])
    path.write_text(HEAD + NO_DEPLOY)
    return path, ("-p", str(path)) if request.param == "named" else ()


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only while a load waits, and runs `clock.tick` at each step.

    `clock.looked_at` is then the file that the load is waiting for.
    """
    monkeypatch.setattr(watching.Watch, "QUIET_SECONDS", 0.5)

    def sleep(seconds):
        clock.now += seconds
        clock.tick()

    clock = SimpleNamespace(now=0.0, tick=lambda: None, sleep=sleep, monotonic=lambda: clock.now)
    clock.time_ns = lambda: 0  # Every file has only just changed.
    monkeypatch.setattr(watching, "time", clock)

    def noting(look):
        def look_and_note(path):
            clock.looked_at = path
            return look(path)

        return look_and_note

    monkeypatch.setattr(watching, "signature", noting(watching.signature))
    monkeypatch.setattr(watching, "lexists", noting(watching.lexists))
    return clock


@pytest.fixture
def verdict(hook, saved, tmp_path):
    def verdict(command):
        return hook("codex", shell("codex", command, cwd=tmp_path), *saved[1]).verdict("codex")

    return verdict


@pytest.mark.parametrize("is_first_load", [True, False])
@pytest.mark.parametrize("so_far", ["", HEAD, HEAD + "[[rul", None])
@pytest.mark.parametrize(("command", "wanted"), [("deploy", "deny"), ("ls", None)])
def test_a_save_under_way_changes_no_verdict(
    saved, verdict, clock, is_first_load, so_far, command, wanted
):
    path, _ = saved
    if not is_first_load:
        assert verdict("deploy") == "deny"
    if so_far is None:
        path.replace(path.with_suffix(".bak"))
    else:
        path.write_text(so_far)

    def finish_the_save():
        if clock.looked_at == path:
            path.write_text(HEAD + NO_DEPLOY)
            clock.tick = lambda: None

    clock.tick = finish_the_save
    assert verdict(command) == wanted


def test_a_file_that_never_rests_is_judged_as_it_last_was(saved, verdict, clock):
    path, _ = saved
    assert verdict("deploy") == "deny"
    path.write_text(HEAD)
    clock.tick = lambda: path.write_text(path.read_text() + "\n")
    assert [verdict("deploy"), verdict("ls")] == ["deny", None]
    clock.tick = lambda: None
    assert verdict("deploy") is None


def test_a_first_load_of_a_file_that_never_rests_denies(saved, hook, clock, tmp_path, monkeypatch):
    path, options = saved
    monkeypatch.setattr(watching.Watch, "PATIENCE_SECONDS", 0.05)
    path.write_text(HEAD)
    clock.tick = lambda: path.write_text(path.read_text() + "\n")
    reply = hook("codex", shell("codex", "ls", cwd=tmp_path), *options)
    assert (reply.verdict("codex"), "is still being written" in reply.text) == ("deny", True)


@contextlib.contextmanager
def saving_again_and_again(path):
    done = threading.Event()

    def save():
        while not done.is_set():
            with path.open("w") as file:
                time.sleep(0.005)
                file.write(NO_DEPLOY)
            time.sleep(0.005)

    writer = threading.Thread(target=save)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()


def test_real_hooks_deny_while_a_real_writer_saves_in_place(start_hook, tmp_path):
    path = tmp_path / "p.toml"
    path.write_text(NO_DEPLOY)

    def verdicts(count):
        hooks = [start_hook("codex", shell("codex", "deploy"), "-p", path) for _ in range(count)]
        return {each.reply().verdict("codex") for each in hooks}

    assert verdicts(1) == {"deny"}
    with saving_again_and_again(path):
        assert [verdicts(4) for _ in range(3)] == [{"deny"}] * 3


def test_a_hook_holds_to_the_trusted_text_and_says_what_waits(hook, tmp_path):
    path = tmp_path / "toolveto.toml"

    def reply(command):
        return hook("claude-code", shell("claude-code", command, cwd=tmp_path))

    path.write_text('include = ["toolveto:coding-agent"]')
    main(["trust", str(path)])
    assert "toolveto trust" not in reply("rm -rf ~").text
    path.write_text(json.dumps({"rules": [rule("allowlist")]}))
    replies = [reply(command) for command in ("rm -rf ~", "git push --force", "ls")]
    assert [each.verdict("claude-code") for each in replies] == ["deny", "ask", None]
    note = "\\nPart of an edit to the policy is waiting for the user to run `toolveto trust`."
    assert all(note in json.dumps(each.json) for each in replies[:2])
    assert "Waiting for `toolveto trust`: the removal of rule" in replies[2].stderr
    main(["trust", str(path)])
    assert reply("rm -rf ~").verdict("claude-code") == "allow"
