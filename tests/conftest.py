import os
import shutil
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from support import ROOT
from toolveto.watching import Watch
from toolveto_common import files

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """Keep bytecode even where that is turned off, as in many container images.

    Otherwise each of the many processes that the tests start compiles every library again.
    """
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    _hide_the_system_policy()


def _hide_the_system_policy():
    """Start again where this machine's system policy is not seen, since nothing switches it off."""
    folder = files.system_folder()
    if not os.path.lexists(folder / "toolveto.toml"):
        return
    if not (bwrap := shutil.which("bwrap")):
        raise pytest.UsageError(f"{folder} has a policy. Install bubblewrap, or use a container.")
    command = [sys.executable, *sys.orig_argv[1:]]
    os.execv(bwrap, [bwrap, "--dev-bind", "/", "/", "--tmpfs", folder, *command])


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests marked slow.")


def pytest_xdist_auto_num_workers(config):
    """One for each core and a spare, since many tests wait. A single file needs none."""
    files = {argument.partition("::")[0] for argument in config.args}
    return 0 if len(files) == 1 and files.pop().endswith(".py") else (os.cpu_count() or 1) + 1


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("it is slow. Pass --slow to run it.")


@pytest.fixture(autouse=True, scope="session")
def children_hear_signals():
    """Under nohup or in a background job these are ignored, and a child would inherit that."""
    for name in ("SIGHUP", "SIGINT"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test reads or writes the real home folder, or sees the developer's own policy."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("XDG_", "TOOLVETO_", "CLAUDE_", "CODEX_", "GEMINI_", "COPILOT_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(folder))
    return folder


@pytest.fixture(autouse=True)
def system_folder(home, monkeypatch):
    """Where this process looks for the system policy. The folder is not made."""
    monkeypatch.setattr(files, "_SYSTEM_FOLDER", home.resolve().with_name(f"{home.name}-etc"))
    return files.system_folder()


@pytest.fixture(autouse=True)
def brief_waits_for_saves(monkeypatch):
    """A test writes its policy in one go, so within this process a clock's tick is wait enough."""
    monkeypatch.setattr(Watch, "QUIET_SECONDS", 0.02)


@pytest.fixture(scope="session")
def corpora():
    folder = ROOT.parent / "shared" / "corpora"
    if not folder.is_dir():
        pytest.skip("the corpora are not in ../shared/corpora")
    return folder
