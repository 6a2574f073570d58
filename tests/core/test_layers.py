"""`extends`, and files that are stacked: a layer can only tighten its bases."""

import json

import pytest

from support import rule, verdict, watch, where
from toolveto import Call, Guard, MemoryStore, Policy, PolicyError, PolicyFile, PolicyText, Result

NO_DROP = rule("denylist", scope="drop", id="no-drop")
TWO_CALLS = rule("quota", id="two", max=2)


@pytest.fixture
def save(tmp_path):
    def save(name, /, *rules, **top_level):
        path = tmp_path / f"{name}.json"
        path.write_text(json.dumps({"rules": list(rules), **top_level}))
        return path

    return save


def refused(*paths):
    with pytest.raises(PolicyError) as caught:
        Policy.from_files(paths)
    return str(caught.value)


def admitted(guard, times):
    return sum(guard.admit(Call("t", session="s")).verdict == "allow" for _ in range(times))


def test_each_base_keeps_its_own_default_to_any_depth(save):
    save("org", rule("allowlist", scope=["read", "write"]), default="deny")
    save("team", rule("ask", scope="write"), extends=["org.json"])
    guard = Guard.from_file(save("app", rule("allowlist"), default="ask", extends=["team.json"]))
    assert [verdict(guard, tool) for tool in ("read", "write", "drop")] == ["allow", "ask", "deny"]


def test_a_base_that_is_reached_twice_is_one_layer(save):
    org = save("org", TWO_CALLS)
    save("a", extends=["org.json"])
    save("b", extends=["./org.json"])
    policy = Policy.from_files([org, save("app", extends=["a.json", "b.json"]), org])
    assert len(policy.layers) == 4
    assert admitted(Guard(policy), 3) == 2


def test_a_base_that_an_included_file_names_holds(save):
    save("org", NO_DROP)
    save("shared", extends=["org.json"])
    assert verdict(Guard.from_file(save("app", include=["shared.json"])), "drop") == "deny"


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        ({"disable": ["no-drop"]}, "belongs to the base"),
        ({"exceptions": [{"rule": "no-drop", "scope": "drop", "reason": "r"}]}, "belongs to the"),
        ({"default": "allow"}, "has the default ask"),
        ({"on_opaque": "ignore"}, "on_opaque"),
        ({"values": {"limit": 9}}, "values.limit: belongs to the base"),
        ({"state": {"url": "memory://"}}, "already names the store"),
        ({"approvals": {"via": "terminal"}}, "already names the approver"),
        ({"approvals": {"timeout_seconds": 61}}, "timeout_seconds: is looser"),
        ({"max_stop_vetoes": 4}, "max_stop_vetoes: is looser"),
    ],
)
def test_an_attempt_to_loosen_a_base_is_refused(save, attempt, words):
    settings = {"state": {"url": "sqlite:///s.db"}, "max_stop_vetoes": 5, "values": {"limit": 1}}
    approvals = {"via": "inbox", "timeout_seconds": 60}
    save("org", NO_DROP, default="ask", approvals=approvals, **settings)
    message = refused(save("app", extends=["org.json"], **attempt))
    assert words in message
    assert "app.json" in message
    assert "org.json" in message


def test_a_layer_may_set_what_its_base_leaves_open_or_tighten_it(save):
    save("org", NO_DROP, approvals={"via": "inbox", "timeout_seconds": 60})
    settings = {"state": {"url": "sqlite:///own.db"}, "approvals": {"timeout_seconds": 5}}
    found = Policy.from_file(save("app", extends=["org.json"], **settings)).root_settings
    assert (found["state"].plugin.url, found["timeout_seconds"]) == ("sqlite:///own.db", 5)
    assert found["approver"].name == "inbox"


def test_memory_cannot_replace_the_store_that_a_bases_quota_needs(save):
    save("org", rule("quota", max=2, per="global"))
    assert "outlasts" in refused(save("app", extends=["org.json"], state={"url": "memory://"}))


def test_a_rewrite_cannot_turn_a_denied_call_into_an_allowed_one(save):
    save("org", rule("denylist", where("amount", "gt", 100)), rule("rewrite", set={"tenant": "a"}))
    own = rule("rewrite", set={"amount": 1, "tenant": "b"})
    guard = Guard.from_file(save("app", own, extends=["org.json"]))
    assert verdict(guard, amount=500) == "deny"
    assert guard.check(Call("t", {"amount": 5})).call.args == {"amount": 1, "tenant": "a"}


def test_a_base_that_is_listed_first_cannot_undo_anothers_rewrite(save):
    save("org", rule("rewrite", set={"tenant": "a"}))
    save("mine", rule("rewrite", scope="query", set={"tenant": "b"}))
    guard = Guard.from_file(save("app", extends=["mine.json", "org.json"]))
    assert (verdict(guard, "query"), verdict(guard, "other")) == ("deny", "allow")


