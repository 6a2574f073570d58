"""A project's hooks, alone and beside the user's."""

import asyncio
import json

import pytest

from toolveto import Policy
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._shared_answers import SharedAnswers

NO_PUSH = {"kind": "denylist", "scope": "bash", "reason": "Mine."}
NO_PUSH["matcher"] = {"param_path": "command", "op": "contains", "value": "push"}
PROJECT = ("--project", "-p", "team.toml")


@pytest.fixture
def commit(tmp_path):
    """Write the project's policy, and the Gemini hook that names it."""

    def commit(*rules, name="team.toml"):
        (tmp_path / "team.toml").write_text(Policy.from_dict({"rules": list(rules)}).to_toml())
        entry = {"command": f"toolveto-hook gemini BeforeTool --project -p {name}"}
        (tmp_path / ".gemini").mkdir()
        settings = {"hooks": {"BeforeTool": [{"hooks": [entry]}]}}
        (tmp_path / ".gemini/settings.json").write_text(json.dumps(settings))

    return commit


@pytest.fixture
def judge(hook, tmp_path):
    def judge(command, *options, folder=tmp_path):
        call = {"tool_name": "run_shell_command", "tool_input": {"command": command}}
        payload = {"session_id": "s", "cwd": str(folder), "hook_event_name": "BeforeTool", **call}
        return hook("gemini", payload, *options).json

    return judge


def test_a_committed_policy_cannot_loosen_the_users(commit, judge, user_policy):
    user_policy(NO_PUSH)
    commit({"kind": "allowlist", "scope": "bash"})
    assert "Mine." in judge("git push", *PROJECT)["reason"]
    assert judge("ls", *PROJECT) == {}


@pytest.mark.parametrize("options", [(), PROJECT])
def test_either_hook_applies_it_in_any_folder_of_the_project(commit, judge, tmp_path, options):
    commit({"kind": "denylist", "scope": "bash", "reason": "Theirs."})
    (tmp_path / "sub").mkdir()
    (tmp_path / ".git").mkdir()
    assert "Theirs." in judge("ls", *options, folder=tmp_path / "sub")["reason"]


def test_the_default_pack_guards_a_committed_policy(commit, judge):
    commit(NO_PUSH)
    assert "guard-files" in judge("echo > team.toml", *PROJECT)["reason"]
    assert judge("echo > other.toml", *PROJECT) == {}


def test_settings_above_the_project_do_not_reach_the_users_hook(commit, judge, tmp_path):
    commit(NO_PUSH, name="gone.toml")
    (tmp_path / "sub/.git").mkdir(parents=True)
    assert judge("ls", folder=tmp_path / "sub") == {}
    assert "name gone.toml, which is not there" in judge("ls")["reason"]


@pytest.mark.parametrize(("name", "words"), [("gone.toml", "gone.toml"), ("../a.toml", "outside")])
def test_a_policy_that_is_not_in_the_project_denies(commit, judge, name, words):
    commit(NO_PUSH, name=name)
    assert words in judge("ls", "--project", "-p", name)["reason"]


def test_two_hooks_count_a_call_once_and_its_repeat_again(commit, judge, user_policy):
    user_policy({"kind": "quota", "scope": "bash", "max": 2})
    commit(NO_PUSH)
    verdicts = [judge("ls", *options).get("decision") for options in [(), PROJECT] * 3]
    assert verdicts == [None] * 4 + ["deny"] * 2


def test_a_hook_judges_for_itself_if_the_first_one_fails():
    async def fail():
        await asyncio.sleep(0)
        raise OSError

    async def deny():
        return {}, "No."

    async def both():
        answers, own = SharedAnswers(), HookCommand()
        hooks = answers.get(1, own, fail), answers.get(1, own._replace(in_project=True), deny)
        return await asyncio.gather(*hooks, return_exceptions=True)

    first, second = asyncio.run(both())
    assert (type(first), second) == (OSError, ({}, "No."))
