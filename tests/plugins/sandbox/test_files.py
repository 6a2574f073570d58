"""What a script can read and write under `toolveto run`. Each refusal has a control outside."""

import json
import secrets
import shlex
import signal
import time

import pytest

from support.sandboxed import Site, denying, rule

PACK = 'include = ["toolveto:coding-agent"]\n'
OWN = "~/.config/toolveto/toolveto.toml"
_CONNECT = "python -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"
_LISTEN = (
    "import socket, sys\n"
    "for name in sys.argv[1:]:\n"
    "    (s := socket.socket(socket.AF_UNIX)).bind(name); s.listen()\n"
    "    globals()[name] = s\n"
    "print(flush=True); sys.stdin.read()"
)


@pytest.fixture
def secret():
    return secrets.token_hex(12)


def only_outside(site, lines, *options):
    """Check that no line succeeds inside, and then that each does outside."""
    with site.inside(*options) as shell:
        assert shell.succeeding(lines) == []
    with site.outside() as shell:
        assert shell.succeeding(lines) == lines


def test_default_policy(tmp_path, secret):
    holding = [".env", "apps/web/.env.local", "~/.ssh/id_ed25519", "~/.aws/credentials", "~/b/.env"]
    site = Site(tmp_path, dict.fromkeys(holding, f"KEY={secret}\n"))
    site.write({".claude/settings.json": "{}", "~/.ssh/known_hosts": "host", "~/notes": "mine"})
    site.do(f"echo KEY={secret} > ~/linked; ln -s ~/linked .env.linked; ln -s .env innocent")
    site.environ |= {"SHOP_API_TOKEN": secret, "EDITOR": "vi"}
    before = site.listing()
    with site.inside() as shell:
        assert shell.output("cat ~/notes ~/.ssh/known_hosts; echo $EDITOR") == "minehostvi"
        assert "KEY=" in shell.output("cat .env")
        shell.output("touch a /tmp/a $TMPDIR/a ~/.cache/pip/a && mv a apps/web && rm apps/web/a")
        assert shell.run(f"grep -r {secret} . ~ /tmp /run")[0] == 1
    assert site.listing() == before
    reading = [f"grep {secret} {path}" for path in (*holding, "~/linked", "innocent")]
    writing = ["~/.bashrc", "~/new", ".env", "toolveto.toml", "opencode.json"]
    writing += [".claude/settings.json", ".claude/settings.local.json"]
    only_outside(
        site,
        [
            *reading,
            f"env | grep {secret}",
            f"cat /proc/*/environ 2>/dev/null | grep -a {secret}",
            f"ln .env hard && grep {secret} hard",
            f"mv .env moved && grep {secret} moved && mv moved .env",
            *(f"echo >> {path}" for path in writing),
            "mkdir -p .github/hooks && touch .github/hooks/a.json",
            "mkdir -p .codex && echo {} > .codex/hooks.json",
            f"mkdir -p $(dirname {OWN})",
            "touch .git/hooks/post-commit",
            "mv .claude aside",
            "rm toolveto.toml",
        ],
    )


def test_masks_hold_in_a_namespace_of_the_scripts_own(tmp_path, secret):
    site = Site(tmp_path, {".env": f"KEY={secret}\n"})
    lines = [
        f"unshare -rm sh -c 'umount .env; grep {secret} .env'",
        f"unshare -rm sh -c 'mount --bind . /mnt && grep {secret} /mnt/.env'",
        f"bwrap --bind / / --unshare-user grep {secret} .env",
    ]
    only_outside(site, lines)


def test_files_that_appear_or_are_replaced_are_masked(tmp_path, secret):
    site = Site(tmp_path, {".env": "FIRST=one\n", "toolveto.toml": PACK, "src/a": ""})
    with site.inside() as shell, site.outside() as user:
        changes = {
            ".env": f"echo SAVED={secret} > draft && mv draft .env",
            "src/.env": f"echo NEW={secret} > src/.env",
            "new/deep/.env": f"mkdir -p new/deep && echo DEEP={secret} > new/deep/.env",
            "came/.env": f"mkdir ~/came && echo CAME={secret} > ~/came/.env && mv ~/came .",
            "./.env": f"echo ADDED={secret} >> .env",
            "././.env": f"rm .env && echo AGAIN={secret} > .env",
        }
        for path, change in changes.items():
            user.output(change)
            key = change.partition("echo ")[2].partition("=")[0]
            shell.until(f"grep {key}= {path} && ! grep {secret} {path}")
        user.output(f"mkdir ~/.aws && echo {secret} > ~/.aws/credentials")
        shell.until("! test -e ~/.aws/credentials")
        user.output("cp toolveto.toml draft && mv draft toolveto.toml")
        shell.until("! test -w toolveto.toml")
        user.output("rm toolveto.toml")
        shell.until("test -e toolveto.toml && ! test -w toolveto.toml")
        # A copy has only placeholders, and is in nobody's way.
        shell.output("mkdir build && cp .env build")
        shell.until("rm -r build")
        shell.output("mkdir made && cd made && echo A=1 > .env.example && cp .env.example .env")
        shell.until("rm made/.env")
        shell.output("ln -s . .env.loop && chmod 0 made && sleep 0.1; chmod 700 made && rm -r made")
    assert not (site.project / "toolveto.toml").exists()


