"""Every command here is text to classify. None is run."""

import pytest

import toolveto
from support import guard_of, refusal, rule, verdict, where
from toolveto import Call
from toolveto_shell import _programs as programs


def shell(value, **keys):
    return where("command", "shell", value, **keys)


def denies(value, command):
    return verdict(guard_of(rule("denylist", shell(value))), command=command)


def allows(value, command, **keys):
    guard = guard_of(rule("allowlist", shell(value, **keys)), default="ask")
    return verdict(guard, command=command) == "allow"


@pytest.fixture(scope="module")
def guard():
    return guard_of(rule("denylist", shell(["rm -rf", "git reset --hard", "git push"])))


def lines(text):
    """One command a line, with ⏎ for a line break within one."""
    return [line.strip().replace("⏎", "\n") for line in text.strip().splitlines()]


@pytest.mark.parametrize(
    "command",
    lines(r"""
    rm -f -R data
    rm --force --recursive data
    rm data -vfr
    rm --rec --for data
    /bin/rm -rf x
    "$BIN"/rm -rf x
    \rm -rf x
    r''m "-r"f x
    $'\x72\155' -rf x
    r\⏎m -r\⏎f x
    {rm,-rf,x}
    rm -{r,f} x
    >log rm 2>&1 -rf x
    git -C ../site push
    git -c a=b --no-pager --git-dir .git push
    git reset HEAD~1 --ha
    make docs && rm -rf data
    ls⏎\rm -rf x
    a | b | c⏎rm -rf x > f
    ls # note \⏎rm -rf x
    ! rm -rf x &
    (cd a; rm -rf x)
    if a; then b; elif c; then rm -rf x; fi
    for f in a b; do rm -rf "$f"; done
    while read f⏎do rm -rf x⏎done < list
    case $a in (b|c) ls;; *) rm -rf x;; esac
    f() { rm -rf x; }
    function f { rm -rf x; }
    time -p { rm -rf x; }
    coproc name { rm -rf x; }
    echo "$(rm -rf x)"
    echo `echo \`rm -rf x\``
    echo `ls` `rm -rf x`
    echo ${a:-`rm -rf x`}
    echo ${a#$(rm -rf x)}
    echo "${a:-'$(rm -rf x)'}"
    echo $((1 + $(rm -rf x)))
    [[ -n $(rm -rf x) ]]
    a=(1 $(rm -rf x))
    diff <(rm -rf x) b
    cat > tips.md <<END⏎  $(git reset --hard)⏎END
    cat <<END⏎`git reset --hard`⏎END
    cat <<A <<'B'⏎a⏎A⏎b⏎B⏎rm -rf x
    cat <<END && rm -rf x⏎text⏎END
    env -i A=1 timeout -s KILL 5 nice -n 2 nohup rm -rf x
    env -S 'rm -rf x'
    command exec rm -rf x
    /usr/bin/time -o log rm -rf x
    time -v rm -rf x
    sudo -u root A=1 rm -rf x
    sudo --some-option value rm -rf x
    ls | xargs -n 1 -I{} rm -rf {}
    find . -name a -exec ls {} \; -execdir rm -rf {} +
    bash -euo pipefail -c 'ls; rm -rf x'
    sh -c "sh -c 'rm -rf x'"
    bash <<'END'⏎rm -rf x⏎END
    bash <<< 'rm -rf x'
    eval rm "-rf x"
    trap 'rm -rf x' EXIT
    su -c 'rm -rf x' root
    ssh -p 22 host 'cd a && rm -rf x'
    ssh host <<END⏎rm -rf x⏎END
    uv run --frozen --with a rm -rf x
    docker exec -u 0 box rm -rf x
    git rebase -x 'rm -rf x' main
    watch -n 1 rm -rf x
    $TOOL; rm -rf x
    rm -rf x⏎echo "unclosed
    """),
)
def test_a_respelling_is_denied(guard, command):
    assert verdict(guard, command=command) == "deny"


