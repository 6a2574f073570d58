"""Generated lines run in real bash, where every program only records its arguments."""

import itertools
import random
import shlex
import shutil
import subprocess

import pytest

import toolveto
from support import where
from toolveto import Call, Opaque
from toolveto_shell._commands import split_commands

BASH = shutil.which("bash")
STUBS = ("alpha", "beta", "gamma")
# These run their arguments, so they have to be real. All that they can find is the stubs.
WRAPPERS = ("bash", "env", "nice", "timeout", "xargs")
RECORDER = '#!/bin/sh\nIFS="\x1f"\nprintf "%s\\036" "${0##*/}\x1f$*" >> "$RECORD"\n'

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, WRAPPERS)), reason=f"it needs {', '.join(WRAPPERS)}"
)


class Lines:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def fill(self, depth, *templates):
        """A template, with a script for §, command for ©, simple command for ® and word for ¤."""
        makers = {"§": self.script, "©": self.command, "¤": self.word, "®": self.simple}
        return "".join(makers[c](depth - 1) if c in makers else c for c in self.pick(*templates))

    def spell(self, text):
        cut = self.random.randrange(len(text))
        head, tail = text[:cut], text[cut:]
        return self.pick(
            text, text, f"'{text}'", f'{head}"{tail}"', f"{head}\\{tail}", f"{head}\\\n{tail}",
            f"{head}''{tail}", f"$'{head}\\x{ord(tail[0]):x}'{tail[1:]}", f'$"{text}"',
        )  # fmt: skip

    def word(self, depth):
        if depth <= 0 or self.random.random() < 0.6:
            plain = self.spell(self.pick("one", "-rf", "--two", "a#b", "beta"))
            odd = self.pick(
                "x{a,b}", "'$(beta q)'", r'"a \" \$(beta)"', r"\ ", "a\rb", "é", "{}", "''"
            )
            return self.pick(plain, plain, odd)
        escaped = self.simple(depth - 1).replace("\\", "\\\\").replace("`", "\\`")
        return self.fill(
            depth, "$( §\n)", '"$(®)"', f"`{escaped}`", "${u:-$(®)}", "${RECORD#$(®)}",
            "\"${u:-'$(beta q)'}\"", "$((1 + $(®) + 1))", "\"a`gamma`\"", "${u:-`alpha`}",
        )  # fmt: skip

    def simple(self, depth):
        words = [self.word(depth) for _ in range(self.random.randrange(3))]
        if self.random.random() < 0.2:
            words.insert(self.random.randrange(len(words) + 1), self.pick(">out", "2>&1", "<<<x"))
        prefix = self.pick(
            *[""] * 8, "env A=1 ", "nice -n 1 timeout 9 ", "command ", "echo i | xargs "
        )
        return prefix + " ".join([self.spell(self.pick(*STUBS)), *words])

    def command(self, depth):
        if depth <= 0 or self.random.random() < 0.4:
            return self.simple(depth)
        if self.random.random() < 0.2:
            return self.pick("bash -c ", "eval ") + shlex.quote(self.script(depth - 1))
        name = f"f{self.random.randrange(10**9)}"
        return self.fill(
            depth, "( §\n)", "{ §\n}", "if ®; then §\nfi", "for v in ¤ b; do §\ndone",
            "case ¤ in\n(zz|y) ® ;;\n*) §\n;; esac", f"{{ {name}() {{ §\n}}; {name}; }}",
            "{ time ®; }", "[[ ¤ == ¤ ]]", "v=¤", "v=(¤ ¤)", "until ®; do break; done >out",
            "{ ® <<END\n  $(beta h) `gamma h` \\$(alpha)\nEND x\nEND\n}",
            "{ ® <<-'END' | ®\n\t$(beta)'\n\tEND\n}", "{ bash <<'EOS'\n®\nEOS\n}",
            "{ ® <<A <<B\n$(alpha h)\nA\n$(beta h)\nB\n}",
        )  # fmt: skip

    def script(self, depth):
        return self.fill(
            depth + 1, "©", "©; ©", "© && ©", "! © || ©", "© | ©", "©\n©", "© # beta \\\n©"
        )


def is_among(ran, pieces):
    """Whether a piece has this program and, as far as its words are known, these arguments."""
    program, *arguments = ran.split("\x1f")
    calls = [piece.chain[-1] for piece in pieces if piece.chain]
    for call in (each for each in calls if each.name == program):
        words = [operand.word for operand in call.operands]
        flags = [each for each in arguments if each.startswith("--")]
        operands = [each for each in arguments if each and not each.startswith("-")]
        if any(word.computed or word.text == "1" for word in words) or call.maybe_flags:
            return True
        if call.flags.issuperset(flags) and [word.text for word in words if word.text] == operands:
            return True
    return False


