import json
import tomllib
from pathlib import Path

import pytest

from support import rule, where
from toolveto import Call
from toolveto_common import default_log
from toolveto_common.masking import always_mask_secrets
from toolveto_common.resolution import resolve

INCLUDES = '# Mine.\ninclude = ["policy.toml"]  # Shared.\n'
WIPE = "rm -rf build"


def hooked(command=None, tool="bash", cwd=None, **args):
    args |= {"command": command} if command else {}
    return Call(tool, args, cwd=cwd or Path.cwd(), context={"host": "claude-code"})


def log(call, policy=None):
    """Judge a call as a hook does, which logs it."""
    with resolve(policy).guard() as guard:
        always_mask_secrets(guard)
        with default_log.kept_for(guard):
            return guard.admit(call)


def verdicts(*calls, policy=None):
    with resolve(policy).guard(dry_run=True) as guard:
        return [guard.check(call).verdict for call in calls]


@pytest.fixture
def mine(write, policy):
    return write("mine.toml", INCLUDES)


def test_the_default_pack_gets_a_policy_that_excuses_only_that_call(cli, config, tmp_path):
    push = "git push --force origin topic"
    log(hooked(push, description="Push"))
    seq = cli("audit", "blocked").out.splitlines()[1].split()[0]
    assert cli("except", seq, "--dry-run").status == 0
    assert not (config / "toolveto.toml").exists()
    status, out, err = cli("except", seq, "--reason", "Mine.", "--until", "2999-01-01")
    text = (config / "toolveto.toml").read_text()
    assert (status, text.endswith(out), "still" in err, "has changed" in err) == (
        0,
        True,
        False,
        False,
    )
    others = hooked(f"{push} main"), hooked(f"{push}; git push -f"), hooked(push, cwd=tmp_path)
    assert verdicts(hooked(push, description="Again"), *others) == ["allow", "ask", "ask", "ask"]
    assert verdicts(hooked("cat .env")) == ["deny"]
    assert "already excused" in cli("except", seq).err
    assert (config / "toolveto.toml").read_text() == text


def test_a_file_may_be_written_with_any_content(cli, config):
    def writing(path, content):
        return hooked(tool="write", path=path, file_path=path, content=content)

    log(writing(".env", "A=1"))
    assert "whatever the value of: content" in cli("except", 1).err
    assert verdicts(writing(".env", "B=22"), writing("a/.env", "A=1")) == ["allow", "deny"]


