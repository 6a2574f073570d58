import re
import tomllib

import attrs
import pytest

import toolveto
from support import ROOT, guard_of, refusal, rule, verdict, where
from toolveto import Allow, Call, Guard, Result


def run(guard, tool, result=None, session="s", **args):
    guard.run(Call(tool, args, session=session), lambda **_: result)


def result_is(path, value):
    return {"result_path": path, "op": "equals", "value": value}


@pytest.mark.parametrize("order", [("crm:find", "webfetch"), ("webfetch", "crm:find")])
def test_sending_needs_a_person_after_private_data_and_untrusted_content(order):
    guard = Guard.from_file(ROOT / "examples" / "private-data-flow.toml")
    run(guard, order[0], n=1)
    run(guard, order[1], session="other")
    assert verdict(guard, "mail:send") == "allow"
    run(guard, order[1], Result(error="It can carry text too."), n=2)
    decision = guard.check(Call("mail:send", session="s"))
    assert (decision.verdict, verdict(guard, "read")) == ("ask", "allow")
    assert f"{order[0]}(n=1)" in decision.reason
    assert f"{order[1]}(n=2)" in decision.reason
    assert guard.check(Call("mail:send")).verdict == "deny"
    guard.forget_session("s")
    assert verdict(guard, "mail:send") == "allow"


def test_a_flow_can_read_results_and_ignores_calls_that_did_not_run():
    after = {"scope": "read", "matcher": result_is("label", "secret")}
    denied = rule("denylist", where("path", "equals", "no"), scope="read")
    guard = guard_of(rule("flow", scope="send", after=after), denied, rule("dlp", detect="email"))
    run(guard, "read", {"label": "public"})
    run(guard, "read", {"label": "secret"}, path="no")
    assert verdict(guard, "send") == "allow"
    run(guard, "read", '{"label": "secret"}', path="pat@example.org")
    decision = guard.check(Call("send", session="s"))
    assert (decision.verdict, "pat@" in decision.reason) == ("deny", False)


def test_read_before_edit():
    guard = guard_of(rule("requires", scope="edit", first="read", same="path"))
    run(guard, "read", path=["a", "b"])
    run(guard, "read", Result(error="gone"), path="c")
    run(guard, "read", session="other", path="d")
    run(guard, "read")
    paths = ["a", ["a", "b"], ["a", "c"], "c", "d", None, []]
    assert [verdict(guard, "edit", path=each) for each in paths] == ["allow"] * 2 + ["deny"] * 5
    assert "call to read, with the same path" in guard.check(Call("edit", session="s")).reason


@pytest.mark.parametrize(
    "tests",
    [{"matcher": result_is("cabin", "economy")}, {"unless": result_is("cabin", "basic")}],
    ids=["matcher", "unless"],
)
def test_the_latest_call_counts(tests):
    guard = guard_of(rule("requires", scope="change", first={"scope": "get", **tests}, same="id"))
    found = []
    for reservation, cabin in [(1, "economy"), (2, "basic"), (1, "basic"), (1, "economy")]:
        run(guard, "get", {"cabin": cabin}, id=reservation)
        found.append(verdict(guard, "change", id="1"))
    assert found == ["allow", "allow", "deny", "allow"]


def test_a_requirement_is_checked_again_after_a_wait():
    def approver(_):
        run(guard, "get", {"ok": False})
        return Allow()

    first = {"scope": "get", "matcher": result_is("ok", True)}
    rules = rule("requires", scope="go", first=first), rule("ask", scope="go")
    guard = guard_of(*rules, approver=approver)
    run(guard, "get", {"ok": True})
    assert guard.admit(Call("go", session="s")).verdict == "deny"


def test_a_requirement_can_ask_instead():
    guard = guard_of(
        rule("requires", scope="go", first="get", action="ask"), approver=lambda _: Allow()
    )
    assert (verdict(guard, "go"), guard.admit(Call("go", session="s")).verdict) == ("ask", "allow")


