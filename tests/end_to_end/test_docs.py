"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sysconfig

import pytest

from support import ROOT, doc_examples
from support.framework_drivers import need
from toolveto_coding_agents.agent import CodingAgent, Settings

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(language):
    found = [
        pytest.param(page.read_text("utf-8"), text, id=f"{page.name}-{number}")
        for page in PAGES
        for number, text in enumerate(doc_examples.fenced(page.read_text("utf-8"), language), 1)
    ]
    assert found
    return found


@pytest.mark.parametrize(("page", "text"), blocks("toml"))
def test_each_policy_loads(page, text, monkeypatch):
    doc_examples.assert_policy_loads(text, monkeypatch)


@pytest.mark.parametrize(("page", "text"), blocks("python"))
def test_each_program_runs(page, text, tmp_path):
    doc_examples.assert_program_runs(page, text, tmp_path)


@pytest.mark.parametrize("name", ["guide/5-writing-a-plugin.md", "reference/plugins.md"])
def test_a_pages_package_does_what_its_commands_show(name, tmp_path):
    page = (ROOT / "docs" / name).read_text("utf-8")
    doc_examples.assert_commands_print_what_is_shown(page, tmp_path)


def test_the_added_agent_does_what_its_page_shows(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLVETO_IDLE_SECONDS", "2")
    page = (ROOT / "docs/reference/hosts/adding-an-agent.md").read_text("utf-8")
    doc_examples.assert_commands_print_what_is_shown(page, tmp_path)


def test_the_page_on_adding_an_agent_names_every_member():
    page = (ROOT / "docs/reference/hosts/adding-an-agent.md").read_text("utf-8")
    members = {*vars(CodingAgent), *CodingAgent.__annotations__, *Settings.__annotations__}
    listed = re.findall(r"`(\w+)", " ".join(re.findall(r"^\| (.+?) \|", page, re.M)))
    assert set(listed) == {name for name in members if not name.startswith("_")}


def test_the_tutorial_builds_the_example_package():
    page = (ROOT / "docs/guide/5-writing-a-plugin.md").read_text("utf-8")
    folder = ROOT / "examples/clearance-plugin"
    example = {path.name: path.read_text("utf-8") for path in folder.glob("[a-z]*.*")}
    assert doc_examples.files_of(page) == example


def test_the_chapter_on_an_organisation_shows_the_examples_files():
    shown = doc_examples.files_of((ROOT / "docs/guide/6-an-organisation.md").read_text("utf-8"))
    del shown["loose.toml"], shown["worker.py"]
    assert shown == {n: (ROOT / "examples/organisation" / n).read_text("utf-8") for n in shown}


def follow(chapter, home):
    """Save a chapter's files and run its commands, in order, and check what each prints."""
    folder = home / "shop"
    folder.mkdir(exist_ok=True)
    page = (ROOT / "docs/guide" / chapter).read_text("utf-8").replace("/home/kim", str(home))
    assert "```console" in page
    for file, text in re.findall(
        r'^```(?:\w+ title="(.+?)"|console)\n(.*?)^```', page, re.S | re.M
    ):
        if file:
            (folder / file).write_text(text, "utf-8")
            continue
        for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
            command, _, shown = step.partition("\n")
            done = subprocess.run(
                command,
                shell=True,
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            pattern = ".*".join(map(re.escape, re.split(r"^\.\.\.\n", shown, flags=re.M)))
            assert re.fullmatch(pattern, done.stdout, re.S), f"$ {command}\n{done.stdout}"


@pytest.mark.parametrize(
    "chapters",
    [
        ["1-first-policy.md", "2-coding-agent.md"],
        ["3-mcp.md"],
        ["4-python.md"],
        ["6-an-organisation.md"],
    ],
    ids="+".join,
)
def test_the_guides_commands_print_what_it_shows(chapters, home, monkeypatch):
    if "3-mcp.md" in chapters:
        need("mcp_server_git")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("TOOLVETO_IDLE_SECONDS", "2")
    for chapter in chapters:
        follow(chapter, home)


def prose(page):
    """A page's text without its code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)


def anchors(page):
    """The anchors that GitHub gives to a page's headings. A repeated heading gets a number."""
    headings = re.findall(r"^#+ (.+)", re.sub(r"\]\(.*?\)", "", prose(page)), re.M)
    names = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    return {f"{name}-{n}" if n else name for name in names for n in range(names.count(name))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)", prose(page))
    assert [link for link in links if not resolves(link)] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / path for path in re.findall(r"\]\(([^)#]+)", prose(index))}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}
