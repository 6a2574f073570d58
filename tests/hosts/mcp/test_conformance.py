"""The official suite, against one server: direct, and then through the proxy."""

import functools
import json
import re
import subprocess

import pytest

from support import ROOT, rule

OLD, NEW = "2025-11-25", "2026-07-28"


@pytest.fixture(scope="module")
def suite(npm_peer, tmp_path_factory):
    @functools.cache
    def run(url, era):
        """The status of each check, by scenario."""
        folder = tmp_path_factory.mktemp("checks")
        options = ["server", "--url", url, "--requirements", era, "--output-dir", folder]
        subprocess.run([*npm_peer("conformance"), *options], capture_output=True, timeout=240)
        return {
            re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", file.parent.name)[1]: {
                (check["id"], check["status"]) for check in json.loads(file.read_text())
            }
            for file in folder.glob("*/checks.json")
        }

    return run


def required(npm_peer, era):
    command = [*npm_peer("conformance"), "list", "--requirements", era]
    listing = subprocess.check_output(command, text=True, cwd=ROOT)
    return set(re.findall(r"- (\S+)", listing.partition("Client scenarios")[0]))


def passed(checks):
    return {name for name, found in checks.items() if all(s != "FAILURE" for _, s in found)}


@pytest.mark.parametrize(("era", "upstream"), [(OLD, "http"), (NEW, "http"), (NEW, "stdio")])
def test_the_same_scenarios_pass(
    era, upstream, lab, suite, npm_peer, conforming_url, conforming_command
):
    direct = suite(conforming_url, era)
    lab.policy(rule("dlp"))
    options = ["--url", conforming_url] if upstream == "http" else []
    proxied = suite(lab.listen(*options, server=conforming_command), era)

    scored = required(npm_peer, era)
    assert len(scored) == {OLD: 30, NEW: 37}[era]
    assert scored - passed(direct) == set()
    assert passed(direct) - passed(proxied) == set()
    for name in scored:
        warnings = {check for check in proxied[name] - direct[name] if check[1] == "WARNING"}
        assert not warnings, name
    assert lab.outcomes().count("ok") > 10
