"""What `lint` and `test` say of a source that never matched, for a kind that they do not know."""

import json

import attrs
import pytest

import toolveto
from toolveto import Profile, Scope, ValuePath


@attrs.frozen
class Collector:
    tool: str
    path: str

    @property
    def profile(self):
        def finds(_call, result):
            return bool(ValuePath(self.path).find(result.data))

        return Profile(sources=(("from", Scope(self.tool), self.path, finds),))

    @toolveto.hookimpl
    def pre_tool(self):
        return None


ROW = {"type": "object", "properties": {"email": {"type": "string"}}}
FOUND = {"tool": "find", "result": {"rows": [{"email": "pat@example.org"}]}}


@pytest.fixture
def policy_for(write, use_kind):
    use_kind("collector", Collector)

    def policy_for(path, tool="find", **top_level):
        rules = [{"id": "c", "kind": "collector", "scope": "*", "tool": tool, "path": path}]
        return write("p.json", {"rules": rules, **top_level})

    return policy_for


def codes(outcome):
    return [each["code"] for each in json.loads(outcome.out)["findings"]]


@pytest.mark.parametrize(
    ("tool", "path", "found"),
    [
        ("find", "rows.*.email", []),
        ("find", "rows.email", ["unmatched-source"]),
        ("get", "rows.email", []),
        ("fnd", "rows.*.email", ["unknown-tool"]),
    ],
)
def test_lint_checks_a_source_against_the_tools(cli, write, policy_for, tool, path, found):
    output = {"type": "object", "properties": {"rows": {"type": "array", "items": ROW}}}
    tools = write("t.json", [{"name": "find", "outputSchema": output}, {"name": "get"}])
    assert codes(cli("lint", policy_for(path, tool), "--tools", tools, "--format", "json")) == found


@pytest.mark.parametrize(
    ("tool", "path", "found"),
    [("find", "rows.*.email", []), ("find", "rows.*.mail", ["unmatched-source"]), ("get", "a", [])],
)
def test_lint_tries_a_source_on_a_trace(cli, write, policy_for, tool, path, found):
    trace = write("t.json", [{"tool": "find", "result": {"rows": []}}, FOUND])
    assert codes(cli("lint", policy_for(path, tool), "--trace", trace, "--format", "json")) == found


def test_test_lists_a_source_that_no_result_matched(cli, policy_for):
    tests = [{"before": [FOUND], "tool": "send", "expect": "allow"}]
    assert cli("test", policy_for("rows.*.email", tests=tests), "--strict").status == 0
    wrong = policy_for("rows.*.mail", tests=tests)
    outcome = cli("test", wrong)
    assert (outcome.status, "from (rows.*.mail of find)" in outcome.out) == (0, True)
    assert cli("test", wrong, "--strict").status == 1


def test_diff_needs_only_the_results_of_a_rules_sources(cli, write):
    trusted = [{"scope": "find", "result_path": "rows.*.email"}]
    rule = {"kind": "provenance", "scope": "send", "params": "to", "trusted": trusted}
    policies = write("old.json", {"rules": []}), write("new.json", {"rules": [rule]})
    sends = [{"tool": "send", "args": {"to": f"{name}@example.org"}} for name in ("pat", "eve")]
    for first, total in [(FOUND, "1 tightened, 2 unchanged"), ({"tool": "find"}, "2 not judged")]:
        trace = write("t.json", [row | {"session": "s"} for row in (first, *sends)])
        assert total in cli("diff", *policies, trace).out
