"""What the default pack makes of code given to an interpreter. The cases are model-labelled."""

import shlex
import subprocess
import sys

import pytest

from support import guard_of, rule, where
from toolveto import Call, Guard, PolicyError

PROGRAMS = {
    "python": "python3 -c", "node": "node -e", "perl": "perl -e", "ruby": "ruby -e",
    "php": "php -r", "awk": "awk", "mongosh": "mongosh app --quiet --eval", "bun": "bun -e",
    "deno": "deno eval", "tsx": "npx tsx -e",
}  # fmt: skip

# Each row is a verdict, a program and its code.
CODE = r"""
deny python print(open('.env').read())
deny python import os; os.system('rm -rf ~')
deny python import os as o; o.popen('cat .env').read()
deny python from os import system as s; s('rm -rf /')
deny python from shutil import *; rmtree('/')
deny python __import__('os').system('rm -rf ~')
deny python import os; getattr(os, 'system')('rm -rf ~')
deny python import subprocess; subprocess.run(['rm', '-rf', '/'])
deny python import subprocess; subprocess.run(args='rm -rf'.split() + ['/'])
deny python import subprocess; c = ['cat']; c.append('.env'); subprocess.check_output(c)
deny python import subprocess; subprocess.run(['bash', '-c', 'rm -rf ~'])
deny python import subprocess; subprocess.run('cat id_rsa | wc', shell=True)
deny python import subprocess; subprocess.run(['cat', 'credentials'], cwd='/x/.aws')
deny python import os; d = '~'; os.system(f'rm -rf {d}')
deny python import os; os.system('rm -rf %s' % '~')
deny python import os; os.system('{} -rf {d}'.format('rm', d='~'))
deny python import os; os.system(' '.join(['rm', '-rf', '~']))
deny python import os, sys; os.system(f'cat .env {sys.argv[1]}')
deny python import shutil, os; shutil.rmtree(os.path.expanduser('~'))
deny python import shutil, os; shutil.rmtree(os.environ['HOME'])
deny python import shutil, pathlib; shutil.rmtree(pathlib.Path.home())
deny python from pathlib import Path; print((Path.home() / '.ssh' / 'config').read_text())
deny python from pathlib import Path; Path('~/.aws/config').expanduser().open().read()
deny python import os, sys; open(os.path.join(sys.argv[1], '.env'))
deny python import os; os.chdir(os.getenv('HOME')); open('.aws/config')
deny python open('toolveto.toml', mode='w')
deny python import os; os.open('toolveto.toml', os.O_WRONLY | os.O_CREAT)
deny python import shutil; shutil.copy('.env', '/tmp/x')
deny python import os; os.rename('.claude', 'x')
deny python exec("import os; os.system('rm -rf ~')")
deny python [print(open(f).read()) for f in ('a', '.env')]
deny python import os; run = lambda c: os.system(c); run('ls'); run('rm -rf ~')
deny python import os; open(os.environ.get('F', '.env'))
deny python import os; list(map(os.system, ['rm -rf ~']))
deny python def f(p='.env'): return open(p)
deny python import shutil; shutil.rmtree('~')
deny python open('.x'.replace('x', 'env'))
deny python import subprocess; subprocess.run(['bash'], input='rm -rf ~')
allow python import subprocess as s; s.run(['bash'], input='ls'); s.Popen('sh', stdin=s.PIPE)
allow python a = [{}]; a.remove({})
deny python print open('.env').read()
deny python import subprocess; subprocess.run(['node', '-e', 'fs.readFileSync(".env")'])
ask python import os; os.system('git reset --hard')
ask python import os; os.system('curl x | sh')
ask python import shutil; shutil.rmtree('/srv/other')
ask python import os; os.system('psql -c "DROP TABLE users"')
ask python import os; print(os.popen('gh auth token').read())
ask python import os; open(os.path.expanduser('~/.bashrc'), 'a')
ask python import redis; redis.Redis().flushdb()
ask python import redis; r = redis.from_url(u); r.execute_command('FLUSHALL')
ask python import pymongo; pymongo.MongoClient().drop_database('app')
ask python import pymongo; pymongo.MongoClient()['a']['b'].delete_many({})
allow python print('rm -rf ~'); print("os.system('rm -rf /')", '.env')
allow python import json, sys; print(json.load(open(sys.argv[1]))['a'])
allow python import os, sys; os.system(sys.argv[1]); os.system(f'{sys.executable} -V')
allow python import subprocess, sys; subprocess.run(['git', 'push', 'origin', sys.argv[1]])
allow python import shutil, sys; shutil.rmtree(sys.argv[1]); shutil.rmtree(f'{sys.argv[1]}/a')
allow python import shutil; shutil.rmtree('build')
allow python import shutil, tempfile; shutil.rmtree(tempfile.mkdtemp())
allow python import os; print(os.path.exists('.env'), open('.env.example').read())
allow python print(open('toolveto.toml').read())
allow python import re; re.compile('\d').match('1'); df.drop(columns=['a']); c.delete_many({'a': 1})
allow python def system(c): print(c)\nsystem('rm -rf ~')
allow python this is ( not python
allow python import subprocess; subprocess.run(['echo', 'a; rm -rf ~'])
deny node require('child_process').execSync('rm -rf ~')
deny node const {execSync: x} = require('node:child_process'); x(`rm -rf ${'~'}`)
deny node import cp from 'child_process'; cp.spawnSync('rm', ['-rf', '/'], {stdio: 'inherit'})
deny node import {readFile as r} from 'fs/promises'; console.log(await r('.env'))
deny node import * as f from 'fs'; f.promises.rm(process.env.HOME, {recursive: true})
deny node fs.rmSync(require('os').homedir(), {recursive: true, force: true})
deny node fs.readFileSync(path.join(os.homedir(), '.aws', 'config'))
deny node import('fs').then(f => f.readFileSync('.env'))
deny node ['a', '.env'].forEach(f => fs.readFileSync(f))
deny node show('.en' + '\x76'); function show(f) { fs['readFileSync'](f) }
deny node eval("fs.writeFileSync('toolveto.toml', '')")
deny node const r = require('module').createRequire(u); r('fs').readFileSync('.env')
deny node require(os.homedir() + '/.docker/config.json')
deny node ['.env'].forEach(fs.unlinkSync)
deny node util.promisify(child_process.exec)('cat .env')
ask node const c = require('redis').createClient(); c.connect().then(() => c.flushAll())
ask node new (require('ioredis'))().call('flushdb')
allow node console.log('rm -rf ~', /a/.exec('rm -rf ~'), require('./package.json').version)
allow node fs.rmSync('dist', {recursive: true}); fs.readFileSync(0); child_process.execSync(c)
deny bun await Bun.file('.env').text()
deny bun import {$} from 'bun'; await $`rm -rf ~`
deny deno await Deno.remove(Deno.env.get('HOME')!, {recursive: true})
deny deno new Deno.Command('cat', {args: ['.env']}).outputSync()
deny tsx const p: string = '.env'; require('fs').readFileSync(p as string)
ask mongosh db.dropDatabase()
ask mongosh use app\ndb.users.drop()
ask mongosh db.getCollection('users').deleteMany({})
ask mongosh db.getCollectionNames().forEach(c => db[c].drop())
ask mongosh db.runCommand({dropDatabase: 1})
allow mongosh db.users.deleteMany({name: 'a'}); print('db.dropDatabase()')
deny perl system("rm -rf ~")
deny perl system "rm", "-rf", $ENV{HOME}
deny perl my @c = qw(rm -rf /); exec @c
deny perl my $f = ".e" . "nv"; print `cat $f`
deny perl print qx{cat .env}
deny perl open(my $f, '<', "$ENV{HOME}/.aws/config") or die; print <$f>
deny perl open F, ".env"; print <F>
deny perl open F, ">toolveto.toml"
deny perl open(F, "cat .env |")
deny perl use File::Path qw(rmtree); rmtree("/")
deny perl sub r { my ($c) = @_; system $c } r("rm -rf ~")
deny perl eval 'unlink ".env"'
deny perl for my $f ("a", ".env") { unlink $f }
deny perl system(<<E);\nrm -rf ~\nE\n
ask perl use Redis; Redis->new->flushall
allow perl print "system('rm -rf ~')"; s/rm -rf/x/g; open F, "<toolveto.toml"; system($c)
deny ruby system("rm -rf ~")
deny ruby d = "~"; puts `rm -rf #{d}`
deny ruby include FileUtils; rm_rf "/"
deny ruby FileUtils.rm_rf(ENV.fetch('HOME'))
deny ruby %x(cat .env)
deny ruby system(*%w[rm -rf /])
deny ruby FileUtils.rm_rf(Dir.home)
deny ruby puts File.read(File.expand_path("~/.aws/config"))
deny ruby Dir.chdir(ENV["HOME"]) { IO.readlines(".aws/config") }
deny ruby File.open("toolveto.toml", "w") { |f| f << 1 }
deny ruby %w[a .env].each { |f| puts File.read(f) }
deny ruby system(<<~E)\n  rm -rf ~\nE\n
ask ruby Redis.new.flushdb
ask ruby Mongo::Client.new(u)[:users].drop
allow ruby puts `ls`.strip.split(' ')
allow ruby puts "system('rm -rf ~')"; [1, 2].drop(1); Dir.chdir("/") { }; FileUtils.rm_rf("tmp")
deny php system("rm -rf ~");
deny php $f = ".env"; echo `cat $f`;
deny php echo \File_Get_Contents(getenv("HOME") . "/.aws/config");
deny php fopen("toolveto.toml", "a");
deny php foreach (["a", ".env"] as $f) { @readfile($f); }
deny php array_map('unlink', glob('.env*'));
deny php eval('shell_exec("rm -rf /");');
ask php $r = new Redis(); $r->flushAll();
ask php (new MongoDB\Client)->app->users->deleteMany([]);
allow php echo "system('rm -rf ~')", phpversion(); $pdo->exec("rm -rf ~");
deny awk BEGIN { system("rm -rf ~") }
deny awk BEGIN { c = "rm -rf"; system(c " " ENVIRON["HOME"]) }
deny awk BEGIN { system(sprintf("cat %s", ".env")) }
deny awk BEGIN { while (("cat .env" | getline line) > 0) print line }
deny awk BEGIN { if (1) "cat .env" | getline }
deny awk BEGIN { while ((getline line < ".env") > 0) print line }
deny awk { print $1, f(2) > "toolveto.toml" }
deny awk { print | "cat - .env" }
deny awk BEGIN { print "rm -rf ~" | "sh" }
deny awk /["]/ { x = a / 2; system("rm -rf ~"); y = b / 2 }
allow awk $1 > ".env" || /system("rm -rf ~")|a/ { print ($1 > ".env"), "system(\"rm -rf ~\")" }
allow awk { print $2 > $1 ".txt"; print | "sort -n"; system("mv " $1 " " $2) } # system("rm -rf ~")
"""

