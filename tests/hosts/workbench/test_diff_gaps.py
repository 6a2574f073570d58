"""`diff` on recordings that lack something. Every log here is written by a real guard."""

import json
import random
from pathlib import Path

import attrs
import pytest

import toolveto
from support import Clock, rule, where
from toolveto import Allow, Call, Guard, Result

AUDIT = rule("audit", path="audit.jsonl")
DAY = 24 * 3600
PAID = {"result_path": "status", "op": "equals", "value": "paid"}
NEEDS_ORDER = rule(
    "requires",
    id="needs-order",
    scope="refund",
    same="order",
    first={"scope": "get_order", "matcher": PAID},
)
NEEDS_ANY_LOOKUP = {**NEEDS_ORDER, "first": "get_order"}
LOOKUP = Call("get_order", {"order": "A7"}, session="s"), {"status": "paid"}


def asks_over(amount, **keys):
    return rule("ask", where("amount", "gt", amount), scope="refund", id="big", **keys)


def quota(most, **keys):
    return rule("quota", scope="refund", id="few", max=most, **keys)


def refund(amount, session="s", **fields):
    return Call("refund", {"order": "A7", "amount": amount}, session=session, **fields), "done"


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def row(call, result):
    return {"session": call.session, "tool": call.tool, "args": dict(call.args), "result": result}


@attrs.define
class Review:
    """An old policy, the log that it wrote, and `diff` against a new one."""

    cli: object
    write: object

    def policy(self, name, rules):
        policy = rules if isinstance(rules, dict) else {"rules": rules}
        has_log = any(each["kind"] == "audit" for each in policy["rules"])
        return self.write(name, {**policy, "rules": policy["rules"] + [AUDIT] * (not has_log)})

    def record(self, old, *calls, seconds_apart=1):
        clock = Clock()
        for stale in Path().glob("audit.jsonl*"):
            stale.unlink()
        options = {"approver": lambda _: Allow(), "clock": clock, "store": toolveto.MemoryStore()}
        with Guard.from_file(self.policy("old.json", old), **options) as guard:
            for call, result in calls:
                decision = guard.admit(call)
                if decision.verdict == "allow":
                    guard.finish(decision, Result(result))
                clock.advance(seconds_apart)

    def edit_log(self, edit):
        log = Path("audit.jsonl")
        log.write_text("".join(edit(log.read_text().splitlines(keepends=True))))

    def diff(self, new, *arguments):
        arguments = arguments or ["audit.jsonl"]
        return self.cli("diff", "old.json", self.policy("new.json", new), *arguments)

    def findings(self, new, *traces):
        """Each one's kind and rule. The exit status must agree."""
        outcome = self.diff(new, *(traces or ["audit.jsonl"]), "--format=jsonl")
        assert outcome.status == (1 if outcome.records else 0), outcome.err
        return [(each["change"], each.get("rule")) for each in outcome.records]

    def trace(self, old, *records):
        self.policy("old.json", old)
        return self.write("t.jsonl", lines(*records))


@pytest.fixture
def review(cli, write):
    return Review(cli, write)