def test_counts_carry_over_when_a_base_is_added_and_when_it_is_extended(save):
    store = MemoryStore()
    org, own = save("org", TWO_CALLS), rule("quota", id="own", max=1, scope="own")
    assert admitted(Guard.from_file(org, store=store), 1) == 1
    Guard.from_file(save("app", own), store=store).admit(Call("own", session="s"))
    guard = Guard.from_file(save("app", own, extends=["org.json"]), store=store)
    assert verdict(guard, "own") == "deny"
    assert admitted(guard, 3) == 1


def test_a_rule_with_a_bases_id_does_not_reach_its_state(save):
    save("org", TWO_CALLS)
    guard = Guard.from_file(save("app", rule("quota", id="two", max=9), extends=["org.json"]))
    assert admitted(guard, 3) == 2


def test_a_file_cannot_reset_a_bases_state_by_a_rival_base_or_a_forgetful_store(save):
    save("org", TWO_CALLS)
    save("mine", rule("quota", id="two", max=9))
    assert "both keep state" in refused(save("app", extends=["mine.json", "org.json"]))
    state = {"url": "sqlite:///s.db", "idle_seconds": 1}
    assert "would forget" in refused(save("app", extends=["org.json"], state=state))


def test_a_path_from_the_environment_is_not_shown(save, monkeypatch):
    monkeypatch.setenv("BASE", str(save("heron", NO_DROP)))
    assert "heron" not in str(Guard.from_file(save("app", extends=[{"env": "BASE"}])).status)


def test_a_cycle_and_a_missing_base_are_named(save):
    save("a", extends=["b.json"])
    assert "cycle" in refused(save("b", extends=["a.json"]))
    assert "extends: " in refused(save("c", extends=["nowhere.toml"]))


def test_a_base_of_an_untrusted_file_is_untrusted(save):
    save("org", rule("rewrite", set={"a": 1}))
    assert "untrusted" in refused(PolicyFile(save("app", extends=["org.json"]), trusted=False))
    url = save("app", extends=[{"url": "https://example.org/p"}])
    assert "cannot extend a URL" in refused(PolicyFile(url, trusted=False))


def test_an_untrusted_edit_can_add_a_base_but_not_drop_or_loosen_one(save):
    paths = [save("org", NO_DROP), save("other", rule("denylist", scope="a"))]
    paths.append(save("app", extends=["org.json", "other.json"]))
    trusted = {path: PolicyText.read(path) for path in paths}
    save("org", default="allow")
    save("new", rule("denylist", scope="b"), rule("rewrite", set={"x": 1}))
    save("app", extends=["new.json", "org.json"])
    policy = Policy.from_file(paths[-1], baseline=trusted.__getitem__)
    guard = Guard(policy)
    assert [verdict(guard, tool) for tool in ("drop", "a", "b")] == ["deny"] * 3
    assert guard.check(Call("t")).call.args == {}
    waiting = "; ".join(policy.edit.waiting)
    for phrase in ("removal of the base", "removal of rule 'no-drop'", "new rewrite rule"):
        assert phrase in waiting


def test_a_fork_may_extend_the_base_of_its_parent(save):
    org = save("org", NO_DROP, max_stop_vetoes=5)
    fork = Guard.from_file(org).fork(save("app", rule("ask"), extends=["org.json"]))
    assert (verdict(fork, "drop"), verdict(fork)) == ("deny", "ask")


@pytest.mark.parametrize(
    ("needed", "words"),
    [
        ("acme-clearance>=1.2", "acme-clearance is not installed"),
        ("attrs>=9999", "is installed, but 'attrs>=9999' is needed"),
        ("attrs >= >", "is not a requirement"),
    ],
)
def test_a_missing_package_is_the_only_fault(save, needed, words):
    message = refused(save("app", rule("clearance"), plugins=["Attrs>=20", needed]))
    assert words in message
    assert "unknown kind" not in message


def test_events_name_each_layer_and_its_revision(save):
    save("org", NO_DROP, name="org", revision="7")
    guard = Guard.from_file(save("app", extends=["org.json"], name="payments"))
    events = watch(guard)
    guard.run(Call("t"), lambda: Result("ok"))
    labels = [(each.name, each.revision) for each in events[0].revisions]
    assert labels == [("org", "7"), ("payments", None)]
    assert events[0].revisions == guard.status.layers


def test_the_digest_follows_bases_and_variables(save, monkeypatch):
    def digest(limit, *base_rules):
        monkeypatch.setenv("LIMIT", limit)
        save("org", rule("ask", where("n", "gt", {"env": "LIMIT"})), *base_rules)
        return Policy.from_file(save("app", extends=["org.json"])).digest

    assert digest("1") == digest("1")
    assert len({digest("1"), digest("2"), digest("1", NO_DROP)}) == 3


def test_the_digest_follows_an_included_files_settings(save):
    def digest(most):
        save("shared", max_stop_vetoes=most)
        return Policy.from_file(save("app", include=["shared.json"])).digest

    assert digest(4) != digest(5)
