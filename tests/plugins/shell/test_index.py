"""The index changes no decision, and leaves few rules to judge however many there are."""

import random
import time

import attrs
import pytest
import tomli_w

import toolveto
from toolveto import Call, Guard
from toolveto._matching import index
from toolveto._matching.subject import Subject
from toolveto.testing import check_op

SEED = 1
NAMES = ["src", "Src", "keys", "link", "out", "a.pem", "A.PEM", ".env", ".env.b", "\u212aeys"]
NAMES += ["caf\u00e9", "cafe\u0301", "\u017frc", "a*b", "missing", "loop"]
WILD = ["*", "**", "*.pem", ".env*", "*ey*", "k?ys", "[sk]*", "[!a]rc", "a\\*b", "caf*", "s*c"]
WORDS = ["push", "origin", "main", "add", "run", "test", "get", "pod", "a/b", "./a/b", "~/keys"]
WORDS += ["-f", "--force", "-rf", "-n prod", "--namespace=prod", "-C src", "--odd", "--"]
PROGRAMS = ["git", "git", "rm", "npm", "kubectl", "tool", "mkfs.ext4", "sudo git"]
HOSTS = ["a.test", "b.a.test", "A.TEST.", "10.1.2.3", "0xa.1", "[::1]", "localhost", "b.test"]


def a_glob(pick):
    start = pick.choice(["", "", "./", "./", "../", "~/", "**/", "/C:/"])
    return start + "/".join(pick.choices(NAMES + WILD, k=pick.randint(1, 2)))


def a_path(pick):
    start = pick.choice(["", "", "", "../", "~/", "/C:/", "link/../"])
    return start + "/".join(pick.choices([*NAMES, ".."], k=pick.randint(1, 3)))


def path_test(pick):
    value = [a_glob(pick), *pick.choice([[], [], [a_glob(pick)], ["!" + a_glob(pick)]])]
    return {"value": value, "exact": pick.random() < 0.2, "policy_files": pick.random() < 0.1}


def shell_path_test(pick):
    return {**path_test(pick), "access": pick.choice([["read"], ["write"], ["read", "write"]])}


def a_file_command(pick):
    path = pick.choice([a_path(pick)] * 6 + ["$X/keys", "src/*", "toolveto.toml"])
    forms = ["cat {}", "rm {}", "echo a > {}", "cd src; cat {}", "sudo cp {} out", "tool if={}"]
    return pick.choice(forms).format(path)


def shell_test(pick):
    globs = ["*", "ma*", "*/b", "a/[bc]", "a/../a/b", "$HOME/keys", "push|add", "-n pr*"]
    words = pick.choices(WORDS + globs, k=pick.choice([0, 1, 1, 1, 2, 2, 3]))
    program = pick.choice([*PROGRAMS, "mkfs.*", "python", "cat | tool"])
    return {"value": " ".join([program, *words]), "exact": pick.random() < 0.2}


def a_command(pick):
    computed = ["$X", '"$X"', 'ma"$X"', '-n "$X"', "a/c/../b", "a//b/"]
    words = pick.choices(WORDS + computed, k=pick.randint(0, 4))
    forms = ["{}"] * 5 + ["timeout 5 {}", "sh -c '{}'", "cat | {}", "xargs {}", "$X; {}"]
    forms += ["python -c 'import os; os.system(\"{}\")'"]
    return pick.choice(forms).format(" ".join([pick.choice(PROGRAMS), *words]))


def host_test(pick):
    others = ["*.test", "*.a.test", "private", "10.0.0.0/8", "10.1.2.0/23", "::/0"]
    return {"value": pick.choice(HOSTS + others)}


def a_url(pick):
    forms = ["https://{}/", "{}:80", "git@{}:a", "http://b.test\\@{}", "http://{}%/", "file:{}"]
    return pick.choice(forms).format(pick.choice(HOSTS))


