"""Every Python, TOML and console example in the docs of release 0.1.0 works on today's code."""

import json
import re
import secrets
import shutil
import subprocess

import pytest

from support import ROOT, doc_examples
from support.doc_examples import fenced
from toolveto import Call, Guard

RELEASE = "a4d6a5d"


def git(*arguments):
    command = ["git", "-C", ROOT, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8").stdout


def read_pages():
    listed = shutil.which("git") and git(
        "ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs"
    )
    if not listed:
        reason = f"git has no commit {RELEASE} here. Use a clone with its whole history."
        pytest.skip(reason, allow_module_level=True)
    names = (name for name in listed.splitlines() if name.endswith(".md"))
    return {name.removeprefix("docs/"): git("show", f"{RELEASE}:{name}") for name in names}


PAGES = read_pages()

#: Examples that no longer work, by test id. Each is excused only while CHANGELOG.md has its words.
CHANGED = {}


def example(*values, name):
    is_excused = name in CHANGED and CHANGED[name] in (ROOT / "CHANGELOG.md").read_text("utf-8")
    marks = [pytest.mark.xfail(reason=CHANGED[name], strict=True)] if is_excused else []
    return pytest.param(*values, id=name, marks=marks)


def blocks(language):
    return [
        example(page, text, name=f"{name}-{language}-{number}")
        for name, page in PAGES.items()
        for number, text in enumerate(fenced(page, language), 1)
    ]


@pytest.mark.parametrize(("page", "text"), blocks("toml"))
def test_each_policy_loads(page, text, monkeypatch):
    doc_examples.assert_policy_loads(text, monkeypatch)


@pytest.mark.parametrize(("page", "text"), blocks("python"))
def test_each_program_runs(page, text, tmp_path):
    doc_examples.assert_program_runs(page, text, tmp_path)


# Some pages show a command's output, but not the files that it read.
NO_WIPE = """\
[[rules]]
id = "no-wipe"
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "rm -rf" }
reason = "Delete files by name."

"""
BIG_REFUND = """\
[[rules]]
id = "big-refund"
kind = "ask"
scope = "refund"
matcher = { param_path = "amount", op = "gt", value = 100 }
reason = "A person approves refunds over 100."
"""
OVERRULED = """\
[[rules]]
id = "status"
kind = "allowlist"
scope = "git:status"

[[rules]]
id = "no-git"
kind = "denylist"
scope = "git:*"
"""
AUDIT = '[[rules]]\nkind = "audit"\nscope = "*"\nkey = { env = "TOOLVETO_AUDIT_KEY" }\n'
TRACE = [
    {"session": "s1", "tool": "bash", "args": {"command": "ls"}},
    {"session": "s1", "tool": "bash", "args": {"command": "rm -rf build"}},
    {"session": "s2", "tool": "refund", "args": {"order": "A7", "amount": 250}},
]
UNSHOWN_FILES = {
    "audit.md": {"policy.toml": NO_WIPE + AUDIT},
    "cli.md": {"policy.toml": NO_WIPE + BIG_REFUND},
    "lint.md": {"policy.toml": "\n" * 11 + OVERRULED},
    "testing.md": {"toolveto.toml": fenced(PAGES["testing.md"], "toml")[0]},
    "traces.md": {
        "policy.toml": NO_WIPE + BIG_REFUND,
        "old.toml": NO_WIPE,
        "new.toml": BIG_REFUND,
        "trace.jsonl": "".join(f"{json.dumps(call)}\n" for call in TRACE),
    },
}


def write_1204_records(folder):
    with Guard.from_file(folder / "policy.toml") as guard:
        for call in TRACE[:2]:
            guard.run(Call(call["tool"], call["args"], session="s1"), lambda command: "")
        for _ in range(1201):
            guard.admit(Call("read", session="s1"))


def steady(text):
    """A text without its times, hashes and folders."""
    return re.sub(r"\d{4}-\d\d-\d\d [\d:]{8}|[0-9a-f]{64}|/\S+(?=/policy\.toml)", "…", text)


@pytest.mark.parametrize(
    "name", [example(name, name=f"{name}-console") for name in PAGES if "```console" in PAGES[name]]
)
def test_a_pages_commands_print_what_it_shows(name, tmp_path, monkeypatch):
    doc_examples.save(tmp_path, UNSHOWN_FILES.get(name, {}))
    if name == "audit.md":
        monkeypatch.setenv("TOOLVETO_AUDIT_KEY", secrets.token_hex())
        write_1204_records(tmp_path)
    doc_examples.assert_commands_print_what_is_shown(PAGES[name], tmp_path, steady)
