from support import rule, where


def test_show_merges_includes_and_names_each_source(cli, write, policy, config, project):
    own = {"include": [str(project / policy)], "disable": ["trial"], "default": "ask"}
    write(config / "toolveto.toml", "\n".join(f"{key} = {value!r}" for key, value in own.items()))
    write("toolveto.toml", '[[floor]]\nscope = ["bash", "read"]\n')
    first, second = cli("show").out.split("Layer 2: ")
    assert "default  ask" in first
    assert f"big-refund  {project / policy}:8" in first
    assert '{ param_path = "amount", op = "gt", value = 100 }' in first
    assert "\ntrial " not in first
    assert "untrusted" in second
    assert '{ scope = ["bash", "read"] }' in second


def test_values_from_the_environment_are_never_printed(cli, write, monkeypatch):
    secret = "hush" + "-7" * 6
    monkeypatch.setenv("WORD", secret)
    monkeypatch.setenv("WAIT", "4321")
    word = {"env": "WORD"}
    data = {
        "approvals": {"timeout_seconds": {"env": "WAIT"}},
        "rules": [rule("denylist", where("a", "contains", word), reason=word)],
        "floor": [{"scope": word}],
    }
    policy = write("p.json", data)
    for argv in (["show", "-p", policy], ["convert", policy]):
        _, out, err = cli(*argv)
        assert '{ env = "WORD" }' in out
        assert secret not in out + err
        assert "4321" not in out


def test_validate_summarises_a_good_policy_and_opens_nothing(cli, write, project):
    policy = write("p.json", {"rules": [rule("audit", path="audit.jsonl")], "default": "deny"})
    assert cli("validate", policy)[:2] == (
        0,
        f"{project / policy} is valid: 1 rule, default deny.\n",
    )
    assert not (project / "audit.jsonl").exists()


def test_validate_lists_every_fault(cli, write):
    policy = write("p.json", {"rules": [rule("denylst"), rule("denylist", matchr={})]})
    first, second = cli("validate", policy).refusal.splitlines()
    assert "Did you mean 'denylist'?" in first
    assert "Did you mean 'matcher'?" in second