def stub_environment(tmp_path):
    programs, record = tmp_path / "bin", tmp_path / "record"
    programs.mkdir()
    for name in STUBS:
        (programs / name).write_text(RECORDER)
        (programs / name).chmod(0o755)
    for name in WRAPPERS:
        (programs / name).symlink_to(shutil.which(name))
    return {"PATH": str(programs), "RECORD": str(record), "HOME": str(tmp_path)}


def test_every_command_that_bash_runs_is_a_piece(tmp_path):
    environment, record = stub_environment(tmp_path), tmp_path / "record"
    compared = 0
    for seed in range(400):
        line = Lines(seed).script(2)
        pieces = split_commands(line, Call("bash"))
        if any(isinstance(piece, Opaque) for piece in pieces):
            continue
        record.write_bytes(b"")
        subprocess.run(
            [BASH, "-c", line], cwd=tmp_path, env=environment, input=b"", capture_output=True
        )
        ran = record.read_bytes().decode().split("\x1e")[:-1]
        assert [each for each in ran if not is_among(each, pieces)] == [], line
        compared += bool(ran)
    # Calling every line opaque would pass the test above.
    assert compared > 340


def generated(rng, depth, leaves, shapes):
    """A shape, with a smaller line for each §, and a quoted one for each ¤."""
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(leaves)
    fill = {"§": str, "¤": shlex.quote}
    return "".join(
        fill[c](generated(rng, depth - 1, leaves, shapes)) if c in fill else c
        for c in rng.choice(shapes)
    )


FLOW = (
    *["§; §", "§ && §"] * 4, "§\n§", "§ || §", "{ §; } | { §; }", "! { §; }", "{ § & wait; }",
    "( § )", "{ §; }", "if §; then §; else §; fi", "if false; then §; fi", "eval ¤", "bash -c ¤",
    "for n in 1 2; do §; done", "case a in b) §;; a) §;; esac", ": $( § )", "trap ¤ EXIT",
)  # fmt: skip
SETS_A_PROGRAM = (
    "p=alpha", "p=beta", "p='gamma one'", "p=", "export p=gamma", "q=beta p=$q", "p+=' two'",
    "p=$(command -v beta)", "p=$(command -v missing)", "p=$(dirname $(command -v beta))/gamma",
    "p=$(basename /a/gamma)", "read p <<<beta", "printf -v p gamma", "unset p", "p[1]=beta",
    "p=beta true", "for p in beta; do :; done", "declare -n r=p; r=gamma", "IFS=m", "true", "false",
    "f() { p=gamma; }", "f", "g() { $p late; }", "g", "p=gamma q=$($p early)",
    "p=beta eval '$p in'",
)  # fmt: skip
USES_A_PROGRAM = ("$p beta", '"$p" one', "env $p alpha", "alpha $p", "${p:-gamma} one", 'eval "$p"')


