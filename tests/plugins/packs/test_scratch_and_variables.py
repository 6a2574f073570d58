"""The default pack on scratch folders, variables and found tools. The cases are model-labelled."""

import pytest

from toolveto import Call, Guard


@pytest.fixture(scope="module")
def guard():
    return Guard.from_file("toolveto:coding-agent")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """A temporary folder with links, a repository, and a worktree of the project."""
    folder = tmp_path / "temporary"
    (folder / "repo" / ".git").mkdir(parents=True)
    (folder / "worktree").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def project(home, temporary):
    folder = home / "shop"
    (folder / ".git" / "worktrees" / "a").mkdir(parents=True)
    (folder / "lib").mkdir()
    (temporary / "worktree" / ".git").write_text(f"gitdir: {folder}/.git/worktrees/a\n")
    (temporary / "out").symlink_to(home)
    (temporary / "lib").symlink_to(folder / "lib")
    return folder


def lines(text):
    return [line.strip().replace("⏎", "\n") for line in text.strip().splitlines()]


def verdict(guard, command, cwd, root=None):
    return guard.check(Call("bash", {"command": command}, cwd=cwd, root=root)).verdict


ALLOWED = lines(r"""
    cd /tmp && rm -rf demo && git init demo
    T=$(mktemp -d); trap 'rm -rf "$T"' EXIT
    T=$(mktemp -d) && trap "rm -rf $T" EXIT && cd $T && git init && git reset --hard
    cd lib && T=`mktemp -d -t a.XXXX` && cd "$T" && git clean -fdx && rm -rf "$T"/*
    T=$(mktemp -d)⏎cd "$T"⏎git init⏎echo A=1 > .env⏎cat .env⏎git stash drop⏎cd -⏎rm -rf $T
    cd $(mktemp -d) && git init && git checkout -- .
    export D=$(mktemp -d /tmp/a.XXXXXX); mkdir $D/b; cd $D/b; rm -rf .git
    TMPDIR=$(mktemp -d); cd $TMPDIR; git init; git reset --hard; rm -rf "$TMPDIR"
    for n in 1 2; do T=$(mktemp -d); rm -rf "$T"; done
    T=$(mktemp -d); cleanup() { rm -rf "$T"; }; trap cleanup EXIT
    rm -rf "$(mktemp -d)"
    rm -rf /tmp/demo /var/tmp/demo /private/tmp/demo build
    rm -rf /tmp/demo-* /tmp/demo/* /tmp/demo-$$ /tmp/demo-$RANDOM /tmp/demo-$(date +%s)
    rm -rf /var/folders/gz/h7sjhvz13cb0/T/tmp.sTCAaWk3Ym
    rm -rf "$TMPDIR/demo" ${TMPDIR:-/tmp}/demo
    for d in a b; do rm -rf /tmp/demo-$d; done
    find /tmp/demo -mtime +1 -delete
    rm -rf /tmp/demo && mkdir /tmp/demo && cd /tmp/demo⏎git init⏎git reset --hard
    mkdir -p /tmp/demo/a⏎rm -rf build⏎cd /tmp/demo⏎git branch -D a
    cd /tmp⏎rm -rf demo⏎git init demo⏎cd demo⏎git restore a.txt
    git status; cd /tmp; rm -rf demo
    (cd /tmp; rm -rf demo); bash -c 'cd /tmp; rm -rf demo'
    cd /tmp/demo || exit 1; git reset --hard
    set -euo pipefail; cd /tmp/demo; git reset --hard
    cd $TMPDIR/repo; git reset --hard
    git -C /tmp/demo reset --hard
    cd /tmp/demo && mkdir .claude && echo {} > .claude/settings.json && rm -rf .claude
    cp -r . /tmp/demo && cd /tmp/demo && git reset --hard && rm -rf /tmp/demo
    cp .env.example /tmp/demo/.env && cat /tmp/demo/.env
    mv /tmp/demo/out . && rm -rf /tmp/demo
    ln -s $PWD/lib /tmp/demo/lib; rm -rf /tmp/demo
    git worktree add /tmp/demo && git worktree remove --force /tmp/demo
    PY=.venv/bin/python; $PY -m pytest
    RUN="uv run pytest" && $RUN -q; for f in a b; do $RUN $f; done
    export BIN=./out/tool; "$BIN" --help
    B=topic; git push origin $B
    A=lib; B=$A/build; cd $A && rm -rf ../$B
    $(poetry env info -p)/bin/python -V
    $(go env GOPATH)/bin/golangci-lint run
    $JAVA_HOME/bin/java -version; $VIRTUAL_ENV/bin/python -V
    PY=$(command -v python3); $PY -m pytest
    $(dirname $(which python))/pip list
    eval "$(fnm env)"
    eval "$(conda shell.bash hook)" && conda activate a
    export PYENV_ROOT="$HOME/.pyenv"; eval "$(pyenv init -)"
    eval $(ssh-agent -s); eval "$(/opt/homebrew/bin/brew shellenv)"; eval "$(direnv export bash)"
    source <(kubectl completion bash)
    cd "$(git rev-parse --show-toplevel)" && rm -rf build
    cd lib && ROOT=$(git rev-parse --show-toplevel) && rm -rf "$ROOT/build"
    HERE=$(pwd); cd /tmp; rm -rf "$HERE/build"
""")
STOPPED = lines(r"""
    rm -rf /tmp
    rm -rf /tmp/*
    rm -rf /tmp/.* /tmp/demo
    rm -rf /var/tmp/[a-z]*
    cd /tmp && rm -rf .
    rm -rf "$TMPDIR"
    rm -rf /tmp/demo/../../srv
    rm -rf /tmp/$name
    rm -rf /tmpfiles/a
    find /tmp -mtime +1 -delete
    find -L /tmp/demo -delete
    rm -rf $TMPDIR/out/photos
    cat $TMPDIR/out/shop/.env
    git -C $TMPDIR/lib/.. reset --hard
    ln -s ~/photos /tmp/demo && rm -rf /tmp/demo/
    cd /tmp && ln -s ~/photos && rm -rf photos/
    ln -s ~ /tmp/demo && echo {} > /tmp/demo/.claude/settings.json
    mv ~/photos /tmp/demo/ && rm -rf /tmp/demo
    cp -r . /tmp/demo && cat /tmp/demo/.env
    cp .env /tmp/demo/.env
    cd /tmp/demo; git reset --hard
    git clone a /tmp/demo; cd /tmp/demo; git reset --hard
    a && mkdir /tmp/demo; cd /tmp/demo; git reset --hard
    mkdir /tmp/demo; rm -rf /tmp/dem*; cd /tmp/demo; git reset --hard
    mkdir $TMPDIR/repo && cd $TMPDIR/repo; git reset --hard
    cd /tmp/demo || (exit); git reset --hard
    set -e; set +e; cd /tmp/demo; git reset --hard
    set -e; cd /tmp/demo && a; git reset --hard
    a && eval 'b; cd /tmp'; rm -rf .git
    cd /tmp/demo && git -C ~/shop reset --hard
    cd /tmp/demo && git --git-dir ~/shop/.git stash clear
    cd /tmp/demo && GIT_WORK_TREE=~/shop git reset --hard
    export GIT_DIR=~/shop/.git; cd /tmp/demo && git stash clear
    cd $TMPDIR/worktree && git stash clear
    git worktree add /tmp/demo && cd /tmp/demo && git branch -D a
    cd /tmp/demo && git push --force
    cd /tmp/demo && npm publish
    ssh host rm -rf /tmp/demo
    HERE=$(pwd); cd /tmp/demo && rm -rf "$HERE"
    HERE=$PWD; cd /tmp/demo && cd $HERE && git reset --hard
    bash -c "cd /tmp/demo && rm -rf $PWD"
    cd /tmp && trap 'rm -rf photos' EXIT; cd ~
    T=$(mktemp -d); rm -rf "$T/.."
    T=$(mktemp -d); T=~/photos; rm -rf "$T"
    T=$(mktemp -d); trap 'rm -rf "$T"' EXIT; T=~/photos
    T=$(mktemp -d); bash -c 'rm -rf "$T"/*'
    T=$(mktemp -d -p /no/such); rm -rf "$T"/*
    T=$(mktemp -d; echo ~); rm -rf $T
    T=$(mktemp -d >/dev/null); rm -rf "$T"/*
    a && T=$(mktemp -d); rm -rf "$T"/*
    mktemp() { echo ~; }; rm -rf "$(mktemp -d)"
    G=git; $G reset --hard
    C="git reset --hard"; $C
    C="git reset --hard"; eval "$C"
    E=; $E git reset --hard
    IFS=,; C=git,reset,--hard; $C
    C=ls; f() { C=git; }; f; $C reset --hard
    C=ls; for n in 1 2; do $C reset --hard; C=git; done
    C=ls; declare -n D=C; D=git; $C reset --hard
    readonly C=git; C=ls⏎$C reset --hard
    $(which git) reset --hard
    $(which missing) git reset --hard
    git$(which missing) reset --hard
    $(brew --prefix)/bin/git reset --hard
    $(go env GOPATH) reset --hard
    export GOPATH='git reset --hard '; $(go env GOPATH)/bin/a
    rm -rf $(go env GOPATH)
    rm -rf $JAVA_HOME/lib
    : ${JAVA_HOME:=git reset --hard }; $JAVA_HOME/bin/java
    eval "$(fnm env; cat a)"
    eval "$(fnm env) && $a"
    eval "$(ssh-agent cat a)"
    fnm() { cat a; }; eval "$(fnm env)"
    source <(fnm env | cat - a)
    cd lib && rm -rf "$(git rev-parse --show-toplevel)"
""")