def test_other_values_and_further_arguments_are_not_excused(cli, mine):
    args = {"amount": 250, "order": {"a.b": ["x", "y"]}}
    decision = log(Call("refund", args, user="ann"), mine)
    assert cli("except", decision.id[:-1], "-p", mine).status == 0
    changes = {}, {"amount": 251}, {"order": {"a.b": ["y", "x"]}}, {"force": True}
    calls = [Call("refund", args | change, user="ann") for change in changes]
    assert verdicts(*calls, Call("refund", args, user="bob"), policy=mine) == [
        "allow",
        *["ask"] * 4,
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_file_keeps_its_bytes_mode_and_link(cli, write, policy, encoding, ending):
    before = INCLUDES.replace("\n", ending).rstrip().encode(encoding)
    Path(write("real.toml", before)).chmod(0o664)
    Path("mine.toml").symlink_to("real.toml")
    call = hooked('rm -rf "é\\\'\x1b\x7f\u202e😀"\n[[rules]]')
    log(call, "mine.toml")
    assert cli("except", 1, "-p", "mine.toml").status == 0
    after = Path("real.toml").read_bytes()
    assert after.startswith(before)
    assert after.decode(encoding).replace(ending, "").isprintable()
    assert Path("real.toml").stat().st_mode & 0o777 == 0o664
    assert verdicts(call, policy="mine.toml") == ["allow"]


@pytest.mark.parametrize(
    ("name", "text", "parse"),
    [
        ("a.json", '{\n\t"include": ["policy.toml"]\n}\n', json.loads),
        ("a.toml", 'exceptions = []  # Few.\ninclude = ["policy.toml"]\n', tomllib.loads),
    ],
)
def test_json_and_inline_lists_are_extended(cli, write, policy, name, text, parse):
    log(hooked(WIPE), write(name, text))
    assert cli("except", 1, "-p", name, "--until", "2999-01-01T10:00").status == 0
    [entry] = parse(Path(name).read_text())["exceptions"]
    assert str(entry["until"]).endswith("10:00:00+00:00")
    assert Path(name).read_text().endswith(text[-18:] if name == "a.toml" else "\n\t]\n}\n")
    assert verdicts(hooked(WIPE), policy=name) == ["allow"]


def test_each_asking_rule_is_excepted_and_what_is_left_is_named(cli, write):
    write("base.json", {"rules": [rule("ask", id="theirs")]})
    write("shared.json", {"rules": [rule("ask", id="one"), rule("ask", id="two")]})
    top = write("top.json", {"extends": ["base.json"], "include": ["shared.json"]})
    log(hooked("ls"), top)
    _, out, err = cli("except", 1, "-p", top)
    assert [each["rule"] for each in tomllib.loads(out)["exceptions"]] == ["one", "two"]
    assert "theirs belongs to" in err
    assert "still asks" in err


@pytest.mark.parametrize(
    ("data", "args", "cause"),
    [
        ({"extends": ["policy.toml"]}, {"command": WIPE}, "Whoever keeps that policy"),
        ({"rules": [rule("denylist")]}, {}, "Give it an `unless`"),
        ({"default": "deny"}, {}, "default decided"),
        ({"floor": [{"scope": "read"}]}, {}, "a floor"),
        ({"include": ["toolveto:coding-agent"]}, {"command": "$X"}, "cannot read the call"),
        ({"include": ["policy.toml"]}, {"command": "ls"}, "was allowed"),
        ({"include": ["policy.toml"]}, {"command": WIPE + " a" * 3000}, "only the start"),
        ({"include": ["policy.toml"]}, {"command": f"{WIPE} ghp_{'aB3xZ9' * 6}"}, "masked"),
        ({"include": ["text.json"]}, {"content": "hello"}, "does not keep"),
    ],
)
def test_what_cannot_be_excepted_is_refused(cli, write, policy, data, args, cause):
    write("text.json", {"rules": [rule("denylist", where("content", "contains", "e"))]})
    log(hooked(**args), write("top.json", data))
    assert cause in cli("except", 1, "-p", "top.json").refusal
    assert json.loads(Path("top.json").read_text()) == data


def test_a_secret_in_an_unmasked_log_is_not_copied(cli, write):
    write("shared.json", {"rules": [rule("denylist"), rule("audit", path="log.jsonl")]})
    with resolve(write("top.json", {"include": ["shared.json"]})).guard() as guard:
        guard.admit(Call("send", {"text": "ghp_" + "aB3xZ9" * 6}))
    refusal = cli("except", 1, "-p", "top.json").refusal
    assert "holds a secret" in refusal
    assert "aB3x" not in refusal


def test_bad_ids_dates_and_packs_are_refused(cli, mine):
    log(hooked("git push -f"))
    assert "no decision 2" in cli("except", 2).refusal
    assert "has passed" in cli("except", 1, "--until", "2020-01-01").refusal
    assert "write it as" in cli("except", 1, "--until", "soon").refusal
    assert "is a pack" in cli("except", 1, "-p", "toolveto:coding-agent").refusal
    assert "no rule force-push" in cli("except", 1, "-p", mine).refusal


@pytest.mark.parametrize("edited", [None, "toolveto.toml", "policy.toml"])
def test_trust_is_renewed_only_for_an_unedited_policy(
    cli, write, policy, project, monkeypatch, edited
):
    write("toolveto.toml", INCLUDES.replace("\n", "\r\n"))
    cli("trust")
    log(call := hooked(WIPE))
    if edited:
        write(edited, Path(edited).read_text() + "# An edit.\n")
    monkeypatch.chdir(project.parent)
    assert ("waits for `toolveto trust" in cli("except", 1).err) == bool(edited)
    monkeypatch.chdir(project)
    assert verdicts(call) == ["deny" if edited else "allow"]
    if edited:
        assert "already" in cli("except", 1).err
        assert Path("toolveto.toml").read_text().count("[[exceptions]]") == 1


@pytest.mark.parametrize("has_own", [False, True])
def test_a_project_that_extends_the_users_policy_leaves_it_to_that(cli, write, config, has_own):
    if has_own:
        write(config / "toolveto.toml", 'include = ["toolveto:coding-agent"]\n')
    write("toolveto.toml", text := 'extends = ["toolveto:user"]\n')
    cli("trust")
    log(call := hooked("git push -f"))
    assert f"Added to {config}" in cli("except", 1).err
    assert verdicts(call, hooked("git push -f a")) == ["allow", "ask"]
    assert Path("toolveto.toml").read_text() == text


@pytest.mark.parametrize("is_trusted", [False, True])
def test_the_systems_rules_are_refused_and_others_are_not(cli, write, system_folder, is_trusted):
    write(system_folder / "shared.json", {"rules": [rule("denylist", scope="mail")]})
    write(system_folder / "toolveto.toml", text := 'include = ["shared.json"]\n')
    if is_trusted:
        cli("init")
    log(hooked(tool="mail"))
    log(call := hooked("git push -f"))
    assert "(the system's), and no other layer" in cli("except", 1).refusal
    assert cli("except", 2).status == 0
    assert verdicts(call) == ["allow"]
    assert (system_folder / "toolveto.toml").read_text() == text


def test_a_rule_with_an_any_is_judged_at_the_logged_time(cli, write):
    then = {"call_path": "time", "op": "glob", "value": "2020-*"}
    either = {"any": [then, where("n", "gt", 5), {"call_path": "user", "op": "exists"}]}
    write("shared.json", {"rules": [rule("denylist", either, id="closed", scope="pay")]})
    mine = write("mine.toml", 'include = ["shared.json"]\n')
    with resolve(mine).guard(clock=lambda: 1_600_000_000.0) as guard, default_log.kept_for(guard):
        guard.admit(hooked(tool="pay", n=1, limit=3))
    outcome = cli("except", 1, "-p", mine, "--dry-run")
    assert (outcome.status, 'rule = "closed"' in outcome.out) == (0, True), outcome


def test_a_result_is_traced_to_the_call_in_its_decision(cli):
    with resolve(None).guard() as guard, default_log.kept_for(guard):
        guard.run(hooked("ls"), lambda command: "notes")
    [record] = cli("audit", "query", "--event=result", "--format=jsonl").records
    for wanted in (str(record["seq"]), record["decision_id"]):
        assert "that call was allowed" in cli("except", wanted).refusal