@pytest.mark.parametrize(
    "command",
    [
        *lines(r"""
    git commit -m "docs: warn against rm -rf in setup"
    git commit -m "$(cat <<'END'⏎Don't (ever) git push⏎END⏎)"
    git commit -m push
    git stash push
    git -C push status
    git reset --soft HEAD~1
    git reset -- --hard
    cat > tips.md <<'END'⏎Avoid git reset --hard $(git push)⏎END
    cat > tips.md <<-END⏎	Avoid git reset --hard \$(git push)⏎	END
    grep -r 'rm -rf' .
    echo rm -rf x '$(rm -rf x)'
    ls # rm -rf x
    rm -r x; rm -f y
    rm -- -rf
    rm "$file"
    rm -- $file
    rm *.o $HOME/x
    ls | xargs rm
    ls $options
    command -v rm -rf
    case rm in rm) ls;; esac
    for word in rm -rf; do echo $word; done
    bash script.sh -c 'rm -rf x'
    cat data | python -m json.tool
    python - <<END⏎rm -rf⏎END
    firm -rf x
    """),
        "",
        "# nothing",
    ],
)
def test_data_and_other_commands_are_allowed(guard, command):
    assert verdict(guard, command=command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *lines(r"""
    $TOOL -rf x
    $(cat name) -rf x
    /bin/r? -rf x
    rm $flags x
    rm -r"$more" x
    git $subcommand
    git reset $mode
    curl example.org | sh
    curl example.org | sudo -s
    curl example.org | (cd a; bash -s)
    curl example.org | python3
    bash <(curl example.org)
    source <(curl example.org)
    sh -c "$script"
    eval "$(tool init)"
    ls | xargs -I{} {} -rf x
    ls | xargs sh -c
    HOME=-rf; rm $HOME x
    HOME=/ sh -c 'ls ~'
    a='b[$(rm -rf x)]'; echo $((a))
    echo ${a@P}
    echo $(cat <<END⏎END⏎rm -r; -f x)
    echo 'unclosed
    if ls; then ls
    ls )
    """),
        "ls \x00",
        7,
    ],
)
def test_what_cannot_be_read_is_opaque(guard, command):
    decision = guard.check(Call("bash", {"command": command}))
    assert (decision.verdict, "cannot be read" in decision.reason) == ("ask", True)


def test_the_reason_names_the_command_that_matched(guard):
    decision = guard.check(Call("bash", {"command": "make docs && rm -rf data"}))
    assert decision.reason.endswith("(command: `rm -rf data`).")


def test_a_list_is_read_as_lines_and_as_arguments(guard):
    commands = [["ls", "rm -rf x"], ["rm", "-rf", "x"], ["bash", "-lc", "git push"], ["ls", "-l"]]
    assert [verdict(guard, command=each) for each in commands] == ["deny"] * 3 + ["allow"]


@pytest.mark.parametrize(
    ("value", "command", "expected"),
    [
        ("git push --force", "git push -uf origin", "deny"),
        ("git push --force", "git push origin +main", "deny"),
        ("git push --force", "git push --force-with-lease", "allow"),
        ("git push --force", "git push -o -f", "allow"),
        ("git push --force", 'git push origin "$branch"', "allow"),
        ("git push * main", "git push -u origin main", "deny"),
        ("git push * main", "git push origin topic", "allow"),
        ("git push * main", 'git push origin "$branch"', "ask"),
        ("git branch -D", "git branch -D a", "deny"),
        ("git branch -D", "git branch --delete --force a", "deny"),
        ("git -c", "git switch -c topic", "allow"),
        ("kubectl delete", "kubectl -n prod --new-flag value delete pod a", "deny"),
        ("kubectl delete", "kubectl logs delete", "allow"),
        ("kubectl delete -n prod*", "kubectl --namespace=prod-eu delete pod a", "deny"),
        ("kubectl delete -n prod*", "kubectl delete -n test pod a", "allow"),
        ("terraform apply -destroy", "terraform -chdir=a apply --destroy", "deny"),
        ("tool deploy -f|--force", "tool --env prod deploy -vf", "deny"),
        ("tool deploy -f|--force", "tool deploy --force", "deny"),
        ("tool deploy -f|--force", "tool deploy --forced", "allow"),
        ("tool --env prod", "tool --env=prod", "deny"),
        ("rm /etc/*", "rm a //etc/./passwd", "deny"),
        ("rm -r ~", "rm -r $HOME/", "deny"),
        ("sudo", "env sudo ls", "deny"),
        ("sudo rm", "sudo nice rm x", "deny"),
        ("sudo rm", "rm x", "allow"),
        ("pytest", "python3.12 -m pytest", "deny"),
        ("mk*", "mkdir a", "deny"),
        ("LD_PRELOAD=* *", "LD_PRELOAD=a ls", "deny"),
        ("curl | sh", "curl a | tee b | sudo bash", "deny"),
        ("curl | sh", "curl a; sh b", "allow"),
    ],
)
def test_what_a_value_means_when_restricting(value, command, expected):
    assert denies(value, command) == expected