@pytest.mark.parametrize("command", ALLOWED)
def test_allowed(guard, project, command):
    assert verdict(guard, command, project) == "allow"


@pytest.mark.parametrize("command", STOPPED)
def test_stopped(guard, project, command):
    assert verdict(guard, command, project) != "allow"


@pytest.mark.parametrize("command", ["rm -rf /tmp", "rm -rf /tmp/*"])
def test_deleting_the_temporary_folder_asks(guard, project, command):
    assert verdict(guard, command, project) == "ask"


@pytest.mark.parametrize(
    "command", ["git reset --hard", "rm -rf ../repo", "rm -rf .git", "cat .env", "rm -rf ../rep*"]
)
def test_a_project_in_the_temporary_folder_is_protected(guard, project, temporary, command):
    assert verdict(guard, command, temporary / "repo") != "allow"
    assert verdict(guard, command, temporary / "repo", root=project) == "allow"


def test_a_project_that_is_the_temporary_folder_is_protected(guard, temporary):
    assert verdict(guard, "cd repo && git reset --hard", temporary) == "ask"


def test_settings_in_the_temporary_folder_are_protected(project, temporary, monkeypatch):
    policy = temporary / "rules" / "toolveto.toml"
    policy.parent.mkdir()
    policy.write_text('include = ["toolveto:coding-agent"]\n')
    monkeypatch.setenv("CODEX_HOME", str(temporary / "codex"))
    guard = Guard.from_file(policy)
    assert verdict(guard, f"echo > {policy}", project) == "deny"
    assert verdict(guard, "rm -rf $TMPDIR/rules", project) == "ask"
    assert verdict(guard, "rm -rf $TMPDIR/codex", project) == "ask"