OPS = {
    "path": (path_test, a_path),
    "shell_path": (shell_path_test, a_file_command),
    "shell": (shell_test, a_command),
    "host": (host_test, a_url),
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A session's folder, inside a project, with links in and out."""
    root = tmp_path / "project" / "src"
    for folder in (root / "src", root / "keys", root.parent / "keys", tmp_path / "home" / "keys"):
        folder.mkdir(parents=True)
    (root / "link").symlink_to(tmp_path / "home" / "keys")
    (root / "out").symlink_to("src/missing")
    (root / "loop").symlink_to("loop")
    (root.parent / "link").symlink_to(root / "keys")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return root


def a_rule(pick, op):
    def test(path="a"):
        return {"param_path": path, "op": op, **OPS[op][0](pick)}

    shapes = [
        lambda: {"matcher": test()},
        lambda: {"matcher": test(), "unless": test()},
        lambda: {"matcher": [test(), test("b")]},
        lambda: {"matcher": {"any": [test(), [test(), test()]]}},
        lambda: {"matcher": {"any": [test(), test("b")]}},
        lambda: {"matcher": {"any": [test(), {"param_path": "b", "op": "exists"}]}},
    ]
    return {"scope": "tool", **pick.choices(shapes, [12, 3, 2, 2, 2, 1])[0]()}


def a_call(pick, op, root):
    def value():
        make = OPS[op][1]
        odd = pick.choice([None, 7, "a\0", [make(pick), make(pick)], [make(pick), make(pick)]])
        return odd if pick.random() < 0.15 else make(pick)

    args = {"a": value(), **({"b": value()} if pick.random() < 0.2 else {})}
    return Call("tool", args, cwd=root, context=pick.choice([{}, {"other_cwds": [f"{root}/src"]}]))


def outcome(guard, call):
    decision = guard.check(call)
    return decision.verdict, decision.rule, decision.reason, decision.asks, decision.failed


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("kinds", [["ask"], ["allowlist"], ["denylist", "ask", "allowlist"]])
def test_a_guard_decides_as_it_would_with_no_index(op, kinds, project, monkeypatch):
    pick = random.Random(f"{op} {kinds} {SEED}")
    rules = [{"kind": pick.choice(kinds), **a_rule(pick, op)} for _ in range(20)]
    file = project.parent / "toolveto.toml"
    default = "deny" if "allowlist" in kinds else "allow"
    file.write_text(tomli_w.dumps({"default": default, "rules": rules}), "utf-8")
    indexed = Guard.from_file(file)
    with monkeypatch.context() as patch:
        patch.setattr(index, "_telling_tests", lambda tests, uses: ())
        scanning = Guard.from_file(file)
    seen = set()
    for call in (a_call(pick, op, project) for _ in range(25)):
        expected = outcome(scanning, call)
        assert outcome(indexed, call) == expected, call
        seen.add(expected[:2])
    assert len(seen) > 1


@pytest.mark.parametrize("op", OPS)
def test_a_shortlist_has_every_op_that_does_not_say_no(op, project):
    pick = random.Random(f"{op} {SEED}")
    tables = [{"param_path": "a", "op": op, **OPS[op][0](pick)} for _ in range(80)]
    selectors = [toolveto.selector({"scope": "tool", "matcher": each}) for each in tables]
    filed = index.Index((each, each) for each in selectors)
    matched = left_out = 0
    for call in (a_call(pick, op, project) for _ in range(50)):
        subject = Subject(call)
        kept = set(filed.candidates(subject))
        for table, each in zip(tables, selectors, strict=True):
            applies = bool(each.match(subject) or each.cover(subject))
            assert each in kept or not applies, (table, call)
            matched, left_out = matched + applies, left_out + (each not in kept)
    assert matched > 20
    assert left_out > 1000


@pytest.mark.parametrize(
    ("op", "value", "text"),
    [
        ("path", "./services/s{}/keys", "services/s27/keys/a"),
        ("path", "*.x{}", "src/a.x27"),
        ("path", "**/s{}/key.pem", "a/s27/key.pem"),
        ("path", "./src/**/*part{}-*", "src/a/apart27-b"),
        ("shell_path", "~/keys/k{}", "cat ~/keys/k27 | wc"),
        ("host", "*.t{}.example.org", "https://a.t27.example.org/"),
        ("host", "10.{}.0.0/16", "http://10.27.0.1/"),
        ("shell", "git push origin b{}", "sudo git push origin b27"),
        ("shell", "tool s{}", "tool s27 $FILE"),
        ("shell", "tool run --f{}", "tool run --f27"),
        ("shell", "kubectl delete -n t{}", "kubectl delete pod a -n t27"),
        ("shell", "rm -r /data/d{}/*", "rm -rf /data/d27/a"),
        ("shell", "t{}-* run", "t27-admin run"),
    ],
)
def test_only_the_rule_that_matches_is_left_to_judge(op, value, text, project):
    def matcher(number):
        test = {"param_path": "a", "op": op, "value": value.format(number)}
        return {"any": [test, {**test, "param_path": "b"}]} if number % 2 else test

    selectors = [toolveto.selector({"scope": "*", "matcher": matcher(n)}) for n in range(40)]
    filed = index.Index((each, number) for number, each in enumerate(selectors))
    assert filed.candidates(Subject(Call("tool", {"a": text}, cwd=project))) == (27,)


@pytest.mark.parametrize(("op", "form"), [("path", "{}"), ("shell_path", "cat {}")])
@pytest.mark.parametrize(
    ("value", "path"),
    [
        ("./link", "~/keys/a"),  # The glob's folder is a link.
        ("~/keys", "link/a"),  # The path is.
        ("./keys", "../keys/a"),  # The folder of the project around the session's.
        ("./link/a", "keys/a"),  # A link in that project.
        ("/C:/*.pem", "/C:/A.PEM"),
        ("/C:/*/src/keys", "/C:/a/\u017frc/keys"),  # A letter that only a regex takes for an s.
    ],
)
def test_a_rule_is_found_by_each_spelling_of_its_file(op, form, value, path, project):
    tests = [{"param_path": "a", "op": op, "value": each} for each in ("./other", value)]
    rules = [{"kind": "denylist", "scope": "*", "matcher": test} for test in tests]
    file = project.parent / "toolveto.toml"
    file.write_text(tomli_w.dumps({"rules": rules}), "utf-8")
    decision = Guard.from_file(file).check(Call("tool", {"a": form.format(path)}, cwd=project))
    assert (decision.verdict, decision.failed) == ("deny", False)


def test_a_folder_that_becomes_a_link_is_found_by_its_target_a_second_later(project, monkeypatch):
    tests = [{"param_path": "a", "op": "path", "value": each} for each in ("./a/b", "./c")]
    rules = [{"kind": "denylist", "scope": "*", "matcher": test} for test in tests]
    guard, call = Guard.from_dict({"rules": rules}), Call("read", {"a": "keys/b"}, cwd=project)
    assert guard.check(call).verdict == "allow"
    (project / "a").symlink_to("keys")
    later = time.monotonic() + 1.1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert guard.check(call).verdict == "deny"


def test_the_kit_finds_keys_that_fail_only_among_other_rules():
    @toolveto.op("test-first-only")
    @attrs.frozen
    class FirstOnly:
        value: str

        def matches(self, piece, call, permitting):
            return piece == self.value

        @classmethod
        def shortlist(cls, ops):
            keys = toolveto.KeyIndex((at, [ops[0].value]) for at in range(len(ops)))
            return lambda piece, call: keys.find([str(piece)])

    test = {"op": "test-first-only", "value": "a"}
    check_op(test, matches=["a"])
    with pytest.raises(toolveto.testing.ContractError, match="shortlist leaves out"):
        check_op(test, matches=["a"], neighbours=[{"value": "b"}])


@pytest.mark.parametrize(
    "look_up", [lambda piece, call: 1 / 0, lambda piece: [9], lambda piece: 0, lambda: None]
)
def test_a_faulty_shortlist_skips_no_rule(look_up):
    @toolveto.op("test-faulty-keys")
    @attrs.frozen
    class FaultyKeys:
        value: str

        def matches(self, piece, call, permitting):
            return piece == self.value

        @classmethod
        def shortlist(cls, ops):
            return look_up

    tests = [{"param_path": "a", "op": "test-faulty-keys", "value": each} for each in "xy"]
    rules = [{"kind": "denylist", "scope": "*", "matcher": test} for test in tests]
    guard = Guard.from_dict({"rules": rules})
    verdicts = [guard.check(Call("tool", {"a": each})).verdict for each in "xyz"]
    assert verdicts == ["deny", "deny", "allow"]
