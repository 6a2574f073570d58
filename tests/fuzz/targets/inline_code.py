"""No code makes a reader fail, hides the command after it, or is permitted by `ls` alone."""

import shlex

from fuzz.judging import judge, text_of

from support import guard_of, rule, where

SEEDS = [
    b"import os as o, subprocess\nfrom pathlib import *\ndef f(a, *b): o.system(f'ls {a}' % b)\n"
    b"for c in ['a', 'b']: f(c); open(Path.home() / c, mode='w'); exec('{0}'.format(c))",
    b"import a, {b as c} from 'fs'; const {exec: d, ...e} = require('child_process');"
    b"['f'].forEach(g => d(`ls ${g}\\x41`, {cwd: a?.['h'] || 'i'})); new j.K().drop({})",
    b'my ($a, @b) = qw(c d); open(my $f, "<", "$ENV{HOME}/a") or die; system @b, `ls $a`;'
    b"unlink <*.a> for @b; eval q(chdir 'a'); A->b({c => 1}); exec <<E;\nls $a\nE\n",
    b"a = \"b#{c}\" + 'd'; Dir.chdir(a) { |e| system(*%w[ls f], chdir: e) }; def g(h) `#{h}` end\n"
    b'Dir["*"].each { |i| File.open(i, "w") }; A::B.drop; eval <<~E\n  g "%s" % a\nE\n',
    b'$a = "b$c" . \'d\'; foreach (["e" => 1] as $f) { @\\system(`ls $f`); } (new A)->b([]);'
    b"function g($h) { include $h; } g(sprintf('%s', $_ENV['HOME'])); exec(<<<E\nls $a\nE);",
    b'/[/"]/ { a = "b" $1; system(sprintf("ls %s", a)); print a, (1 > 2) >> "c" }'
    b'END { while (("ls" | getline d) > 0) getline e[1] < "f"; printf "%s", d | "sh" }',
]
WORDS = [
    *rb"""( ) [ ] { } ' " ` \ ; , . + % $ @ # #{ ${ << => -> :: | > < = * / ~""".split(),
    *b"system eval exec open require import print getline chdir __hole0__".split(),
]
FINDINGS = {
    "a Perl here-document that ends in a variable": b"<<E;\nls $a",
    "a marker that fills the Ruby scanner's buffer": b"x = <<" + b"A" * 1019 + b"\na\n",
}

_PROGRAMS = ("python -c", "node -e", "perl -e", "ruby -e", "php -r", "awk --")
_NO_KEYS = guard_of(
    rule("denylist", where("command", "shell_path", "keys")),
    rule("ask", where("command", "shell_call", "*.drop()")),
)
_ONLY_LS = guard_of(rule("allowlist", where("command", "shell", "ls")), default="deny")


def check(data):
    for program in _PROGRAMS:
        line = f"{program} {shlex.quote(text_of(data))}"
        assert judge(_NO_KEYS, command=f"{line}; cat keys") != "allow"
        assert judge(_ONLY_LS, command=line) != "allow"