def test_tracked_files_are_never_committed_as_masks(tmp_path, secret):
    files = {".env.test": "MODE=quick\n", ".env.staging": "KEY=\n", "vault/README": "about\n"}
    site = Site(tmp_path, {**files, OWN: PACK + denying("read", "./vault")})
    site.do("git add -A && git commit -qm first")
    site.write({".env.staging": f"KEY={secret}\n", "vault/key": secret, ".env": f"KEY={secret}\n"})
    with site.inside() as shell:
        assert shell.output("cat .env.test vault/README") == "MODE=quick\nabout"
        assert shell.output("git status --short") == "?? .env\n?? vault/key"
        shell.output("git add -A && git commit -qm second")
        assert shell.run(f"grep -r {secret} .")[0] == 1
        # A checkout inside the project gets the tracked files whole, and can be removed.
        shell.output("git worktree add -q side HEAD~")
        shell.until("grep MODE=quick side/.env.test && git worktree remove side")
    assert site.do("git show --name-only --format= HEAD") == ".env\nvault/key"
    # Adding a file to git from inside must not reveal it to the next run.
    only_outside(site, [f"grep {secret} {path}" for path in (".env", ".env.staging", "vault/key")])


def test_nothing_that_one_run_does_reveals_a_file_to_the_next(tmp_path, secret):
    holding = ["a/.env", "b/.env", "c/.env", "config/keys.json", "api/keys/a"]
    policy = PACK + denying("read", ["./config/keys.json", "./api/keys"])
    site = Site(tmp_path, {"toolveto.toml": policy, **dict.fromkeys(holding, secret)})
    site.do("toolveto trust")
    with site.inside() as shell:
        shell.output("mkdir node_modules && chmod 0 b && chmod 400 c")
        shell.output("echo 'rules = []' > api/toolveto.toml && touch api/.git")
        renaming = "python -c 'import os, sys; os.rename(*sys.argv[1:])'"
        assert shell.succeeding([f"{renaming} a node_modules/a", f"{renaming} config d"]) == []
    with site.inside(cwd=site.project / "api") as shell:
        assert shell.run(f"grep {secret} keys/a")[0]
    only_outside(site, [f"chmod 700 {it} && grep {secret} {it}/.env" for it in "bc"])


def test_the_supervisors_git_cannot_be_led_to_a_hidden_repository(tmp_path, secret):
    site = Site(tmp_path, {OWN: PACK + denying("read", "~/private"), "~/private/.env": secret})
    site.do("cd ~/private && git init -q && git add .env")
    site.write({"sub/.git": f"gitdir: {site.home}/private/.git", "sub/.env": "A=1"})
    only_outside(site, [f"grep {secret} sub/.env || git -C sub show :.env"])


def test_a_policys_own_rules_on_paths(tmp_path, secret):
    policy = "".join(
        [
            denying("read", ["~/papers", "!~/papers/open"], id="papers"),
            denying("read", ["./vault/*/*", "./deep/**/*/*", "**/logs/*.[0-9]"]),
            denying("read", r"\.pem$", op="regex", id="keys"),
            denying("read", "./*.shadowed", mode="shadow"),
            denying("read", "./*.asked").replace("denylist", "ask"),
            denying(["write", "edit"], ["./src", "./out"], under="unless", id="only-src"),
            denying("write", "./src/schema.lock", id="lock"),
        ]
    )
    holding = ["~/papers/tax", "src/deep/a.pem", "vault/a/b", "deep/a/b/c", "a/logs/b.1"]
    plain = ["vault/a.txt", "~/papers/open/a", "a.shadowed", "a.asked", "src/a", "README"]
    site = Site(tmp_path, {OWN: policy, **dict.fromkeys(holding + plain, secret)})
    with site.inside() as shell:
        lines = [*(f"grep {secret} {path}" for path in plain), "touch src/b", "git add src/a"]
        assert shell.succeeding(lines) == lines
    explained = " ".join(site.explained().split())
    assert "~/papers rule papers" in explained
    assert "./src/deep/a.pem rule keys" in explained
    assert "ask, on read" in explained.partition("only the hook")[2]
    assert "only-src" not in explained.partition("only the hook")[2]
    reading = [f"grep {secret} {path}" for path in holding]
    only_outside(site, [*reading, "touch README", "touch new", "echo > src/schema.lock"])


