"""`lint` and `diff` understand another package's kind as far as its profile goes."""

import json

import attrs
import pytest

import toolveto
from support import rule, where
from toolveto import Call, Deny, Guard, Policy, PolicyError, Profile, Result, Scope


@attrs.frozen
class Banned:
    profile = Profile(verdicts=("deny",), unconditional=True, reads=())

    @toolveto.hookimpl
    def pre_tool(self):
        return Deny()


@attrs.frozen
class Signed:
    """Denies a large amount until one of the signers has been called."""

    signers: Scope
    most: int = 100

    @property
    def watches(self):
        return (toolveto.Selector(self.signers),)

    @property
    def profile(self):
        mistake = ("signed-negative", "Its most is below zero.", "Raise it.")
        return Profile(
            verdicts=("deny",),
            results="keeps",
            reads=("args.amount",),
            memory="session",
            counts=False,
            awaits=(("signers", self.signers, "nothing is ever signed"),),
            findings=(mistake,) if self.most < 0 else (),
        )

    @toolveto.hookimpl
    def pre_tool(self, call, ctx):
        return Deny() if call.args["amount"] > self.most and not ctx.state.get("signed") else None

    @toolveto.hookimpl
    def post_tool(self, call, ctx):
        if self.signers.includes(call):
            ctx.state.set("signed", True)


@attrs.frozen
class Silent(Signed):
    profile = None


@attrs.frozen
class Stars:
    profile = Profile(marks=("***",))

    @toolveto.hookimpl
    def mask(self, value):
        return {**value, "to": "***"} if isinstance(value, dict) else None


@pytest.fixture(autouse=True)
def kinds(use_kind):
    for cls in (Banned, Signed, Silent, Stars):
        use_kind(cls.__name__.lower(), cls)


def signed(kind="signed", **keys):
    return rule(kind, **{"id": "s", "scope": "refund", "signers": "sign", **keys})


@pytest.fixture
def lint(cli, write):
    def lint(rules, *options):
        outcome = cli("lint", write("p.json", {"rules": rules}), "--format=json", *options)
        return [(each["code"], each["rule"]) for each in json.loads(outcome.out)["findings"]]

    return lint


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([rule("banned", id="b"), rule("ask", id="a")], [("overruled", "a")]),
        ([rule("denylist", id="d"), rule("banned", id="b")], [("shadowed", "b")]),
        ([rule("banned", scope="sign"), signed()], [("source-denied", "s")]),
        ([rule("banned", scope="refund"), signed()], [("shadowed", "s")]),
        ([signed(most=-1)], [("signed-negative", "s")]),
        ([signed()], []),
        ([rule("banned", scope=["sign", "refund"]), signed("silent")], []),
    ],
)
def test_lint_reasons_from_the_profile(lint, rules, expected):
    assert lint(rules) == expected


def test_a_kinds_own_finding_can_be_silenced(lint):
    assert lint([signed(most=-1)], "--ignore", "signed-negative") == []


def test_lint_checks_the_tools_and_paths_that_a_kind_names(lint, write):
    schema = {"type": "object", "properties": {"sum": {"type": "number"}}}
    tools = "--tools", write("t.json", [{"name": "refund", "input_schema": schema}])
    assert lint([signed()], *tools) == [("unknown-tool", "s"), ("unknown-path", "s")]
    assert lint([signed("silent")], *tools) == [("unknown-tool", "s")]


@pytest.fixture
def diff(cli, write):
    """Log one refund whose `to` is masked, and compare two lists of rules on it."""

    def diff(old, new):
        common = [rule("stars"), rule("audit", path="audit.jsonl")]
        write("old.json", {"rules": old + common})
        write("new.json", {"rules": new + common})
        with Guard.from_file("old.json") as guard:
            call = Call("refund", {"amount": 50, "to": "kim", "note": "late"}, session="s")
            guard.finish(guard.admit(call), Result("done"))
        outcome = cli("diff", "old.json", "new.json", "audit.jsonl", "--format=jsonl")
        return [each["change"] for each in outcome.records]

    return diff


@pytest.mark.parametrize(("kind", "change"), [("signed", "tightened"), ("silent", "not judged")])
def test_diff_judges_a_kind_that_says_what_it_reads(diff, kind, change):
    assert diff([signed(kind)], [signed(kind, most=10)]) == [change]


@pytest.mark.parametrize(("path", "change"), [("note", "tightened"), ("to", "not judged")])
def test_diff_knows_a_mask_by_its_marks(diff, path, change):
    assert diff([], [rule("denylist", where(path, "equals", ["late", "kim"]))]) == [change]


@pytest.mark.parametrize("mistake", [{"reads": "args.to"}, {"verdicts": ("no",)}, {"denies": "t"}])
def test_a_profile_that_is_wrong_fails_the_load(use_kind, mistake):
    @attrs.frozen
    class Wrong(Banned):
        @property
        def profile(self):
            return Profile(**mistake)

    use_kind("wrong", Wrong)
    with pytest.raises(PolicyError, match=next(iter(mistake))):
        Policy.from_dict({"rules": [rule("wrong")]})