PYTEST = {"scope": "bash", "matcher": where("command", "shell", "pytest")}


@pytest.mark.parametrize(
    ("steps", "may_stop"),
    [
        ([], True),
        (["ls"], True),
        (["edit"], False),
        (["edit", "cd app && uv run pytest -q"], True),
        (["edit", "pytest", "ls"], True),
        (["pytest", "edit"], False),
        (["edit", "pytest --fail"], False),
        (["edit", "pytest", "pytest --fail"], False),
        (["edit", "pytest --fail", "pytest"], True),
        (["edit", "pytest", "pytest | grep --fail", "ls --fail"], True),
        (["edit", "echo pytest"], False),
        (["edit", "$RUNNER"], False),
    ],
)
def test_tests_must_pass_after_the_last_edit(steps, may_stop):
    guard = guard_of({"kind": "stop-gate", "needs": PYTEST, "since": {"scope": "edit"}})
    for step in steps:
        result = Result(error="1 failed" if "--fail" in step else None)
        run(guard, "edit" if step == "edit" else "bash", result, command=step)
    decision = guard.stop(session="s")
    assert (decision.verdict == "allow", "pytest" not in decision.reason) == (may_stop, may_stop)


def lines(text):
    return [line.strip().replace("⏎", "\n") for line in re.split(" ¦ |\n", text.strip())]


PROOFS = lines(r"""
    pytest ¦ pytest⏎ ¦ pytest; ¦ cd app && uv run pytest -q ¦ pytest && echo ok ¦ cd app; pytest
    pytest 2>&1 > log ¦ bash -c 'pytest' ¦ bash -lc 'cd a && pytest' ¦ pytest &&⏎ls ¦ (cd a; pytest)
    set -o pipefail; pytest | tail ¦ set -euo pipefail⏎pytest 2>&1 | tee log⏎ls ¦ time pytest
    set -e; pytest; ls ¦ bash -ec 'pytest; ls' ¦ bash -o pipefail -c 'pytest | tail' ¦ exec pytest
    pytest || exit 1; ls ¦ pytest || { echo failed; exit 1; } ¦ cd a || exit; pytest ¦ yes | pytest
    pytest; exit $? ¦ { pytest; } > log ¦ python -m pytest -k 'a or b' -rfh --cov ¦ ls & pytest
    source .venv/bin/activate && pytest ¦ eval "$(conda hook)"; pytest ¦ .venv/bin/pytest -vv
    CI=1 timeout 60 env A=1 pytest ¦ docker compose exec -T web pytest ¦ ssh box 'cd a && pytest'
    trap 'rm -r tmp' EXIT; pytest ¦ pytest --version; pytest ¦ pytest -n $(nproc) # all; of | them
    if [ -f a ]; then rm a; fi; pytest ¦ conda run --no-capture-output pytest tests
    coverage run -m pytest ¦ python -m coverage run --source app --branch -m pytest -q
    docker compose run --rm app pytest ¦ docker compose -f ci.yml run -T -e A=1 app sh -c pytest
    pytest -o addopts= ¦ pytest -o addopts=--cov
""")
NO_PROOFS = lines(r"""
    pytest || true ¦ true || pytest ¦ ! pytest ¦ pytest & ¦ pytest | tail ¦ pytest; ls ¦ pytest⏎ls
    exit 0; pytest ¦ [ -f a ] || exit 0; pytest ¦ exec true; pytest ¦ if pytest; then ls; fi
    echo $(pytest) ¦ echo `pytest` ¦ cat <(pytest) ¦ f() { pytest; } ¦ pytest() { :; }; pytest
    pytest && echo ok || echo no ¦ pytest; ((1)) ¦ coproc pytest ¦ pytest & wait ¦ (pytest; ls)
    while false; do pytest; done ¦ case a in b) pytest;; esac ¦ trap 'exit 0' EXIT; pytest
    set -e; pytest && echo ok; ls ¦ set -e; set +e; pytest; ls ¦ (set -e); pytest; ls
    set -e; (pytest; ls) && ls ¦ set -e; pytest | tail ¦ ls || set -o pipefail; pytest | tail
    set -o pipefail; bash -c 'pytest | tail' ¦ set -n; pytest ¦ bash +e -c 'pytest; ls'
    pytest --version ¦ pytest -V ¦ pytest --help ¦ pytest -h ¦ pytest --collect-only ¦ pytest --co
    python -m pytest --fixtures ¦ pytest --setup-plan ¦ PYTEST_ADDOPTS=--co pytest ¦ pytest $ARGS
    export PYTEST_ADDOPTS='-q --co'; pytest ¦ uv run --help pytest ¦ uv run --odd echo pytest
    pytest -o addopts=--co ¦ pytest --override-ini='addopts=-q --collect-only'
    bash -c pytest || true ¦ bash -c 'pytest; ls' ¦ bash -n -c pytest ¦ bash <<E⏎cat⏎pytest⏎E
    ls | xargs -r pytest ¦ find . -name a -exec pytest {} \; ¦ watch pytest ¦ setsid pytest
    trap pytest EXIT ¦ sudo -b pytest ¦ ssh -f box pytest ¦ docker exec -d box pytest
""")