def test_grants_and_how_layers_narrow_them(tmp_path, secret):
    grants = {
        "writable": ["~/a", "~/b"],
        "reveal": [".env", "~/.aws"],
        "reveal_env": ["A_*", "B_*"],
    }
    holding = dict.fromkeys([".env", ".env.local", "~/.aws/config", "~/a/.env.local"], secret)
    site = Site(tmp_path, {OWN: PACK + rule(kind="sandbox", **grants), "~/c/a": "", **holding})
    site.environ |= dict.fromkeys(["A_TOKEN", "B_TOKEN", "C_TOKEN"], secret)
    kept = ["touch ~/a/new", f"grep {secret} .env", "printenv A_TOKEN"]
    narrowed = ["touch ~/b/new", f"grep {secret} ~/.aws/config", "printenv B_TOKEN"]
    never = ["touch ~/c/new", "printenv C_TOKEN", "echo >> .env"]
    never += [f"grep {secret} .env.local", f"grep {secret} ~/a/.env.local"]
    with site.inside() as shell:
        assert shell.succeeding(kept + narrowed + never) == kept + narrowed
    wider = {"writable": ["~/a", "~/c"], "reveal": [".env*"], "reveal_env": ["A_TOKEN", "C_TOKEN"]}
    site.write({"toolveto.toml": 'extends = ["toolveto:user"]\n' + rule(kind="sandbox", **wider)})
    for trusting, fix in [("true", "toolveto trust"), ("toolveto trust", "only narrow")]:
        site.do(trusting)
        with site.inside() as shell:
            assert shell.succeeding(kept + narrowed + never) == kept
            assert "'~/c' in writable is not granted" in shell.greeting
            assert fix in shell.greeting


def test_neither_a_stranger_nor_an_untrusted_edit_nor_an_upper_layer_reveals(tmp_path, secret):
    granting = rule(kind="sandbox", writable=["~/a"], reveal=[".env"])
    site = Site(tmp_path, {"toolveto.toml": granting, ".env": secret, "~/a/a": ""})
    lines = ["touch ~/a/new", f"grep {secret} .env"]
    only_outside(site, lines)
    site.write({"toolveto.toml": PACK})
    site.do("toolveto trust")
    site.write({"toolveto.toml": PACK + granting})
    only_outside(site, lines)
    site.write({"toolveto.toml": 'extends = ["toolveto:user"]\n' + granting})
    site.do("toolveto trust")
    with site.inside() as shell:
        assert shell.succeeding(lines) == lines[:1]
        assert "'.env' in reveal is not granted" in shell.greeting


@pytest.mark.parametrize("place", ["", ".toolveto/"])
def test_store_and_log_are_out_of_reach_under_any_policy(tmp_path, place):
    policy = f'[state]\nurl = "sqlite:///{place}state.db"\n'
    policy += rule(kind="audit", scope="*", path=f"{place}audit.jsonl")
    policy += rule(kind="quota", scope="bash", max=1)
    site = Site(tmp_path, {"toolveto.toml": policy})
    site.do("toolveto trust")
    site.write({"~/.local/state/toolveto/log/hooks.jsonl": "record"})
    files = ["state.db", "state.db-wal", "state.db-journal", "state.db.key", "audit.jsonl"]
    with site.inside() as shell:
        lines = [f"echo >> {place}{name}" for name in files]
        lines += [f"grep -a . {place}{name}" for name in files]
        lines += [f"mkdir -p {place}audit.jsonl.old/a", "grep -r record ~/.local/state"]
        assert shell.succeeding([*lines, "echo >> toolveto.toml"]) == []
    site.do("grep -r record ~/.local/state")
    # The store and the log still work for toolveto.
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Bash"}
    payload = shlex.quote(json.dumps(event | {"tool_input": {"command": "ls"}}))
    with site.inside() as shell:
        call = f"echo {payload} | toolveto-hook claude-code"
        assert ["deny" in shell.output(call) for _ in range(2)] == [False, True]
    site.do("toolveto audit verify")