def test_a_program_that_a_variable_or_a_tool_names_is_a_piece(tmp_path):
    environment, record = stub_environment(tmp_path), tmp_path / "record"
    for name in ("basename", "dirname"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    compared = 0
    for seed in range(1500):
        rng = random.Random(seed)
        middle = generated(rng, 2, SETS_A_PROGRAM + USES_A_PROGRAM * 3, FLOW)
        last = rng.choice(("", f"; {rng.choice(USES_A_PROGRAM)}"))
        line = f"{rng.choice(SETS_A_PROGRAM[:11])}; {middle}{last}"
        pieces = split_commands(line, Call("bash", cwd=tmp_path))
        if any(isinstance(piece, Opaque) for piece in pieces):
            continue
        record.write_bytes(b"")
        # A function that calls itself stops at once.
        limited = environment | {"FUNCNEST": "3"}
        subprocess.run(
            [BASH, "-c", line], cwd=tmp_path, env=limited, input=b"", capture_output=True
        )
        ran = record.read_bytes().decode().split("\x1e")[:-1]
        assert [each for each in ran if not is_among(each, pieces)] == [], line
        compared += bool(ran)
    # Calling every line opaque would pass the test above.
    assert compared > 300


# `probe` records the real path of its operand, and the rule takes it for a program that writes.
PROBE = 'probe() { [ -z "$1" ] || realpath -m -- "$1" >> "$RECORD"; }; export -f probe\n'
MOVES = (
    "cd $TMPDIR", "cd $TMPDIR/old", "cd $TMPDIR/new", "cd $TMPDIR/link", "cd $TMPDIR/new || exit",
    "mkdir $TMPDIR/new", "mkdir -p $TMPDIR/new/a", "mkdir $TMPDIR/old && cd $TMPDIR/old", "cd -",
    "mkdir -p $TMPDIR/new && cd $TMPDIR/new", "d=$(mktemp -d)", "d=$PWD", "d=$TMPDIR/old", "d=a",
    'cd "$d"', 'cd "$(mktemp -d)"', "set -e", "set +e", "true", "false", "cd ~",
)  # fmt: skip
PROBES = ("probe a", "probe ../a", 'probe "$d"', 'probe "$d/a"', 'probe "$d/../a"', "probe $PWD/a")


def test_a_path_that_is_taken_for_scratch_is_in_the_temporary_folder(tmp_path, monkeypatch):
    project, temporary, record = tmp_path / "project", tmp_path / "temporary", tmp_path / "record"
    project.mkdir()
    (temporary / "old").mkdir(parents=True)
    (temporary / "link").symlink_to(project)
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("HOME", str(project))
    outside = where("command", "shell_path", "/**") | {"except_scratch": True}
    rule = toolveto.selector(
        {"scope": "bash", "matcher": [where("command", "shell", "probe"), outside]}
    )
    environment = {"PATH": "/usr/bin:/bin", "RECORD": str(record), "HOME": str(project)}
    compared = 0
    for seed in range(2500):
        rng = random.Random(seed)
        line = f"{generated(rng, 2, MOVES * 2 + PROBES, FLOW)}{rng.choice(('; ', ' && '))}"
        line = f"{rng.choice(MOVES)}; {line}{rng.choice(PROBES)}"
        shutil.rmtree(temporary / "new", ignore_errors=True)
        if rule.selects(Call("bash", {"command": line}, cwd=project)):
            continue
        record.write_text("")
        subprocess.run(
            [BASH, "-c", PROBE + line],
            cwd=project,
            env=environment | {"TMPDIR": str(temporary)},
            input=b"",
            capture_output=True,
        )
        paths = record.read_text().splitlines()
        assert [path for path in paths if not path.startswith(f"{temporary}/")] == [], line
        compared += bool(paths)
    # Taking nothing for scratch would pass the test above.
    assert compared > 100


STATUS_LINES = 600
# Functions are far quicker to start than programs, and a child bash inherits them.
STAND_INS = """
check() { echo ran >> "$RECORD"; return "$CHECK"; }
other() { return "$OTHER"; }
export -f check other
"""
COMMANDS = (
    *["check"] * 8, *["other"] * 3, "true", "false", "exit", "exit 0", "exit 1", "exit $?",
    "set -e", "set -e", "set +e", "set -o pipefail", "set -euo pipefail", "set +o pipefail",
    "((1))", "x=1", "check >out 2>&1", "trap 'exit 0' EXIT", "trap other EXIT", "exec true",
    "check() { true; }", "eval 'set +e'", "set -n", "command exit 0", "time check",
)  # fmt: skip
SHAPES = (
    *["§; §", "§ && §"] * 3, "§\n§", "§ || §", "§ || exit 1", "{ §; } | { §; }", "! { §; }",
    "{ §; } & wait", "( § )", "{ §; }", "{ §; } >out", "{ §; } >no/such", "if §; then §; fi",
    "for v in a b; do §; done", "echo $( § )", "f() { §; }", "bash -c ¤", "bash -ec ¤", "eval ¤",
    "bash -o pipefail -c ¤", "set -e; §; §", "set -o pipefail; check | other",
)  # fmt: skip


def test_a_line_that_proves_a_command_succeeds_only_if_that_ran_and_passed(tmp_path):
    needs = toolveto.selector({"scope": "bash", "matcher": where("command", "shell", "check")})
    record = tmp_path / "record"
    lines = dict.fromkeys(
        generated(random.Random(seed), 3, COMMANDS, SHAPES) for seed in range(STATUS_LINES)
    )
    calls = (Call("bash", {"command": line}) for line in lines)
    proving = [c for c in calls if needs.selects(c, surely=True) and needs.unproved(c) is None]
    succeeded = 0
    for call, check, other in itertools.product(proving, "01", "01"):
        record.write_text("")
        environment = {"PATH": "/usr/bin:/bin", "RECORD": str(record)}
        done = subprocess.run(
            [BASH, "-c", STAND_INS + call.args["command"]],
            cwd=tmp_path,
            env=environment | {"CHECK": check, "OTHER": other},
            input=b"",
            capture_output=True,
        )
        if done.returncode == 0:
            assert (check, bool(record.read_text())) == ("0", True), call.args["command"]
            succeeded += 1
    # Proving nothing would pass the test above.
    assert succeeded > STATUS_LINES // 10