@pytest.fixture(scope="module")
def documented_gate():
    page = (ROOT / "docs/reference/rules/flow.md").read_text("utf-8")
    return Guard.from_dict(tomllib.loads(re.findall(r"(?s)```toml\n(.*?)```", page)[-1]))


def objection(guard, command, **args):
    """Why the run may not stop after an edit and this command, or None."""
    guard.forget_session("s")
    run(guard, "edit")
    run(guard, "bash", command=command, **args)
    decision = guard.stop(session="s")
    return decision.reason if decision.verdict == "deny" else None


@pytest.mark.parametrize("command", [*PROOFS, ["pytest", "-q"], ["bash", "-c", "pytest"]], ids=str)
def test_a_line_whose_success_proves_the_tests_opens_the_gate(documented_gate, command):
    assert objection(documented_gate, command) is None


@pytest.mark.parametrize("command", [*NO_PROOFS, ["pytest", "--co"], ["ls -l", "pytest"]], ids=str)
def test_a_line_that_proves_nothing_leaves_it_shut_and_is_told_why(documented_gate, command):
    assert "The last run did not count: " in objection(documented_gate, command)


@pytest.mark.parametrize(
    ("command", "advice"),
    [("pytest | tail", "set -o pipefail"), ("pytest --co", "--co,"), ("setsid pytest", "setsid")],
)
def test_the_advice_follows_the_policys_own_reason(documented_gate, command, advice):
    reason = objection(documented_gate, command)
    assert (reason.startswith("Run pytest"), advice in reason) == (True, True)


@pytest.mark.parametrize(
    "args", [{"run_in_background": True}, {"is_background": True}, {"mode": "async"}], ids=str
)
def test_a_run_that_the_host_puts_in_the_background_proves_nothing(documented_gate, args):
    assert "foreground" in objection(documented_gate, "pytest", **args)
    assert objection(documented_gate, "pytest", **dict.fromkeys(args, False)) is None


@pytest.mark.parametrize(
    ("value", "counts", "idles"),
    [
        ("npm test", "npm t -- --ci", "npm test -- --listTests"),
        ("npm test", "npm run test", "npm run test --if-present"),
        ("npm run test", "npm t", "npm t -- --listTests"),
        ("yarn test", "yarn run test", "yarn run test --listTests"),
        ("jest", "npx jest --verbose", "npx jest --showConfig"),
        ("vitest", "vitest run", "vitest list"),
        ("cargo test", "cargo test -- --nocapture", "cargo test --no-run"),
        ("go test", "go test -count=1 -v ./...", "go test -count 0 ./..."),
        ("go test", "go test -run Cart ./...", "go test -list . ./..."),
        ("make test", "make -j4 -s test", "make -sn test"),
        ("mvn verify", "mvn verify -Pthings -DskipTests=false", "mvn verify -DskipTests"),
        ("gradlew build", "./gradlew build -x lint", "./gradlew build -x test"),
        ("tox", "tox -e py", "tox --notest"),
        ("rspec", "bundle exec rspec", "bundle exec rspec --dry-run"),
        ("./check", "./check", "./check --help"),
        ("npm publish --dry-run", "npm publish --dry-run", "npm publish --dry-run -h"),
    ],
)
def test_a_runner_that_is_told_not_to_work_proves_nothing(value, counts, idles):
    needs = {"scope": "bash", "matcher": where("command", "shell", value)}
    guard = guard_of({"kind": "stop-gate", "needs": needs})
    assert objection(guard, counts) is None
    assert "without doing its work" in objection(guard, idles)