class TestMissingResults:
    @pytest.fixture(autouse=True)
    def log(self, review):
        review.record([asks_over(100), NEEDS_ORDER], LOOKUP, refund(50), refund(150))

    def test_a_loosening_that_they_hide_is_named(self, review):
        outcome = review.diff([asks_over(1000), NEEDS_ORDER])
        assert outcome.status == 1
        assert outcome.out.splitlines() == [
            "not judged  needs-order  1 call",
            "  Rule needs-order remembers a result that was not recorded. "
            "Use a trace that has results.",
            '    audit.jsonl:5  s  refund order="A7" amount=150',
            "",
            "3 calls: 0 loosened, 0 tightened, 1 not judged, 2 unchanged",
        ]

    def test_in_json(self, review):
        outcome = review.diff([asks_over(1000), NEEDS_ORDER], "audit.jsonl", "--format=json")
        [report] = outcome.records
        [group] = report["groups"]
        assert (outcome.status, report["not_judged"], group["change"]) == (1, 1, "not judged")
        assert (group["old"], group["new"], group["examples"][0]["line"]) == (None, None, 5)
        assert "not recorded" in group["why"]

    def test_also_if_another_policy_wrote_the_log(self, review):
        others = [NEEDS_ORDER, rule("denylist", scope="wipe")]
        review.policy("old.json", [asks_over(100), *others])
        assert review.findings([asks_over(1000), *others]) == [("not judged", "needs-order")]

    @pytest.mark.parametrize(
        "new",
        [
            [asks_over(100), NEEDS_ORDER],
            [NEEDS_ORDER | {"id": "renamed"}, asks_over(100, reason="Too much.")],
            [asks_over(120), NEEDS_ORDER],
            [asks_over(100), NEEDS_ORDER, rule("denylist", scope="wipe")],
            [asks_over(100), NEEDS_ORDER, rule("denylist", mode="shadow")],
            [asks_over(100), NEEDS_ORDER, rule("dlp")],
        ],
    )
    def test_they_do_not_matter_to_an_edit_that_moves_no_opinion(self, review, new):
        outcome = review.diff(new)
        assert (outcome.status, outcome.out) == (0, "3 calls: no verdict would change\n")

    @pytest.mark.parametrize(
        "new",
        [
            [asks_over(100), {**NEEDS_ORDER, "same": []}],
            [asks_over(100), NEEDS_ORDER, rule("dlp", scope="get_order", results="withhold")],
        ],
    )
    def test_they_matter_to_an_edit_of_what_reads_them(self, review, new):
        assert review.findings(new) == [("not judged", "needs-order")] * 2

    def test_a_rule_that_reads_only_success_is_replayed(self, review):
        review.record([asks_over(100), NEEDS_ANY_LOOKUP], LOOKUP, refund(150))
        assert review.findings([asks_over(1000), NEEDS_ANY_LOOKUP]) == [("loosened", "big")]

    def test_a_quota_cannot_count_calls_that_may_not_have_run(self, review):
        review.record([quota(5), NEEDS_ORDER], LOOKUP, refund(1), refund(2))
        assert review.findings([quota(1), NEEDS_ORDER]) == [("not judged", "few")]

    def test_in_a_trace(self, review):
        lookup = {"session": "s", "tool": "get_order", "args": {"order": "A7"}}
        new = [asks_over(1000), NEEDS_ORDER]
        trace = review.trace([asks_over(100), NEEDS_ORDER], lookup, row(*refund(150)))
        assert review.findings(new, trace) == [("not judged", "needs-order")]
        trace = review.trace([asks_over(100), NEEDS_ORDER], row(*LOOKUP), row(*refund(150)))
        assert review.findings(new, trace) == [("loosened", "big")]


class TestArguments:
    MAIL = Call("mail", {"to": "pat@example.org", "size": 5}, session="s"), "sent"

    @pytest.mark.parametrize("mask", [{"detect": ["email"]}, {"fields": ["to"]}])
    def test_masked_ones_matter_only_to_a_rule_that_reads_them(self, review, mask):
        old = [rule("dlp", **mask)]
        review.record(old, self.MAIL)
        by_address = rule("denylist", where("to", "contains", "@example"), id="new")
        assert review.findings([*old, by_address]) == [("not judged", "new")]
        assert review.findings([*old, rule("denylist", where("size", "gt", 9))]) == []

    def test_an_edit_to_a_rule_that_only_redacts_results_changes_no_verdict(self, review):
        old = [rule("dlp", detect=["email"])]
        review.record(old, self.MAIL)
        assert review.findings([rule("dlp", detect=["phone"])]) == []
        denying = rule("dlp", id="new", detect=["phone"], args="deny")
        assert review.findings([denying]) == [("not judged", "new")]

    def test_unless_a_placeholder_may_have_been_written(self, review):
        old = [rule("dlp", id="old", detect=["email"])]
        review.record(old, (Call("write", {"content": "pat@example.org"}, session="s"), "done"))
        assert review.findings([rule("dlp", id="old", detect=["phone"])]) == [("not judged", "old")]

    def test_another_packages_mask_may_have_hidden_any_text(self, review, use_kind):
        @attrs.frozen
        class Stars:
            @toolveto.hookimpl
            def mask(self, value):
                return {**value, "to": "***"} if isinstance(value, dict) else None

        use_kind("stars", Stars)
        review.record([rule("stars")], self.MAIL)
        by_address = rule("denylist", where("to", "contains", "@example"), id="new")
        assert review.findings([rule("stars"), by_address]) == [("not judged", "new")]
        assert review.findings([rule("stars"), rule("denylist", where("size", "gt", 9))]) == []

    def test_a_rewrite_that_is_dropped_has_left_no_original(self, review):
        cap = rule("rewrite", scope="refund", id="cap", set={"amount": 1})
        review.record([cap, asks_over(100)], refund(150))
        assert review.findings([asks_over(100)]) == [("not judged", "cap")]

    def test_a_call_past_a_limit_stays_denied(self, review):
        review.record([], (Call("refund", excess="It is too large.", session="s"), None))
        assert review.findings([rule("ask")]) == []

    def test_context_is_not_logged(self, review):
        review.record([], refund(1, context={"role": "guest"}))
        guests = {"call_path": "context.role", "op": "equals", "value": "guest"}
        assert review.findings([rule("denylist", guests, id="new")]) == [("not judged", "new")]

    def test_a_log_without_folders_or_aliases(self, review):
        def strip(line):
            record = json.loads(line)
            return lines({k: record[k] for k in record if k not in ("cwd", "root", "aliases")})

        read = Call("read", {"path": "key"}, cwd="/srv/vault", aliases=["Read"], session="s")
        review.record([], (read, "text"))
        review.edit_log(lambda log: map(strip, log))
        vault = rule("denylist", where("path", "path", "/srv/vault"), id="new")
        assert review.findings([vault]) == [("not judged", "new")]
        assert review.findings([rule("denylist", scope="Read", id="new")]) == [
            ("not judged", "new")
        ]