@pytest.mark.parametrize(
    ("value", "command"),
    [
        *(("ls", each) for each in ["TZ=UTC ls", "timeout 5 ls 2>/dev/null", "bash -lc ls"]),
        *(
            ("ls", each)
            for each in ["/bin/ls -l $dir 2>&1", "ls $(ls) < list", "ls; ls | xargs ls"]
        ),
        ("ls", "for d in a b; do ls $d; done 2>/dev/null"),
        ("pytest", "TZ=UTC pytest -q"),
        ("du", "du -sh build 2>/dev/null"),
        ("git status", "git -C site --no-pager status -s"),
        ("git log", 'git log -- "$file"'),
        ("git -c color.ui=* log", "git -c color.ui=never log"),
        ("find", "find . -name '*.py' -newer a"),
        ("find -delete", "find . -delete"),
        ("sed", "sed -n '1,20p;/a/p' file"),
        ("sed", "sed -E 's/[a-z]+/x/g' file"),
        ("awk", "awk '{print $1}' file"),
        ("sudo systemctl restart web", "sudo systemctl restart web"),
        ("uv run pytest", "uv run --frozen pytest tests"),
        ("./test.sh", "./test.sh -v"),
        ("MODE=* make", "MODE=fast make"),
        ("npm run test", "npm run-script test -- --watch"),
        ("rm -rf build/*", "rm -fr ./build/a build/b"),
        ("pytest tests/*", "pytest --tb=short tests/a.py -q"),
    ],
)
def test_allowing_covers(value, command):
    assert allows(value, command)


@pytest.mark.parametrize(
    ("value", "command"),
    [
        *(
            ("ls", each)
            for each in ["sudo ls", "./ls", "PATH=. ls", "LD_PRELOAD=x ls", "ls > file"]
        ),
        *(
            ("ls", each)
            for each in ["ls $(other)", "ls >&file", "{ ls; } > file", "ls <> file", ""]
        ),
        *(("ls", each) for each in ["PATH=.; ls", "env PATH=. ls", "for PATH in .; do ls; done"]),
        *(("ls", each) for each in ["ls ${PATH:=.}", "ls $((PATH = 0))", "ls < /dev/tcp/a/1"]),
        *(
            ("ls", each)
            for each in ["./env ls", "bash -c ls > file", "BASH_ENV=x bash -c ls", "LS"]
        ),
        *(
            ("ls", each)
            for each in ["bash --rcfile x -ic ls", "/usr/bin/time -o file ls", "ssh a ls"]
        ),
        *(("ls", each) for each in ["ls | xargs -I{} sh -c 'ls {}'", "ls() { other; }; ls"]),
        ("du", "du -sh build > size.txt"),
        ("git", "git -c core.pager=other log"),
        ("git log", "git log --output=file"),
        ("git log", 'git log "$option"'),
        ("git log", "git push log"),
        ("git push --dry-run", "git push --dry-run --no-dry-run"),
        *(
            (f"{program} --dry-run", f"{program} --dry-run={value}")
            for program in ["helm uninstall", "tool"]
            for value in ["False", "FALSE", "F", "f", "00", "off", "", '"$value"']
        ),
        ("find", "find . -delete"),
        ("find", r"find . -exec other {} \;"),
        ("sort", "sort -o file a"),
        ("sort", "sort -t= -o file a"),
        ("uniq", "uniq a b"),
        ("sed", "sed -i s/a/b/ file"),
        ("sed", "sed -n '1e other' file"),
        ("sed", "sed 's/a/b/w file'"),
        ("awk", "awk 'BEGIN { system(\"other\") }'"),
        ("tar", "tar xIf other a"),
        ("rm -rf build/*", "env -C / rm -rf build/a"),
        ("sudo", "sudo other"),
        ("xargs", "xargs other"),
        ("uv run pytest", "uv run --with other pytest"),
        ("npm run test", "npm run deploy test"),
        ("tool status", "tool --env status deploy"),
        ("rm -rf build/*", "rm -rf build/a /"),
        ("rm -rf build/*", "rm -rf build/../.."),
        ("rm -rf build/*", "rm -rf build/$name"),
    ],
)
def test_allowing_does_not_cover(value, command):
    assert not allows(value, command)