@pytest.mark.parametrize(
    ("value", "command", "advice"),
    [
        ("pytest", "docker compose run -d app pytest", "docker can succeed"),
        ("pytest", "docker compose run --entrypoint echo app pytest", "docker can succeed"),
        ("pytest", "coverage run -m pytest --co", "--co,"),
        ("pytest", "docker run image pytest", "does not count if a script"),
        ("pytest", "./ci.sh pytest", "does not count if a script"),
        ("npm test", "npm run deploy test", "does not count if a script"),
        ("npm test", "npm run test:lint", "does not count if a script"),
        ("bun test", "bun run test", "does not count if a script"),
    ],
)
def test_a_command_that_only_looks_like_the_needed_one_is_told_why(value, command, advice):
    needs = {"scope": "bash", "matcher": where("command", "shell", value)}
    assert advice in objection(guard_of({"kind": "stop-gate", "needs": needs}), command)


def test_an_excused_command_is_no_proof_for_one_whose_status_is_lost():
    needs = PYTEST | {"unless": where("command", "shell", "pytest docs")}
    guard = guard_of({"kind": "stop-gate", "needs": needs})
    assert objection(guard, "pytest; pytest docs")
    assert objection(guard, "pytest docs; pytest") is None


@pytest.mark.parametrize("call_ids", [("a", "b"), (None, None)])
def test_a_run_that_began_before_the_last_change_does_not_count(call_ids):
    guard = guard_of({"kind": "stop-gate", "needs": PYTEST, "since": "edit"})
    early, late = (Call("bash", {"command": "pytest"}, session="s", id=each) for each in call_ids)
    running = guard.admit(early)
    run(guard, "edit")
    guard.finish(running, Result("3 passed"))
    assert "began before the last change" in guard.stop("s").reason
    guard.finish(guard.admit(late), Result("3 passed"))
    assert guard.stop("s").verdict == "allow"


def test_a_run_that_never_ends_costs_at_most_one_more(documented_gate):
    documented_gate.admit(Call("bash", {"command": "pytest"}, session="never"))
    found = []
    for _ in range(3):
        for tool, args in [("edit", {}), ("bash", {"command": "pytest"})]:
            documented_gate.run(Call(tool, args, session="never"), lambda **_: "")
        found.append(documented_gate.stop("never").verdict)
    assert found == ["deny", "allow", "allow"]


def test_a_required_command_counts_only_if_its_latest_run_is_proved_to_pass():
    guard = guard_of(rule("requires", scope="push", first=PYTEST))
    for command in ["pytest &", "! pytest", "pytest --co", "pytest || true", "pytest | pytest -h"]:
        run(guard, "bash", command=command)
        assert verdict(guard, "push") == "deny", command
    assert "did not count" in guard.check(Call("push", session="s")).reason
    found = []
    for command, error in [("pytest", None), ("pytest --co", "no tests"), ("pytest", "1 failed")]:
        run(guard, "bash", Result(error=error), command=command)
        found.append(verdict(guard, "push"))
    assert found == ["allow", "allow", "deny"]