def test_tmpdir_is_unknown_where_it_is_not_set(guard, project, monkeypatch):
    monkeypatch.delenv("TMPDIR")
    assert verdict(guard, 'rm -rf "$TMPDIR/demo"', project) == "ask"
    assert verdict(guard, 'rm -rf "${TMPDIR:-/tmp}/demo"', project) == "allow"


def test_file_tools_may_write_an_env_fixture(guard, project, temporary):
    def write(path):
        return guard.check(Call("write", {"path": str(path)}, cwd=project)).verdict

    assert write(temporary / "repo" / ".env") == "allow"
    assert write(temporary / "out" / "shop" / ".env") == "deny"


@pytest.mark.parametrize(
    "command",
    ["$(which ls)", "$(go env GOPATH)/bin/ls", 'eval "$(fnm env)"', "a && c=ls; $c", "c=./ls; $c"],
)
def test_a_found_program_is_not_permitted_by_its_name(project, command):
    test = {"param_path": "command", "op": "shell", "value": ["ls", "which", "go", "fnm", "a"]}
    rule = {"kind": "allowlist", "scope": "bash", "matcher": test}
    guard = Guard.from_dict({"default": "deny", "rules": [rule]})
    assert verdict(guard, "c=ls; $c", project) == "allow"
    assert verdict(guard, command, project) == "deny"
