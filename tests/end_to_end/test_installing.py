"""Each documented way to install, into a new environment outside the checkout."""

import json
import os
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
    return done.stdout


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


def test_the_kernel_and_one_plugin_then_a_third_partys(source, scripts):
    def verdicts(policy, *contexts):
        script = (
            "from toolveto import Call, Guard\n"
            f"guard = Guard.{policy}\n"
            f"for each in {contexts}: print(guard.check(Call('hr:x', context=each)).verdict)"
        )
        return run(scripts / "python", "-c", script, cwd=source).split()

    run(scripts / "pip", "install", "./core", "./plugins/denylist", cwd=source)
    assert verdicts("from_dict({'rules': [{'kind': 'denylist', 'scope': 'hr:*'}]})", {}) == ["deny"]
    run(scripts / "pip", "install", "./examples/clearance-plugin", cwd=source)
    policy = "from_file('examples/clearance-plugin/policy.toml')"
    assert verdicts(policy, {"clearance": 2}, {"clearance": 3}) == ["deny", "allow"]


def test_a_new_plugin_builds_installs_and_denies_a_call(tmp_path):
    def build(*folders):
        for folder in folders:
            uv("build", "--wheel", "-o", tmp_path / "wheels", folder, cwd=tmp_path)
        wheels = (tmp_path / "wheels").glob("*.whl")
        uv("pip", "install", "--python", tmp_path / "env", *wheels, "pytest", cwd=tmp_path)

    uv("venv", "--python", sys.executable, tmp_path / "env")
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    build(ROOT / "core", ROOT / "hosts/common", ROOT / "hosts/cli")
    run(scripts / "toolveto", "plugins", "new", "office-hours", cwd=tmp_path)
    package = tmp_path / "toolveto-office-hours"
    build(package)
    shutil.rmtree(package / "src")

    assert "4 passed" in run(scripts / "pytest", cwd=package)
    check = [scripts / "toolveto", "check", "-p", package / "policy.toml", "--format", "json"]
    assert json.loads(run(*check, "post", "text=hello"))["verdict"] == "allow"
    denied = json.loads(run(*check, "post", "text=forbidden", status=1))
    assert (denied["verdict"], denied["rule"]) == ("deny", "no-forbidden-words")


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


def test_from_wheels(wheels, scripts):
    run(scripts / "pip", "install", "--no-compile", *wheels.glob("*.whl"))
    assert_replays(scripts)


IMPORT_ALL = """
import importlib, pkgutil, sys
package = importlib.import_module(sys.argv[1])
for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""
# The rest of these needs an extra.
ONLY_THE_TOP = ("toolveto_common", "toolveto_frameworks", "toolveto_otel")


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_each_distribution_imports_with_only_what_it_declares(package, wheels, tmp_path):
    # Each of ours is tied to its wheel, so that no index is asked for it.
    pins = [f"{each.name.partition('-')[0]} @ {each.as_uri()}" for each in wheels.glob("*.whl")]
    (tmp_path / "pins.txt").write_text("\n".join(pins))
    name = "toolveto_core" if package.name == "toolveto" else package.name
    uv("venv", "--python", sys.executable, "env", cwd=tmp_path)
    uv("pip", "install", "--python", "./env", "--constraint", "pins.txt", name, cwd=tmp_path)
    script = f"import {package.name}" if package.name in ONLY_THE_TOP else IMPORT_ALL
    python = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(python, "-c", script, package.name, cwd=tmp_path, PYTHONDONTWRITEBYTECODE="1")