class TestPlaces:
    VAULT = rule("denylist", where("path", "path", "/srv/vault"), id="new")

    @pytest.mark.parametrize(
        ("place", "new"),
        [
            ({"cwd": "/srv/vault"}, VAULT),
            ({"cwd": "/srv/app", "context": {"other_cwds": ["/srv/vault"]}}, VAULT),
            (
                {"cwd": "/srv/app/vault", "root": "/srv/app"},
                rule("denylist", where("path", "path", "./vault"), id="new"),
            ),
            ({"aliases": ["Read"]}, rule("denylist", scope="Read", id="new")),
        ],
    )
    def test_a_logged_call_is_judged_where_it_was_made(self, review, place, new):
        here, elsewhere = (
            (Call("read", {"path": "key"}, **each), "text") for each in (place, {"cwd": "/srv/app"})
        )
        review.record([], here, elsewhere)
        assert review.findings([new]) == [("tightened", "new")]
        replayed = review.cli("replay", "-p", "new.json", "audit.jsonl", "--format=jsonl")
        assert [each["verdict"] for each in replayed.records] == ["deny", "allow"]

    @pytest.mark.parametrize(
        "place", [{}, {"cwd": "/srv", "context": {"other_cwds": ["/home/pat@example.org"]}}]
    )
    def test_a_folder_that_is_not_given_or_is_masked(self, review, place):
        old = [rule("dlp", detect=["email"])]
        review.record(old, (Call("read", {"path": "key"}, **place), "text"))
        assert review.findings([*old, self.VAULT]) == [("not judged", "new")]


class TestMissingRecords:
    def test_a_log_that_starts_in_mid_session(self, review):
        review.record([quota(5), asks_over(100)], refund(1), refund(2), refund(3))
        assert review.findings([quota(3), asks_over(100)]) == []
        review.edit_log(lambda log: log[4:])
        assert review.findings([quota(2), asks_over(100)]) == [("not judged", "few")]
        assert review.findings([quota(5), asks_over(200)]) == []

    def test_a_window_forgets_what_is_missing(self, review):
        daily = {"window_seconds": DAY}
        review.record([quota(5, **daily)], *[refund(1)] * 4, seconds_apart=DAY + 1)
        review.edit_log(lambda log: log[2:])
        assert review.findings([quota(2, **daily)]) == [("not judged", "few")]

    def test_a_session_that_began_before_the_log(self, review):
        review.record([asks_over(100), NEEDS_ANY_LOOKUP], LOOKUP, refund(150))
        review.edit_log(lambda log: [lines(json.loads(log[2]) | {"seq": 1})])
        outcome = review.diff([asks_over(1000), NEEDS_ANY_LOOKUP])
        assert outcome.status == 1
        assert "The log has ask, but the old policy now gives deny" in outcome.out

    def test_calls_that_the_audit_rule_leaves_out(self, review):
        flow = rule("flow", id="leak", scope="refund", after=["get_order"])
        log = {**AUDIT, "scope": "refund"}
        review.record([log], LOOKUP, refund(1))
        assert review.findings([log, flow]) == [("not judged", "leak")]

    @pytest.mark.parametrize("layout", ["table", "json", "jsonl"])
    def test_a_torn_record(self, review, layout):
        review.record([asks_over(100)], refund(1), refund(150))
        review.edit_log(lambda log: [*log[:2], log[2][:200]])
        outcome = review.diff([asks_over(1000)], "audit.jsonl", "--format", layout)
        assert outcome.status == 1
        assert "audit.jsonl:3" in outcome.out
        assert "no verdict would change" not in outcome.out + outcome.err
        assert review.diff([asks_over(100)], "audit.jsonl", "--format", layout).status == 0

    @pytest.mark.parametrize(
        ("record", "findings"),
        [
            (None, [("not read", None)]),
            ({"type": "wrapped", "payload": {"type": "function_call"}}, [("not read", None)]),
            ({"role": "tool", "tool_call_id": "1", "content": "ok"}, [("not read", None)]),
            ({"role": "user", "content": "Hello."}, []),
        ],
    )
    def test_another_file_that_gives_no_call(self, review, write, record, findings):
        trace = review.trace([], row(*refund(1)))
        other = write("other.jsonl", lines(record) if record else "")
        assert set(review.findings([asks_over(100)], trace, other)) == set(findings)

    def test_an_unknown_line_that_is_no_call(self, review):
        trace = review.trace([], {"type": "summary", "summary": "Hello."}, row(*refund(1)))
        assert review.findings([asks_over(100)], trace) == []