def test_a_required_command_beside_others_gives_nothing_but_its_failure_takes_back():
    guard = guard_of(rule("requires", scope="push", first=PYTEST))
    for command, advice in [("cd app && pytest", "Run it alone"), ("pytest | tail", "pipefail")]:
        run(guard, "bash", command=command)
        assert advice in guard.check(Call("push", session="s")).reason
    run(guard, "bash", command="pytest")
    run(guard, "bash", command="cd app && pytest")
    assert verdict(guard, "push") == "allow"
    run(guard, "bash", Result(error="1 failed"), command="cd app && pytest")
    assert verdict(guard, "push") == "deny"


@pytest.mark.parametrize("others", [999, 1000, 5000])
def test_a_call_with_many_values_still_takes_a_requirement_back(others):
    first = {"scope": "get", "matcher": result_is("ok", True)}
    guard = guard_of(rule("requires", scope="go", first=first, same="id"))
    found = []
    for ok, ids in [(True, "a"), (False, [*range(others), "a"]), (True, "a"), (False, ["a", {}])]:
        run(guard, "get", {"ok": ok}, id=ids)
        found.append(verdict(guard, "go", id="a"))
    assert found == ["allow", "deny"] * 2


def test_another_partys_op_can_say_what_is_unproved(monkeypatch):
    @attrs.frozen
    class Job:
        value: tuple[str, ...]

        def matches(self, piece, call, permitting):
            return piece in self.value

        def unproved(self, piece, call):
            return None if call.args.get("wait") else "it was only queued. Set wait"

    monkeypatch.setattr(toolveto.catalog.ops, "load", lambda name: Job)
    guard = guard_of(
        {"kind": "stop-gate", "needs": {"scope": "*", "matcher": where("command", "job", "test")}}
    )
    assert "only queued" in objection(guard, "test")
    assert objection(guard, "test", wait=True) is None


def test_without_since_the_need_must_be_met_once_and_its_result_must_qualify():
    guard = guard_of(
        {"kind": "stop-gate", "needs": {"scope": "t", "matcher": result_is("*", "ok")}}
    )
    found = []
    for result in (["ok", "failed"], ["ok", "ok"]):
        run(guard, "t", result)
        found.append(guard.stop(session="s").verdict)
    assert found == ["deny", "allow"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (rule("flow", after=[]), "'after'"),
        (rule("flow", after=[{"matcher": where("a", "equals", 1)}]), "after[1].scope: is missing"),
        (rule("requires", first={"scope": "a", "matchr": {}}), "Did you mean 'matcher'"),
        ({"kind": "stop-gate", "since": "edit"}, "needs: is missing"),
    ],
)
def test_bad_settings_are_refused(table, words):
    assert words in refusal(table)


def test_a_flow_is_checked_again_after_a_wait():
    rules = rule("flow", scope="send", after="read"), rule("ask", scope="send")
    guard = guard_of(*rules, approver=lambda _: run(guard, "read") or Allow())
    assert guard.admit(Call("send", session="s")).verdict == "deny"


def test_a_withheld_result_satisfies_nothing_but_still_restricts():
    first = {"scope": "get", "matcher": result_is("ok", True)}
    gate = {"kind": "stop-gate", "needs": "test", "since": "edit"}
    guard = guard_of(gate, rule("requires", scope="go", first=first))
    run(guard, "get", {"ok": True})
    guard.add("post_tool", "withhold", lambda result: False)
    for tool in ("edit", "test", "get"):
        run(guard, tool, {"ok": False})
    assert (guard.stop("s").verdict, verdict(guard, "go")) == ("deny", "deny")


def test_the_same_path_means_the_same_file():
    guard = guard_of(rule("requires", scope="edit", first="read", same="path"))
    guard.run(Call("read", {"path": "./a.py"}, session="s", cwd="/one"), lambda path: "")
    edits = [("a.py", "/one"), ("/one/a.py", "/two"), ("a.py", "/two")]
    found = [guard.check(Call("edit", {"path": p}, session="s", cwd=c)).verdict for p, c in edits]
    assert found == ["allow", "allow", "deny"]
