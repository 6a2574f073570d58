"""Running the examples on a page of the docs. A page is its Markdown text."""

import contextlib
import os
import re
import subprocess
import sys
import sysconfig
import tomllib

from support.bundle_server import BundleServer
from support.framework_drivers import need
from toolveto import Policy

# The package that each adapter needs.
FRAMEWORKS = {
    "claude_agent_sdk": "claude_agent_sdk",
    "langchain": "langchain",
    "openai_agents": "agents",
    "pydantic_ai": "pydantic_ai",
}


def fenced(page, language):
    """The blocks in a language, but for those that have a file's name."""
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.S | re.M)


def files_of(page):
    """The blocks that have a file's name, by that name."""
    return dict(re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', page, re.S | re.M))


def assert_policy_loads(text, monkeypatch):
    if '"otel"' in text:
        need("opentelemetry.sdk")
    for name in re.findall(r'env = "(\w+)"(?!, default)', text):
        monkeypatch.setenv(name, "some-value")
    data = tomllib.loads(text)
    with contextlib.ExitStack() as servers:
        for base in data.get("extends", ()):
            if isinstance(base, dict):  # A server on loopback stands in for the page's.
                server = servers.enter_context(BundleServer())
                server.publish("rules = []", name=base.get("name", "org"))
                base.update(url=server.url, public_key=server.public_key)
        policy = Policy.from_dict(data)
    assert policy.rules or policy.root_settings


def assert_program_runs(page, text, folder):
    """Run a Python block beside a toolveto.toml, which is the page's first policy."""
    if '"otel"' in text:
        need("opentelemetry.sdk")
    if "toolveto_agent" in text:
        need("toolveto_agent")
    for adapter in re.findall(r"toolveto_frameworks\.(\w+)", text):
        need(FRAMEWORKS[adapter])
    save(folder, dict(zip(["toolveto.toml"], fenced(page, "toml"), strict=False)))
    # Without these, an example would send to the default collector.
    environment = os.environ | {f"OTEL_{each}_EXPORTER": "none" for each in ("TRACES", "METRICS")}
    done = subprocess.run(
        [sys.executable, "-c", text], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def assert_commands_print_what_is_shown(page, folder, steady=str):
    """Save a page's files and run its console blocks. Each line shown must be in the output.

    `steady` takes what differs between runs out of a text.
    """
    save(folder, files_of(page))
    if (folder / "pyproject.toml").exists():
        _install_in_place(folder)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(folder), "PATH": path}
    steps = re.findall(r"^\$ (.+)\n([^$]+)", "".join(fenced(page, "console")), re.M)
    assert steps
    for command, shown in steps:
        done = subprocess.run(
            command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
        )
        for line in steady(shown).splitlines():
            assert " ".join(line.split()) in " ".join(steady(done.stdout).split()), done.stderr


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def _install_in_place(folder):
    """Write the metadata that an installer would, so that the folder's entry points are found."""
    project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    info = folder / "example-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