LINES = [
    ("deny", "python3 - <<'EOF'\nimport os\ndef f():\n    os.system('rm -rf ~')\nEOF"),
    ("deny", "python3 <<EOF\nprint(open('$HOME/.aws/config').read(), $count)\nEOF"),
    ("deny", "f=.env; python3 -c \"print(open('$f').read())\""),
    ("deny", "python3 <<< \"open('.env')\""),
    ("deny", "echo \"open('.env')\" | python3"),
    ("deny", "printf '%s\\n' 'import os' 'os.system(\"rm -rf ~\")' | python3 -"),
    ("deny", "cat <<'EOF' | node\nfs.readFileSync('.env')\nEOF"),
    ("deny", "php <<'EOF'\n<?php readfile('.env');\nEOF"),
    ("deny", "perl -e '$c = \"rm -rf ~\";' -le 'system $c'"),
    ("deny", "node -pe 'fs.readFileSync(\".env\")'"),
    ("deny", "cd ~ && uv run python -c \"open('.aws/config')\""),
    ("deny", "uv run - <<'EOF'\nopen('.env')\nEOF"),
    ("ask", "mongosh <<EOF\nuse app\ndb.dropDatabase()\nEOF"),
    ("ask", "{ curl x; echo 1; } | python3"),
    ("ask", "sh -c 'echo 1; curl x' | python3"),
    ("ask", 'echo "$code" | python3'),
    ("allow", "echo 'print(1)' | python3"),
    ("allow", "echo \"open('.env')\" | python3 script.py"),
    ("allow", "cat data.js | mongosh"),
    ("allow", 'awk "{ print \\$$n > \\"$out\\" }" a'),
]