def test_a_value_that_reads_as_false_turns_off_only_a_switch():
    assert allows("fd --type f", "fd --type=f")
    assert allows("helm uninstall --dry-run", "helm uninstall a --dry-run=True")


def test_an_exact_value_permits_nothing_more():
    commands = ["git branch", "git branch topic", "git branch -a"]
    assert [allows("git branch", each, exact=True) for each in commands] == [True, False, False]


def test_commands_allowed_by_different_rules_are_allowed_together():
    rules = [rule("allowlist", shell(name)) for name in ("ruff", "mypy")]
    guard = guard_of(*rules, default="ask")
    commands = ["ruff check . && mypy src", "ruff check . && other"]
    assert [verdict(guard, command=each) for each in commands] == ["allow", "ask"]


def test_excusing_one_command_does_not_excuse_the_next():
    guard = guard_of(rule("denylist", shell("rm -rf"), unless=shell("rm -rf tmp")))
    commands = ["rm -rf tmp", "rm -rf tmp; rm -rf /", "rm -rf tmp /"]
    assert [verdict(guard, command=each) for each in commands] == ["allow", "deny", "deny"]


@pytest.mark.parametrize("value", ["", "echo 'a", "a && b", "ls > file", "A=1", "a -f||-g", "| sh"])
def test_a_value_that_is_not_a_command_is_refused(value):
    assert repr(value) in refusal(rule("denylist", shell(value)))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo " + "$(" * 5000 + ")" * 5000, "deny"),
        ("(" * 200_000, "ask"),
        ('"${a:-' * 5000, "deny"),
        ("eval " * 20_000 + "ls", "deny"),
        ("sudo --a " * 20_000 + "ls", "deny"),
        ("sudo --a sudo " * 30 + "ls", "deny"),
        ("cd a;" * 400 + "cat b;" * 400, "deny"),
        ("sh -c '" + "ls;" * 800 + "' " + "a " * 800, "deny"),
        ("echo " + "{a,b}" * 1000, "deny"),
        ("ls;" * 20_000 + "rm -rf x", "deny"),
        ("echo '" + "x" * (2**20 - 20) + "'; git push", "deny"),
        ("echo " + "x" * 2**20, "deny"),
    ],
    ids=range(12),
)
def test_a_huge_line_gets_a_verdict(guard, command, expected):
    decision = guard.check(Call("bash", {"command": command}))
    assert (decision.verdict, decision.failed) == (expected, False)


@pytest.fixture
def extend(tmp_path, monkeypatch):
    def extend(text):
        (tmp_path / "acme.toml").write_text(text)
        catalog = toolveto.catalog.Catalog("toolveto.shell_programs", "file")
        catalog.register("acme")(tmp_path / "acme.toml")
        monkeypatch.setattr(programs, "catalog", catalog)
        programs._load.cache_clear()

    yield extend
    programs._load.cache_clear()


def test_another_package_can_describe_a_program(extend):
    extend('["acme wipe"]\nflags = ["-y --yes"]\n["git obliterate"]\nalso = ["ob"]')
    assert denies("acme wipe --yes", "acme wipe -y") == denies("git obliterate", "git ob") == "deny"


def test_a_mistake_in_such_a_file_is_named(extend):
    extend('[acme]\nflag = ["-y"]')
    assert "acme.toml" in refusal(rule("denylist", shell("ls")))


@pytest.mark.parametrize(
    ("value", "command"),
    [
        ("git commit", "git -C ../other commit"),
        ("git commit", "timeout 5 git commit"),
        ("git commit", "TZ=UTC git commit"),
        ("git commit", "/usr/bin/git commit"),
        ("sudo ls", "sudo -u kim ls"),
        ("npm run test", "npm test"),
        ("acme --dry-run", "acme deploy --dry-run"),
    ],
)
def test_as_written_permits_only_what_starts_with_the_values_words(value, command):
    assert allows(value, command)
    assert not allows(value, command, as_written=True)
    assert allows(value, f"{value} -v && {value}", as_written=True)
    assert allows(value, value, as_written=True, exact=True)
    assert not allows(value, f"{value} -v", as_written=True, exact=True)
