import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import rule, where
from toolveto import Policy, PolicyError

HEADER = "import attrs, pathlib, toolveto\n"
PATH = "Bad = pathlib.Path(__file__).with_name('bad.toml')\nBad.write_text({!r})"


def a_class(*lines):
    return "@attrs.frozen\nclass Bad:\n" + "".join(f"    {line}\n" for line in lines)


def using(group):
    """A policy that uses the plugin called `bad`."""
    return {
        "kinds": {"rules": [rule("bad")]},
        "ops": {"rules": [rule("denylist", where("command", "bad", 1))]},
        "stores": {"state": {"url": "bad://"}},
        "approvers": {"approvals": {"via": "bad"}},
        "packs": {"include": ["toolveto:bad"]},
        "detectors": {"rules": [rule("dlp", detect="bad", args="deny")]},
    }[group]


def listed(cli):
    outcome = cli("plugins", "--format", "jsonl")
    assert outcome.status == 0
    return {(record.pop("group"), record.pop("name")): record for record in outcome.records}


def test_each_plugin_has_its_distribution_version_hooks_and_settings(cli):
    found = listed(cli)
    assert found["kinds", "quota"] == {
        "distribution": "toolveto-limits",
        "version": "0.1.0",
        "hooks": ["pre_tool", "claim"],
        "settings": [
            *("max", "max_from", "limits", "sum_param", "per"),
            *("window_seconds", "period", "timezone", "action"),
        ],
        "problem": None,
    }
    assert found["ops", "shell"]["hooks"] == ["matches", "splitter", "shortlist", "unproved"]
    assert found["stores", "memory"]["settings"] == ["url", "max_entries", "max_bytes"]
    assert "poll" in found["approvers", "inbox"]["hooks"]
    assert "--explain" in found["commands", "check"]["settings"]
    assert "hooks: pre_tool, claim; settings: max, max_from" in cli("plugins").out


def test_nothing_that_ships_is_broken(cli):
    assert {key: each["problem"] for key, each in listed(cli).items() if each["problem"]} == {}


def test_what_a_plugin_prints_stays_out_of_a_verdict(cli, install, write):
    source = "import toolveto\nprint(1)\n@toolveto.hookimpl\ndef pre_tool(): print(2)"
    install("noisy", "[toolveto.kinds]\nnoisy = noisy", source)
    policy = write("p.json", {"rules": [rule("noisy")]})
    assert json.loads(cli("check", "-p", policy, "--format", "json", "t").out)["verdict"] == "allow"


def test_another_packages_group_is_listed_and_its_noise_is_kept_out_of_the_data(cli, install):
    install("acme", "[toolveto.widgets]\nknob = acme:KNOB", "print('loading'); KNOB = 1")
    assert listed(cli)["widgets", "knob"]["distribution"] == "acme"


@pytest.mark.parametrize("group", ["kinds", "ops", "stores", "approvers", "packs", "detectors"])
@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        ("= acme:Bad", "raise SystemExit('boom')", "SystemExit: boom"),
        ("= acme-tools", "", "failed to import from acme-tools"),
        ("", "", "failed to import"),
    ],
)
def test_a_failed_import_harms_only_its_users(group, target, source, cause, cli, install, write):
    install("acme", f"[toolveto.{group}]\nbad {target}", source)
    assert cause in listed(cli)[group, "bad"]["problem"]
    assert cause in cli("validate", write("uses.json", using(group))).refusal
    other = write("other.json", {"rules": [rule("dlp"), rule("ask", where("a", "equals", 1))]})
    assert cli("check", "-p", other, "tool", "a=1").status == 3
    assert "validate" in cli("--help").out


@pytest.mark.parametrize(
    ("group", "source", "cause"),
    [
        ("kinds", a_class("@toolveto.hookimpl", "def pre_tool(self, request): ..."), "request"),
        ("kinds", a_class("def pre_tool(self, call): ..."), "would never run"),
        ("kinds", a_class("scope: str", "@toolveto.hookimpl", "def stop(self): ..."), "has scope"),
        ("ops", a_class("def matches(self, piece): ..."), "matches(self, piece, call, permitting)"),
        (
            "kinds",
            a_class("def open(self): ...", "@toolveto.hookimpl", "def stop(self): ..."),
            "Make it open(self, ctx)",
        ),
        ("ops", a_class("@staticmethod", "def matches(a, b): ..."), "it matches(piece, call, perm"),
        (
            "ops",
            a_class("def matches(self, *all): ...", "@classmethod", "def shortlist(cls): ..."),
            "Make it shortlist(cls, ops)",
        ),
        ("stores", a_class("url: str", "def get(self): ..."), "Make it get(self, key)"),
        ("kinds", a_class("open: int", "@toolveto.hookimpl", "def stop(self): ..."), "open field"),
        ("ops", "Bad = []", "not an attrs class"),
        ("ops", "Bad = len", "not an attrs class"),
        ("stores", a_class("url: str", "def get(self, key): ..."), "no scan method"),
        ("stores", a_class("pass"), "no url field"),
        ("approvers", a_class("pass"), "no __call__ method"),
        ("approvers", a_class("def __call__(self): ..."), "__call__(self, decision)"),
        ("packs", PATH.format("defualt = 'ask'"), "unknown key 'defualt'"),
        ("detectors", "Bad = 7", "must give a toolveto.Regex"),
        ("detectors", "def Bad(text, more): ...", "Take one argument"),
        ("commands", "Bad = 7", "not a click command"),
    ],
)
def test_a_plugin_of_the_wrong_shape_is_named_with_the_cause(group, source, cause, cli, install):
    install("acme", f"[toolveto.{group}]\nbad = acme:Bad", HEADER + source)
    assert cause in listed(cli)[group, "bad"]["problem"]
    if group in ("kinds", "ops", "stores", "approvers"):
        with pytest.raises(PolicyError, match=re.escape(cause)):
            Policy.from_dict(using(group))


