"""What every store must do."""

import pytest

from support import Clock, in_threads, rule
from toolveto import Allow, Call, Guard

KEYS = ["plain", "", "#", "é\0\ud800'; --", "x" * 5000]


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def open_guard(request, write_policy):
    urls = {"memory": "memory://", "sqlite": "sqlite:///state.db"}
    url = urls.get(request.param) or request.getfixturevalue("postgres").new_database()
    guards = []

    def open_guard(*rules, **options):
        guards.append(Guard.from_file(write_policy(url, *rules), **options))
        return guards[-1]

    yield open_guard
    for guard in guards:
        guard.close()


def test_any_name_and_any_json_value_come_back(open_guard):
    shared = open_guard().shared
    value = {"text": "é\0\ud800", "list": [1, 1.5, True, None, 10**30]}
    for key in KEYS:
        shared.transact(key, lambda state, key=key: state.set(key, value), session=key)
        shared.transact("all", lambda state, key=key: state.add("set", key))
        shared.transact("secrets", lambda state, key=key: state.set(key, value, secret=True))
    for key in KEYS:
        assert shared.transact(key, lambda state: state.items(), session=key) == {key: value}
    assert shared.transact("all", lambda state: state.members("set")) == set(KEYS)
    assert shared.transact("secrets", lambda state: state.items()) == dict.fromkeys(KEYS, value)


def test_entries_expire_and_sessions_are_forgotten_one_at_a_time(open_guard):
    clock = Clock()
    guard = open_guard(clock=clock)

    def write(state):
        state.set("kept", 1)
        state.increment("brief", ttl=10)

    def read():
        return [guard.shared.transact("t", lambda s: sorted(s.items()), session=s) for s in "ab"]

    for session in "ab":
        guard.shared.transact("t", write, session=session)
    guard.forget_session("a")
    assert read() == [[], ["brief", "kept"]]
    clock.now += 10
    assert read() == [[], ["kept"]]


@pytest.mark.parametrize(
    "look", [lambda state: state.get("k"), lambda state: state.items().get("k")]
)
def test_a_transaction_that_read_stale_state_is_run_again(open_guard, look):
    shared = open_guard().shared
    seen = []

    def work(state):
        seen.append(look(state))
        if len(seen) == 1:
            shared.transact("t", lambda other: other.set("k", "new"))
        state.set("copy", seen[-1])

    shared.transact("t", work)
    assert (seen, shared.transact("t", lambda state: state.get("copy"))) == ([None, "new"], "new")


def test_a_quota_is_exact_between_threads(open_guard):
    guard = open_guard(rule("quota", max=30))
    verdicts = in_threads(
        8, lambda _: [guard.admit(Call("t", session="s")).verdict for _ in range(6)]
    )
    assert sum(each.count("allow") for each in verdicts) == 30


@pytest.mark.parametrize("keys", [{}, {"window_seconds": 600}])
def test_a_claim_is_undone_if_the_call_does_not_run(open_guard, keys):
    guard = open_guard(rule("quota", max=1, **keys))
    undo = guard.add("observe", "broken", lambda event: 1 / 0)
    verdicts = [guard.admit(Call("t", session="s")).verdict]
    undo()
    verdicts += [guard.admit(Call("t", session="s")).verdict for _ in range(2)]
    assert verdicts == ["deny", "allow", "deny"]


def test_tokens_gates_flows_and_paused_calls_all_work(open_guard):
    guard = open_guard(
        rule("dlp", detect="email", results="tokenize", restore_to="mail"),
        rule("gated-allowlist", scope="mail", stmt_param="to", source_tool="find", uses=1),
        rule("flow", scope="mail", after="find", action="ask"),
    )
    token = guard.run(Call("find", session="s"), lambda: "pat@example.org").data
    call = Call("mail", {"to": token}, session="s")
    resumed = guard.resume(guard.admit(call, wait=False).request_id, Allow())
    assert (resumed.verdict, resumed.call.args) == ("allow", {"to": "pat@example.org"})
    assert guard.check(call).verdict == "deny"
