"""Each documented way to install, into a new environment outside the checkout."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from release.public_surface import PACKAGES
from support import ROOT

pytestmark = pytest.mark.install

# Read before the temporary HOME hides them, so that downloads are not repeated for each test.
CACHES = {
    "UV_CACHE_DIR": subprocess.getoutput(f'"{sys.executable}" -m uv cache dir'),
    "PIP_CACHE_DIR": str(ROOT / ".pytest_cache" / "pip"),
}


def run(*command, cwd=None, status=0, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | CACHES | variables, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status == 2 else done.stdout


def uv(*arguments, **options):
    return run(sys.executable, "-m", "uv", *arguments, **options)


def copy_of_the_tree(folder):
    """Without what git ignores."""
    skipped = shutil.ignore_patterns(".*", "__pycache__", "dist", "uv.lock")
    return shutil.copytree(ROOT, folder / "source", ignore=skipped)


@pytest.fixture
def source(tmp_path):
    return copy_of_the_tree(tmp_path)


@pytest.fixture
def scripts(tmp_path):
    """The script folder of an empty environment that has pip."""
    uv("venv", "--seed", "--python", sys.executable, tmp_path / "env")
    return tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")


def assert_replays(scripts):
    policy, trace = ROOT / "examples/policy.toml", ROOT / "examples/trace.jsonl"
    arguments = ["replay", "--format", "jsonl", "-p", policy, trace]
    output = run(scripts / "toolveto", *arguments, cwd=scripts)
    assert {json.loads(row)["verdict"] for row in output.splitlines()} == {"allow", "ask", "deny"}
    run(scripts / "toolveto", "validate", "toolveto:coding-agent", cwd=scripts)
    run(scripts / "toolveto", "install", "codex", cwd=scripts)
    assert str(scripts / "toolveto-hook") in (Path.home() / ".codex/hooks.json").read_text()
    run(scripts / "toolveto", "uninstall", "codex", cwd=scripts)


def test_the_readmes_minimal_installs_then_a_third_partys_plugin(source, scripts):
    def pip_install(*folders):
        run(scripts / "pip", "install", "--no-compile", *folders, cwd=source)

    def verdicts(policy, *users):
        script = (
            "from toolveto import Call, Guard\n"
            f"guard = Guard.{policy}\n"
            f"for each in {users}: print(guard.check(Call('hr:x', user=each)).verdict)"
        )
        return run(scripts / "python", "-c", script, cwd=source).split()

    readme = (ROOT / "README.md").read_text("utf-8")
    command, library = re.findall(r"`pip install (\./core .+?)`", readme)
    pip_install(*library.split())
    assert verdicts("from_dict({'rules': [{'kind': 'denylist', 'scope': 'hr:*'}]})", "") == ["deny"]
    pip_install(*command.split())
    toolveto = functools.partial(run, scripts / "toolveto", cwd=source)
    assert "Broken" not in toolveto("--help")
    assert "toolveto-audit" in toolveto("audit", "verify", status=2)
    toolveto("init")
    with (source / "toolveto.toml").open("a") as file:
        file.write('\n[[rules]]\nkind = "denylist"\nscope = "refund"\n')
    assert "deny" in toolveto("check", "refund", status=1)
    assert "allow" in toolveto("check", "search")
    pip_install("./examples/clearance-plugin")
    policy = "from_file('examples/clearance-plugin/policy.toml')"
    assert verdicts(policy, None, "kim") == ["deny", "allow"]


@pytest.mark.parametrize(
    ("flags", "needs", "text", "rule"),
    [
        ([], [], "forbidden", "no-forbidden-words"),
        (["--detector"], ["dlp"], "SEC-1234", "no-tickets"),
    ],
    ids=["kind", "detector"],
)
def test_a_new_plugin_builds_installs_and_denies_a_call(flags, needs, text, rule, tmp_path):
    def build(*folders):
        for folder in folders:
            uv("build", "--wheel", "-o", tmp_path / "wheels", folder, cwd=tmp_path)
        wheels = (tmp_path / "wheels").glob("*.whl")
        uv("pip", "install", "--python", tmp_path / "env", *wheels, "pytest", cwd=tmp_path)

    uv("venv", "--python", sys.executable, tmp_path / "env")
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    plugins = [ROOT / "plugins" / name for name in needs]
    build(ROOT / "core", ROOT / "hosts/common", ROOT / "hosts/cli", *plugins)
    run(scripts / "toolveto", "plugins", "new", "office-hours", *flags, cwd=tmp_path)
    package = tmp_path / "toolveto-office-hours"
    build(package)
    shutil.rmtree(package / "src")

    assert " passed" in run(scripts / "pytest", cwd=package)
    check = [scripts / "toolveto", "check", "-p", package / "policy.toml", "--format", "json"]
    assert json.loads(run(*check, "post", "text=hello"))["verdict"] == "allow"
    denied = json.loads(run(*check, "post", f"text={text}", status=1))
    assert (denied["verdict"], denied["rule"]) == ("deny", rule)


@pytest.mark.slow
def test_from_a_git_url(source, scripts):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Everything"]):
        run("git", *arguments, cwd=source)
    run(scripts / "pip", "install", "--no-compile", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    assert_replays(scripts)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    source, wheels = copy_of_the_tree(folder), folder / "wheels"
    uv("build", "--wheel", "--all-packages", "-o", wheels, cwd=source, TOOLVETO_PIN="==0.1.0")
    shutil.rmtree(source)
    return wheels


@pytest.fixture(scope="module")
def install(wheels):
    """Leave only some of our distributions in an environment, and return its script folder.

    The tests share it and its bytecode, since compiling the libraries is most of their work.
    """
    folder = wheels.parent
    # Each of ours is tied to its wheel, so that no index is asked for it.
    pins = [f"{each.name.partition('-')[0]} @ {each.as_uri()}" for each in wheels.glob("*.whl")]
    (folder / "pins.txt").write_text("\n".join(pins))
    uv("venv", "--python", sys.executable, "env", cwd=folder)

    def install(*names):
        uv("pip", "install", "--exact", "--python", "./env", "-c", "pins.txt", *names, cwd=folder)
        return folder / "env" / ("Scripts" if os.name == "nt" else "bin")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
        yield install


def installed(scripts):
    listed = uv("pip", "list", "--python", scripts / "python", "--format", "json")
    return {each["name"] for each in json.loads(listed)}


def test_from_wheels(install):
    assert_replays(install("toolveto"))


@pytest.mark.slow
def test_from_wheels_with_pip(wheels, scripts):
    run(scripts / "pip", "install", "--no-compile", *wheels.glob("*.whl"))
    assert_replays(scripts)


IMPORT_ALL = """
import fnmatch, importlib, pkgutil, sys
name, *extras = sys.argv[1:]
for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
    if not any(fnmatch.fnmatch(module.name, f"{each}*") for each in ("*.__main__", *extras)):
        importlib.import_module(module.name)
