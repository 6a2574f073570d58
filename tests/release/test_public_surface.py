"""What a release has offered keeps working, and the packages stand on their own."""

import ast
import importlib.metadata
import re
import subprocess
import sys
import tomllib

import pytest

from release.public_surface import EXTRAS, PACKAGES, PROJECTS, ROOT, extra_for, recorded, surface
from support.framework_drivers import need

by_package = pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)


@pytest.fixture(scope="module")
def offered():
    return surface()


@pytest.mark.parametrize("extra", [None, *EXTRAS])
def test_no_name_argument_flag_or_key_that_the_docs_show_disappears(extra, offered):
    if extra:
        need(extra)
    promised = {line for line in recorded() if extra_for(line) == extra}
    assert promised
    assert sorted(promised - offered) == [], "users may rely on these, so put them back"


def plain(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


@pytest.fixture(scope="module")
def owners():
    found = importlib.metadata.packages_distributions()
    ours = {each.name: [each.name.replace("_", "-")] for each in PACKAGES}
    return found | ours | {"toolveto": ["toolveto-core"], "attr": ["attrs"]}


@by_package
def test_a_package_declares_all_that_it_imports_even_lazily(package, owners):
    project = tomllib.loads((package.parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [each for extra in project.get("optional-dependencies", {}).values() for each in extra]
    declared = set(map(plain, [project["name"], *project["dependencies"], *extras]))
    imported = set()
    for node in (n for f in package.rglob("*.py") for n in ast.walk(ast.parse(f.read_bytes()))):
        if isinstance(node, ast.Import):
            imported.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    third_party = (imported - sys.stdlib_module_names) & owners.keys()
    assert [name for name in third_party if declared.isdisjoint(map(plain, owners[name]))] == []


def test_siblings_pin_each_other_exactly():
    root, *members = [
        tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
        for folder in (ROOT, *PROJECTS)
    ]
    assert {each["version"] for each in members} == {root["version"]}
    wanted = [
        requirement
        for member in members
        for group in (member["dependencies"], *member.get("optional-dependencies", {}).values())
        for requirement in group
        if requirement.startswith("toolveto")
    ]
    exact = rf"[\w-]+(\[[\w,-]+\])?=={re.escape(root['version'])}"
    assert wanted
    assert [each for each in wanted if not re.fullmatch(exact, each)] == []
    assert set(map(plain, wanted)) <= {each["name"] for each in members}


# Libraries are imported as they are. Then ours are imported again, with what Windows lacks gone.
AS_ON_WINDOWS = """
import _socket, importlib, os, signal, socket, sys, types
names = sys.argv[1:]
for name in names:
    importlib.import_module(name)
for name in [each for each in sys.modules if each.startswith("toolveto")]:
    del sys.modules[name]
sys.modules.update(dict.fromkeys("fcntl termios tty pty pwd grp resource posix".split()))
sys.modules["msvcrt"] = types.ModuleType("msvcrt")
sys.platform = "win32"
lacking = {
    os: "fork register_at_fork getuid geteuid uname setsid killpg pread pwrite fchown O_NOFOLLOW "
    "O_DIRECTORY O_NONBLOCK O_NOCTTY O_CLOEXEC",
    signal: "SIGKILL SIGHUP SIGALRM SIGPIPE",
    socket: "AF_UNIX",
    _socket: "AF_UNIX",
}
for module, attributes in lacking.items():
    for attribute in attributes.split():
        delattr(module, attribute)
for name in names:
    importlib.import_module(name)
"""


def modules_of(package):
    files = (each for each in package.rglob("*.py") if each.name != "__main__.py")
    parts = (each.relative_to(package.parent).with_suffix("").parts for each in files)
    return [".".join(each).removesuffix(".__init__") for each in parts]


@pytest.mark.skipif(sys.platform == "win32", reason="the other tests show it there")
def test_nothing_that_only_unix_has_is_needed_to_import_any_module():
    for module in [*EXTRAS, "opentelemetry.sdk"]:
        need(module)
    names = [name for package in PACKAGES for name in modules_of(package)]
    done = subprocess.run([sys.executable, "-c", AS_ON_WINDOWS, *names], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