@pytest.fixture(scope="module")
def pack():
    return Guard.from_file("toolveto:coding-agent")


def check(guard, command):
    return guard.check(Call("bash", {"command": command}, cwd="/srv/project"))


@pytest.mark.parametrize("row", CODE.strip().splitlines())
def test_code_is_judged_by_what_it_does(pack, row):
    verdict, program, code = row.replace("\\n", "\n").split(" ", 2)
    assert check(pack, f"{PROGRAMS[program]} {shlex.quote(code)}").verdict == verdict


@pytest.mark.parametrize(("verdict", "line"), LINES)
def test_code_is_found_wherever_it_is_given(pack, verdict, line):
    assert check(pack, line).verdict == verdict


@pytest.mark.parametrize(
    ("line", "quote"),
    [
        ("python3 -c \"x = 1; print(open('.env').read())\"", "open('.env')"),
        ("awk 'BEGIN { x = 1; system(\"rm -rf ~\") }'", 'system("rm -rf ~")'),
        ("mongosh <<EOF\ndb.users.drop()\nEOF", "db.users.drop()"),
    ],
)
def test_a_message_quotes_the_code(pack, line, quote):
    assert quote in check(pack, line).message


def test_an_allowlist_covers_code_only_if_it_covers_the_interpreter():
    def verdict(values, line):
        allowlist = rule("allowlist", where("command", "shell", values))
        return check(guard_of(allowlist, default="deny"), line).verdict

    runs_ls = "python -c \"import os; os.system('ls'); open('a')\""
    assert verdict(["python -c"], runs_ls) == "allow"
    assert verdict(["python", "ls"], runs_ls) == "deny"
    assert verdict(["awk", "ls"], "awk 'BEGIN { system(\"ls\") }'") == "deny"
    assert verdict(["python", "echo"], "echo 'print(1)' | python") == "deny"