"""
# How the names start of the modules that are imported only for an extra.
FOR_AN_EXTRA = [
    "toolveto_mcp._auth.issuer_keys",
    "toolveto_mcp._auth.jwt_gate",
    "toolveto_coding_agents._installing",
    "toolveto_coding_agents._running.command",
    "toolveto_coding_agents*.permissions",
    "toolveto_coding_agents*.transcript",
    "toolveto_common.",
    "toolveto_frameworks.",
    "toolveto_knowledge._stores.postgresql",
    "toolveto_otel.",
    "toolveto_server._inbox.sign_in_provider",
    "toolveto_store._postgresql",
]


@pytest.mark.slow
@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_each_distribution_imports_with_only_what_it_declares(package, install):
    scripts = install("toolveto_core" if package.name == "toolveto" else package.name)
    run(scripts / "python", "-c", IMPORT_ALL, package.name, *FOR_AN_EXTRA, cwd=scripts)


def test_the_store_works_without_psycopg_and_names_the_extra(install):
    scripts = install("toolveto-store")
    script = """
from toolveto import Guard, PolicyError
with Guard.from_dict({"state": {"url": "sqlite:///state.db"}}) as guard:
    guard.shared.transact("test", lambda state: state.set("key", 1))
try:
    Guard.from_dict({"state": {"url": "postgresql:///nowhere"}})
except PolicyError as error:
    print(error)
"""
    assert "`postgresql` extra" in run(scripts / "python", "-c", script, cwd=scripts)
    assert (scripts / "state.db").exists()


ADAPTER = """
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel
from toolveto import Guard
from toolveto_frameworks.pydantic_ai import Toolveto

def refund() -> str:
    raise SystemExit("The tool ran.")

guard = Guard.from_dict({"rules": [{"kind": "denylist", "scope": "*", "reason": "Not today."}]})
agent = Agent(TestModel(), tools=[refund], capabilities=[Toolveto(guard)])
print(agent.run_sync("Refund it.").all_messages())
"""


def test_a_framework_adapter_runs_with_no_click_or_rich(install):
    scripts = install("toolveto-frameworks[pydantic-ai]", "toolveto-denylist")
    assert {"click", "rich"} & installed(scripts) == set()
    assert "Not today." in run(scripts / "python", "-c", ADAPTER, cwd=scripts)


def test_the_proxy_installs_without_the_web_inbox(install):
    scripts = install("toolveto-mcp", "toolveto-cli")
    assert "toolveto-server" not in installed(scripts)
    assert "--listen" in run(scripts / "toolveto", "mcp", "--help", cwd=scripts)
