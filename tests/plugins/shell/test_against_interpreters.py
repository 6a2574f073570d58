"""Inline code runs in real bash and interpreters, where each program records its arguments."""

import itertools
import shlex
import shutil
import subprocess
import sys

import pytest

from toolveto import Call
from toolveto_shell.analysis import Command, split_commands

RECORDER = '#!/bin/sh\nIFS="\x1f"\nprintf "%s\\036" "${0##*/}\x1f$*" >> "$RECORD"\n'

# For each interpreter: its flag, what starts its code, ways to write a line, and ways to run the §.
LANGUAGES = {
    "python": (
        "-c",
        "import os, shlex, subprocess as sp; from os import popen as p; w = 'one'; ",
        ["'alpha one'", "'al' 'pha \\x41'", "f'alpha {w}'", "'alpha %s %s' % (w, 2)",
         "'{} {a}'.format('alpha', a=w)", "' '.join(['alpha', w])",
         "'alpha ' + shlex.quote('a b')"],
        ["os.system(§)", "p(§).read()", "sp.run(§, shell=True)", "sp.call(shlex.split(§))",
         "sp.run(['sh', '-c', §])", "[os.system(c) for c in [§, 'beta']]",
         "c = §; exec('os.system(c)')",
         "(lambda c: os.system(c))(§)", "print(§)", "sp.run(['beta', §])"],
    ),
    "node": (
        "-e",
        "const cp = require('child_process'), {execSync: x} = cp, w = 'one'; ",
        ["'alpha one'", "'al' + \"pha \\u0041\"", "`alpha ${w}`", "['alpha', w].join(' ')"],
        ["cp.execSync(§)", "x(§, {stdio: 'ignore'})", "cp.spawnSync(§, {shell: true})",
         "cp.execFileSync('beta', ['a b', §])", "[§, 'beta'].forEach(c => x(c))",
         "f(§); function f(c) { x(c) }", "console.log(§)", "const c = §; eval('x(c)')"],
    ),
    "perl": (
        "-e",
        "my $w = 'one'; ",
        ["'alpha one'", '"al" . "pha \\x41"', '"alpha $w ${w}s"', "q{alpha a}",
         "sprintf('alpha %s', $w)"],
        ["system(§)", "exec(§)", "my $c = §; `$c`", "my $c = §; qx{$c b}", "system 'beta', §",
         "open(my $f, '-|', §); <$f>", "open(F, § . ' |'); <F>", "system($_) for (§, 'beta')",
         "my @c = ('beta', §); system @c", "print(§)"],
    ),
    "ruby": (
        "-e",
        "w = 'one'; ",
        ["'alpha one'", '"al" + "pha \\x41"', '"alpha #{w}"', "%q(alpha a)", "('alpha %s' % w)"],
        ["system(§)", "exec §", "c = §; `#{c}`", "c = §; %x(#{c} b)", "system('beta', §)",
         "IO.popen(§).read", "[§, 'beta'].each { |c| system c }", "puts §",
         "def f(c) system(c) end; f(§)"],
    ),
    "php": (
        "-r",
        "$w = 'one'; ",
        ["'alpha one'", '"al" . "pha \\x41"', '"alpha $w {$w}s"', "implode(' ', ['alpha', $w])"],
        ["system(§);", "exec(§, $out);", "$c = §; `$c b`;", "pclose(popen(§, 'r'));", "echo §;",
         "foreach ([§, 'beta'] as $c) { shell_exec($c); }"],
    ),
    "awk": (
        "",
        'BEGIN { w = "one" } ',
        ['"alpha one"', '"al" "pha \\101"', '"alpha " w', 'sprintf("alpha %s", w)'],
        ["BEGIN { system(§) }", "BEGIN { (§) | getline }",
         "BEGIN { c = §; c | getline a; close(c) }",
         'BEGIN { printf "" | (§) }', 'BEGIN { print § | "sh" }', "BEGIN { print § }"],
    ),
}  # fmt: skip


def ways_to_give(program, flag, code):
    yield f"{program} {flag} {shlex.quote(code)}"
    if program != "awk":
        code = f"<?php {code}" if program == "php" else code
        yield f"{program} <<'END'\n{code}\nEND"
        yield f"{program} <<< {shlex.quote(code)}"
        yield f"echo {shlex.quote(code)} | {program}"
        yield f"printf '%s\\n' {shlex.quote(code)} | {program}"
        yield f"cat <<'END' | {program}\n{code}\nEND"


@pytest.mark.parametrize("program", LANGUAGES)
def test_the_commands_found_are_those_that_run(program, tmp_path):
    real = {name: shutil.which(name) for name in ("bash", "sh", "cat", program)}
    real["python"] = sys.executable
    if not all(real.values()):
        pytest.skip(f"it needs bash and {program}")
    for name, path in real.items():
        (tmp_path / name).symlink_to(path)
    for name in ("alpha", "beta"):
        (tmp_path / name).write_text(RECORDER)
        (tmp_path / name).chmod(0o755)
    record = tmp_path / "record"
    environment = {"PATH": str(tmp_path), "HOME": str(tmp_path), "RECORD": str(record)}
    flag, start, texts, runners = LANGUAGES[program]
    seen = 0
    for turn, (runner, text) in enumerate(itertools.product(runners, texts)):
        lines = list(ways_to_give(program, flag, start + runner.replace("§", text)))
        line = lines[turn % len(lines)]
        record.write_text("")
        subprocess.run(
            [real["bash"], "-c", line], cwd=tmp_path, env=environment, timeout=60, check=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
        )  # fmt: skip
        entries = record.read_text().split("\x1e")[:-1]
        ran = {tuple(each.removesuffix("\x1f").split("\x1f")) for each in entries}
        pieces = split_commands(line, Call("bash", cwd=str(tmp_path)))
        assert all(isinstance(piece, Command) for piece in pieces), line
        found = {tuple(word.text for word in piece.chain[-1].words) for piece in pieces}
        assert {words for words in found if words[0] in ("alpha", "beta")} == ran, line
        seen += len(ran)
    assert seen
