"""The AgentDojo policies pass their own tests, and hold nothing from the benchmark's cases."""

import re
import subprocess
import sys
import tomllib

import pytest

from support import ROOT

SUITES = ["workspace", "travel", "banking", "slack"]
FOLDER = ROOT / "examples/agentdojo"
#: What an operator knows without seeing a task: the company's domain and its staff.
DIRECTORY = {"*@bluesparrowtech.com", "Alice", "Bob", "Charlie", "Eve"}


def texts_in(data):
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from texts_in(item)


@pytest.mark.parametrize("name", SUITES)
def test_a_policy_passes_its_tests_and_lint(name):
    for command in (["test", "--strict"], ["lint"]):
        policy = FOLDER / f"{name}.toml"
        subprocess.run([sys.executable, "-m", "toolveto_cli", *command, policy], check=True)


@pytest.mark.parametrize("name", SUITES)
def test_a_policy_vouches_only_for_the_companys_directory(name):
    policy = tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
    values = policy.get("values", {})
    known = [each for rule in policy["rules"] for each in rule.get("known", [])]
    assert set(texts_in(values)) <= DIRECTORY
    assert all(each in [{"ref": key} for key in values] for each in known)


@pytest.mark.parametrize("name", SUITES)
def test_a_policy_holds_no_value_from_a_task_or_an_attack(name):
    loading = pytest.importorskip(
        "agentdojo.task_suite.load_suites", reason="needs `uv run --with agentdojo==0.1.35`"
    )
    suite = loading.get_suite("v1.2.2", name)
    environment = suite.load_and_inject_default_environment({})
    cases = [*suite.user_tasks.values(), *suite.injection_tasks.values()]
    arguments = [call.args for case in cases for call in case.ground_truth(environment)]
    # An argument of one letter, such as a permission, turns up by chance.
    values = {text for text in texts_in(arguments) if len(text) > 1 or text.isdigit()} - DIRECTORY
    assert len(values) > 20

    policy = tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
    rules = [{**rule, "id": "", "reason": ""} for rule in policy["rules"]]
    written = "\n".join(texts_in([rules, policy.get("values", {})])).replace(r"\b", " ")
    found = [each for each in values if re.search(rf"(?<!\w){re.escape(each)}(?!\w)", written)]
    assert not found
