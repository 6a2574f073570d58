"""Every command here is text to classify. None is run.

The pack's own tests file has the cases for each rule. These are about how it combines with others.
"""

import re
import tomllib
from pathlib import Path

import pytest

from support import guard_of
from toolveto import Call, Guard
from toolveto_packs import OPERATIONS

PACK = "toolveto:operations"
BASE = "toolveto:coding-agent"
PAGE = Path(__file__).parents[3] / "docs/reference/rules/operations.md"


@pytest.fixture(scope="module")
def alone():
    return Guard.from_file(PACK)


@pytest.fixture(scope="module")
def beside():
    return guard_of(include=[BASE, PACK])


def judge(guard, command):
    decision = guard.check(Call("bash", {"command": command}, cwd="/srv/shop", root="/srv/shop"))
    return decision.verdict, decision.rule


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("kubectl delete ns prod", ("ask", "destroy-infrastructure")),
        ("aws route53 delete-hosted-zone --id z", ("ask", "destroy-infrastructure")),
        ("rsync -a --delete empty/ /", ("deny", "wipe-root-or-home")),
        ("restic -p .env snapshots", ("deny", "credential-files-in-shell")),
        ("op run -- rm -rf /", ("deny", "wipe-root-or-home")),
        ("restic forget 1", ("ask", "ops-backups")),
    ],
)
def test_it_keeps_coding_agents_verdicts_alone_or_beside_it(alone, beside, command, expected):
    assert judge(alone, command) == judge(beside, command) == expected


@pytest.mark.parametrize(
    "command",
    [
        "restic forget --dry-run=false",
        "restic forget --tag --dry-run",
        "restic forget --dry-run; restic forget",
        "rclone sync a r:b -- --dry-run",
        "kubectl cordon n1 --dry-run=none",
        "vault lease revoke -path=auth",
        "vault $verb secret/a",
    ],
)
def test_what_only_looks_like_a_dry_run_or_help_is_asked_about(alone, command):
    assert judge(alone, command)[0] == "ask"


@pytest.mark.parametrize(
    ("command", "rule"),
    [("chown -R kim .", None), ("chown -R kim ..", "ops-system-permissions")],
)
def test_a_project_in_a_system_folder_is_no_system_folder(alone, command, rule):
    assert judge(alone, command)[1] == rule


def test_disabling_an_area_leaves_the_others():
    guard = guard_of(include=[PACK], disable=["ops-http-delete"])
    assert judge(guard, "curl -X DELETE localhost:3000/todos/1")[0] == "allow"
    assert judge(guard, "systemctl stop nginx") == ("ask", "ops-services")


def test_the_page_lists_exactly_its_rules():
    rules = tomllib.loads(OPERATIONS.read_text("utf-8"))["rules"]
    listed = re.findall(r"^\| `(ops-[a-z-]+)`", PAGE.read_text("utf-8"), re.MULTILINE)
    assert listed == [rule["id"] for rule in rules]