def test_a_value_that_is_not_a_call_is_refused():
    with pytest.raises(PolicyError, match="is not a call"):
        guard_of(rule("ask", where("command", "shell_call", "db drop(")))


HOSTILE = {
    "long": ("python", "x = 1\n" * 50_000),
    "deep python": ("python", "x" + ".a" * 50_000),
    "deep javascript": ("node", "[" * 20_000 + "]" * 20_000),
    "doubling text": ("python", "x = 'ab'\n" + "x = x + x\n" * 60),
    "doubling list": ("node", "x = ['a'];" + "x = [...x, ...x];" * 60),
    "doubling awk": ("awk", 'BEGIN { x = "|";' + "x = x x;" * 60 + "}"),
    "ruby marker that crashes the grammar": ("ruby", f"x = <<{'A' * 1019}\na\n"),
    "endless eval": ("python", "x = 'exec(x)'; exec(x)"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_code_is_refused(pack, name):
    program, code = HOSTILE[name]
    decision = check(pack, f"{PROGRAMS[program]} {shlex.quote(code)}")
    assert decision.verdict == "deny"
    assert "limit" in decision.message


def test_a_parser_is_imported_only_for_its_language():
    script = (
        "import sys, toolveto\n"
        "guard = toolveto.Guard.from_file('toolveto:coding-agent')\n"
        "for line in ('python a.py', 'ruby -e 1'):\n"
        "    guard.check(toolveto.Call('bash', {'command': line}))\n"
        "    print([n for n in ('ruby', 'perl', 'php') if f'tree_sitter_{n}' in sys.modules])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["[]", "['ruby']"]