class TestRulesThatHideAChange:
    def test_one_that_fails(self, review, use_kind):
        @attrs.frozen
        class Offline:
            @toolveto.hookimpl
            def pre_tool(self):
                raise ConnectionError

        use_kind("offline", Offline)
        broken = rule("offline", id="broken")
        trace = review.trace([broken, asks_over(100)], row(*refund(150)))
        assert review.findings([broken, asks_over(1000)], trace) == [("not judged", "broken")]

    def test_one_that_needs_the_session_that_a_trace_lacks(self, review):
        trace = review.trace([quota(5), asks_over(100)], row(*refund(150, session=None)))
        assert review.findings([quota(5), asks_over(1000)], trace) == [("not judged", "few")]


class TestTimes:
    def test_a_log_is_compared_at_its_own_times(self, review):
        review.record([quota(1, window_seconds=DAY)], *[refund(1)] * 2, seconds_apart=25 * 3600)
        assert review.findings([quota(1, window_seconds=DAY / 2)]) == []
        assert review.findings([quota(1, window_seconds=2 * DAY)]) == [("tightened", "few")]

    def test_without_them_only_a_window_that_never_fills_is_judged(self, review):
        trace = review.trace([quota(1, window_seconds=DAY)], *[row(*refund(1))] * 2)
        assert review.findings([quota(1, window_seconds=1)], trace) == [("not judged", "few")]
        trace = review.trace([quota(5, window_seconds=DAY)], *[row(*refund(1))] * 2)
        assert review.findings([quota(2, window_seconds=1)], trace) == []

    @pytest.mark.parametrize(("per", "count"), [("session", 0), ("global", 1)])
    def test_their_order_matters_among_calls_that_count_together(self, review, per, count):
        late, early = row(*refund(1, "a")) | {"time": 9 * DAY}, row(*refund(1, "b")) | {"time": DAY}
        trace = review.trace([quota(5, per=per, window_seconds=60)], late, early)
        findings = review.findings([quota(4, per=per, window_seconds=60)], trace)
        assert findings == [("not judged", "few")] * count


def random_rule(rng):
    amount, action = rng.choice([10, 100, 1000]), rng.choice(["ask", "deny"])
    return rng.choice(
        [
            rule("ask", where("amount", "gt", amount), scope="refund"),
            rule("denylist", where("amount", "gt", amount), scope="refund"),
            rule("allowlist", scope=rng.choice(["refund", "get_order", "*"])),
            rule("denylist", where("note", "contains", rng.choice(["@", "none"]))),
            rule("quota", scope="refund", max=rng.randint(1, 3), action=action),
            rule("quota", scope="*", max=rng.randint(1, 3), window_seconds=rng.choice([2.5, 60])),
            rule("requires", scope="refund", first=NEEDS_ORDER["first"], action=action),
            rule("requires", scope="refund", first="get_order", same="note", action=action),
            rule("flow", scope="refund", after=[NEEDS_ORDER["first"]], action=action),
            rule("loop", max=rng.randint(1, 2)),
            rule("dlp", detect=["email"], results=rng.choice(["redact", "withhold"])),
            rule("rewrite", scope="refund", set={"amount": amount}),
        ]
    )


def random_call(rng):
    note = rng.choice(["none", "pat@example.org", "kim@example.org"])
    tool = rng.choice(["refund", "get_order"])
    call = Call(tool, {"amount": rng.choice([5, 150]), "note": note}, session=rng.choice("aab"))
    return call, {"status": rng.choice(["paid", "open"]), "note": note}


def test_a_log_never_passes_an_edit_that_the_whole_trace_fails(review, write):
    statuses = []
    for seed in range(120):
        rng = random.Random(seed)
        rules = [random_rule(rng) | {"id": f"r{n}"} for n in range(5)]
        default = rng.choice(["allow", "allow", "ask", "deny"])
        old = {"default": default, "rules": rules[:4]}
        new = {"default": default, "rules": rules[rng.randint(0, 1) : rng.randint(4, 5)]}
        calls = [random_call(rng) for _ in range(6)]
        review.record(old, *calls)
        trace = write("t.jsonl", lines(*(row(*c) | {"time": n} for n, c in enumerate(calls))))
        truth = {change for change, _ in review.findings(new, trace)}
        status = review.diff(new).status
        assert status == 1 or truth <= {"not judged"}, f"seed {seed}"
        statuses.append(status)
    assert statuses.count(0) > 30
