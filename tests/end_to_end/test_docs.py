"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tomllib

import pytest

from support import ROOT
from support.framework_drivers import need
from toolveto import Policy

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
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
    if '"otel"' in text:
        need("opentelemetry.sdk")
    for name in re.findall(r'env = "(\w+)"', text):
        monkeypatch.setenv(name, "some-value")
    policy = Policy.from_dict(tomllib.loads(text), name=page.name)
    assert policy.rules or policy.root_settings


@pytest.mark.parametrize(("page", "text"), blocks("python"))
def test_each_program_runs(page, text, tmp_path, monkeypatch):
    if '"otel"' in text:
        need("opentelemetry.sdk")
    for signal in ("TRACES", "METRICS"):  # Or an example would send to the default collector.
        monkeypatch.setenv(f"OTEL_{signal}_EXPORTER", "none")
    if "toolveto_agent" in text:
        need("toolveto_agent")
    for adapter in re.findall(r"toolveto_frameworks\.(\w+)", text):
        need(FRAMEWORKS[adapter])
    for policy in fenced(page, "toml")[:1]:
        (tmp_path / "toolveto.toml").write_text(policy, "utf-8")
    done = subprocess.run(
        [sys.executable, "-c", text], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def files_of(page):
    """The blocks that a page gives a file's name."""
    block = r'^```\w+ title="(.+?)"\n(.*?)^```'
    return dict(re.findall(block, page.read_text("utf-8"), re.S | re.M))


def install_in_place(folder):
    """Write the metadata that an installer would, so that the folder's entry points are found."""
    project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    info = folder / "example-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)


@pytest.mark.parametrize("name", ["guide/5-writing-a-plugin.md", "reference/plugins.md"])
def test_a_pages_package_does_what_its_commands_show(name, tmp_path):
    page = ROOT / "docs" / name
    for file, text in files_of(page).items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text, "utf-8")
    install_in_place(tmp_path)
    steps = re.findall(r"^\$ (.+)\n([^$]+)", "".join(fenced(page, "console")), re.M)
    assert steps
    for command, shown in steps:
        program, *arguments = shlex.split(command)
        done = subprocess.run(
            [sys.executable, "-m", {"toolveto": "toolveto_cli"}.get(program, program), *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        for line in shown.splitlines():
            assert " ".join(line.split()) in " ".join(done.stdout.split()), done.stderr


def test_the_tutorial_builds_the_example_package():
    folder = ROOT / "examples/clearance-plugin"
    example = {path.name: path.read_text("utf-8") for path in folder.glob("[a-z]*.*")}
    assert files_of(ROOT / "docs/guide/5-writing-a-plugin.md") == example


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
    [["1-first-policy.md", "2-coding-agent.md"], ["3-mcp.md"], ["4-python.md"]],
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