def test_a_module_of_hooks_is_listed_as_a_kind(cli, install):
    source = HEADER + "@toolveto.hookimpl\ndef pre_tool(call): ..."
    install("acme", "[toolveto.kinds]\nsigned-in = acme", source)
    found = listed(cli)["kinds", "signed-in"]
    assert (found["hooks"], found["settings"], found["problem"]) == (["pre_tool"], [], None)


@pytest.mark.parametrize(
    ("group", "name"),
    [
        ("detectors", "email"),
        ("detectors", "secrets"),
        ("ops", "equals"),
        ("stores", "memory"),
        ("kinds", "denylist"),
        ("packs", "coding-agent"),
        ("commands", "check"),
    ],
)
def test_a_name_that_clashes_with_a_built_in_one_is_reported(group, name, cli, install):
    install("acme", f"[toolveto.{group}]\n{name} = acme:find", "def find(text): return []")
    problem = listed(cli)[group, name]["problem"]
    assert re.search("clashes with the built-in|is claimed by acme", problem)


def test_a_cause_cannot_control_the_terminal(cli, install):
    install("acme", "[toolveto.kinds]\nbad = acme", r"raise OSError('\x1b[2J[red]')")
    outcome = cli("plugins")
    assert "[2J[red]" in outcome.out
    assert "\x1b" not in outcome.out
    assert "bad (kinds)" in outcome.err


def test_a_detector_that_breaks_in_use_denies(cli, install, write):
    install("acme", "[toolveto.detectors]\nbad = acme:find", "def find(text): 1 / 0")
    assert cli("check", "-p", write("p.json", using("detectors")), "tool", "a=text").status == 1


def test_a_broken_programs_file_harms_only_policies_that_judge_commands(
    install, spawn, write, tmp_path
):
    def run(*argv):  # In a process of its own, since the files are read once.
        process = spawn(*argv, env={"PYTHONPATH": str(tmp_path / "site-acme")})
        return b"".join(process.communicate()).decode(), process.returncode

    source = HEADER + PATH.format("[acme]\nflagz = []")
    install("acme", "[toolveto.shell_programs]\nbad = acme:Bad", source)
    [row] = [line for line in run("plugins")[0].splitlines() if line.startswith("shell_programs")]
    assert "broken" in row
    assert "flagz" in row
    for op, value, statuses in [("shell", "rm", {2}), ("shell_path", "/x", {1, 2})]:
        policy = write("p.json", {"rules": [rule("denylist", where("command", op, value))]})
        text, status = run("check", "-p", policy, "bash", "command=cat a")
        assert status in statuses
        assert "bad.toml" in text
    policy = write("p.json", {"rules": [rule("denylist", where("path", "path", "/x"))]})
    assert run("check", "-p", policy, "read", "path=a")[1] == 0


def test_a_new_package_passes_its_tests_before_it_is_installed(cli):
    name = "office_hours-2"
    Path("work").mkdir()
    assert cli("plugins", "new", name, "--dir", "work").status == 0
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=f"work/toolveto-{name}", capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "cannot name") for name in ("", "../x", "Big", "9", 'a"', "a-", "a\n", "a" * 40)),
        ("custom", "reserved"),
        ("toolveto-acme", "Use 'acme'"),
        ("quota", "already comes from toolveto-limits"),
        ("shell", "toolveto_shell is already installed"),
    ],
)
def test_a_name_that_would_not_work_is_refused(name, cause, cli, project):
    assert cause in cli("plugins", "new", name).refusal
    assert list(project.iterdir()) == []


@pytest.mark.parametrize("name", ["email", "pii"])
def test_a_new_detector_cannot_take_a_built_in_name(name, cli, project):
    assert "Pick another name" in cli("plugins", "new", name, "--detector").refusal
    assert list(project.iterdir()) == []


def test_init_writes_nothing_if_its_pack_cannot_load(cli, install, project):
    install("acme", "[toolveto.kinds]\ndlp = acme", "")
    assert "Nothing was written" in cli("init").refusal
    assert list(project.iterdir()) == []


def test_nothing_is_overwritten(cli, write):
    mine = write("toolveto-acme/README.md", "mine")
    assert "already exists" in cli("plugins", "new", "acme").refusal
    assert Path(mine).read_text() == "mine"