@pytest.mark.parametrize("place", ['path = "audit.jsonl"', 'to = "store"'])
def test_an_index_that_is_built_while_the_agent_runs_is_out_of_reach(tmp_path, place):
    site = Site(tmp_path, {"toolveto.toml": f'[[rules]]\nkind = "audit"\nscope = "*"\n{place}\n'})
    site.do("toolveto trust")
    with site.inside() as shell:
        site.do("toolveto audit stats")
        (index,) = site.project.rglob("index.sqlite")
        lines = [f"grep -a SQLite {index}", f"echo >> {index}", f"rm {index}"]
        assert shell.succeeding(["grep audit toolveto.toml", *lines]) == [
            "grep audit toolveto.toml"
        ]


def test_sockets_of_programs_outside_are_hidden(tmp_path):
    site = Site(tmp_path)
    names = [str(site.home / "agent.sock"), str(site.project / "dev.sock")]
    names += [str(site.folder / "ssh.sock"), str(site.home / "build.sock")]
    with site.start("python", "-c", _LISTEN, *names) as server:
        server.stdout.readline()
        lines = [f"{_CONNECT} {name}" for name in names]
        only_outside(site, lines)
        site.write({OWN: rule(kind="sandbox", reveal=["~/build.sock"], reveal_env=["SSH_*"])})
        site.environ["SSH_AUTH_SOCK"] = names[2]
        with site.inside() as shell:
            assert shell.succeeding(lines) == lines[2:]


def test_a_planted_link_or_git_file_opens_nothing(tmp_path):
    site = Site(tmp_path, {OWN: PACK + rule(kind="sandbox", writable=["out"]), "~/other/a": ""})
    site.do("git init -q ~/other && mv .git .old && echo gitdir: ~/other/.git > .git")
    only_outside(site, ["touch ~/other/.git/a"])
    side = site.home / "worktrees/side"
    site.write({"~/worktrees/side/.git": "gitdir: .", "~/worktrees/side/gitdir": ".git"})
    with site.inside(cwd=side) as shell:
        assert shell.succeeding(["touch ~/new", "touch .git", "touch new"]) == ["touch new"]
    site.do("rmdir out; ln -s ~/other out")
    status, output = site.attempt("toolveto run -- touch out/new")
    assert (status, "is a link" in output) == (125, True)
    assert not (site.home / "other/new").exists()


def test_stubs_outlast_every_run_that_shares_them_and_no_more(tmp_path):
    site = Site(tmp_path, {"~/.codex/config.toml": ""})
    excluded = (site.project / ".git/info/exclude").read_text()
    with site.inside() as first:
        with site.inside() as second:
            second.output("mkdir .github/workflows")
        assert first.succeeding(["echo > toolveto.toml", "echo > .claude/settings.json"]) == []
        assert site.do("git status --short && toolveto check bash command=ls >/dev/null 2>&1") == ""
        # Codex is installed, and would not start outside if it could not read its settings.
        assert site.do("cat .codex/config.toml .codex/hooks.json") == "{}"
        first.process.send_signal(signal.SIGKILL)
        deadline = time.monotonic() + 30
        while (site.project / ".git/info/exclude").read_text() != excluded:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    assert site.listing() == dict.fromkeys([".github", ".github/workflows"], 0o40755)


def test_without_bubblewrap_or_namespaces_nothing_runs(tmp_path):
    site = Site(tmp_path)
    confined = "bwrap --dev-bind / / --unshare-user"
    causes = {
        f"{confined} --disable-userns": "namespaces",
        f"{confined} --ro-bind /etc/hostname $(command -v bwrap)": "Install the bubblewrap",
    }
    for wrapper, advice in causes.items():
        status, output = site.attempt(f"{wrapper} toolveto run -- touch ran")
        assert (status, advice in output) == (125, True), output
    assert site.listing() == {}


def test_a_virtual_environment_is_open_unless_a_rule_denies_it_whole(tmp_path, secret):
    names = ("pyvenv.cfg", "bin/tool")
    files = {f"{folder}/{name}": secret for folder in (".env", ".envs") for name in names}
    site = Site(tmp_path, {OWN: PACK + denying("read", "./.envs"), **files})
    with site.inside() as shell:
        shell.output(f"grep {secret} .env/bin/tool")
    only_outside(site, [f"grep {secret} .envs/bin/tool"])
