"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
import tomllib

import pytest

from framework_drivers import need
from support import ROOT
from toolveto import Policy

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The package that each adapter needs.
FRAMEWORKS = {
    "claude_agent_sdk": "claude_agent_sdk",
    "langchain": "langchain",
    "openai_agents": "agents",
    "pydantic_ai": "pydantic_ai",
}


def blocks(language):
    found = [
        pytest.param(page, text, id=f"{page.name}-{number}")
        for page in PAGES
        for number, text in enumerate(fenced(page, language), 1)
    ]
    assert found
    return found


def fenced(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize(("page", "text"), blocks("toml"))
def test_each_policy_loads(page, text, monkeypatch):
    for name in re.findall(r'env = "(\w+)"', text):
        monkeypatch.setenv(name, "some-value")
    policy = Policy.from_dict(tomllib.loads(text), name=page.name)
    assert policy.rules or policy.root_settings


@pytest.mark.parametrize(("page", "text"), blocks("python"))
def test_each_program_runs(page, text, tmp_path):
    for adapter in re.findall(r"toolveto_frameworks\.(\w+)", text):
        need(FRAMEWORKS[adapter])
    for policy in fenced(page, "toml")[:1]:
        (tmp_path / "toolveto.toml").write_text(policy, "utf-8")
    done = subprocess.run(
        [sys.executable, "-c", text], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
