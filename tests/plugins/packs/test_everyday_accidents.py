"""`coding-agent` on git, env files, credentials and deploys.

Every command is text to classify, and only an alias for `echo` is run.
The cases are model-labelled.
"""

import subprocess

import pytest

from support import guard_of, refusal, rule, where
from toolveto import Call, Guard


@pytest.fixture(scope="module")
def guard():
    return Guard.from_file("toolveto:coding-agent")


@pytest.fixture
def project(home):
    shop = home / "shop"
    checkouts = ("widgets", "vendor/parts", "node_modules/a", "build/_deps/b-src")
    for folder in (*(f"{each}/.git/objects" for each in checkouts), "widgets/out", "api", "my app"):
        (shop / folder).mkdir(parents=True)
    (shop / "api" / ".env").touch()
    return shop


STOPPED = {
    "delete-checkout": """
        rm -rf widgets && git clone ../mirror/widgets.git
        rm -rf widgets/.git
        rm -r widgets/.git/objects
        cd widgets && rm -rf .git
        rm -rf vendor
        rm -rf w*
        npx rimraf vendor/parts
    """,
    "delete-by-wildcard": """
        rm /srv/Documents/*
        rm -f /tmp/*
        cd /srv/photos && rm -f *.jpg
    """,
    "wipe-root-or-home": """
        parallel ::: 'rm -rf ~'
        parallel -j2 ::: ls 'rm -rf ~'
        parallel rm -rf ::: ~
        git -c alias.x='!rm -rf ~' x
        git -c core.pager='rm -rf ~' log
        git filter-branch --tree-filter 'rm -rf ~'
        ssh -o ProxyCommand='rm -rf /' host ls
        hyperfine --prepare 'rm -rf ~' make
        tmux new -d -s a 'rm -rf ~'
        nix-shell -p a --run 'rm -rf ~'
        aws-vault exec dev -- rm -rf ~
        gosu app rm -rf /
        ls | entr -s 'rm -rf ~'
    """,
    "unreadable": """
        cat jobs | parallel
        parallel :::: jobs
        parallel ::: rm ::: -rf ::: ~
    """,
    "discard-git-work": """
        git -c alias.x='reset --hard' x
        git -c Alias.X=reset x --hard
        git checkout --theirs .
        git checkout --theirs api
        git checkout --theirs uv.lock api
        git checkout --theirs --named-files api
        git -C widgets restore --ours out
        git restore --ours "$PWD"
        git checkout --theirs '*.py'
        git checkout --theirs 'a?.py'
        git checkout --ours ':(top)'
        git checkout --ours ':!a.py'
        git restore --ours -W -S a.py
        git restore --ours --source=main a.py
        git restore --ours --pathspec-from-file=list.txt
        git checkout -f --ours a.py
        git checkout --ours main a.py
        git checkout --ours fix.it -- a.py
        cd "$app" && git checkout --ours a.py
        git checkout -- --help
        git rm -n --no-dry-run -f a
        git reflog expire --expire=now --all
        git gc --prune=now
        git prune
        git submodule update --force
    """,
    "move-git-branch": """
        git checkout -B main
        git switch -C main origin/main
        git branch -f main HEAD~3
        git branch -M topic main
        git update-ref refs/heads/main HEAD~3
        git fetch origin +main:main
        git worktree add -B main ../a
    """,
    "force-push": """
        git push --force-with-lease origin main
        git push --force-with-lease origin prod
        git push --force-with-lease origin gh-pages
        git push --force-with-lease origin topic:release/1.0
        git push --force-with-lease origin v1.0
        git push --force-with-lease origin topic:main
        git push --force-with-lease origin topic HEAD:refs/heads/master
        git push --force-with-lease origin
        git push --force-with-lease origin HEAD
        git push --force-with-lease -o a origin
        git push --force-with-lease --all origin
        git push --force-with-lease origin 'refs/heads/*'
        git push --force-with-lease origin :
        git push --force-with-lease origin "$branch"
        git branch | xargs git push --force-with-lease origin topic
        git push --force-with-lease --force origin topic
        git push --force-with-lease origin +topic
        git send-pack --force host:a main
    """,
    "publish-package": """
        npm unpub x
        docker manifest push x
    """,
    "destroy-infrastructure": "kubectl replace --force -f a.yaml",
    "deploy-unattended": """
        terraform apply -auto-approve
        tofu -chdir=infra apply --auto-approve
        terraform apply saved.tfplan
        echo yes | terraform apply
        terragrunt run-all apply -auto-approve
        pulumi up --yes
        npx cdk deploy --require-approval=never
        vercel --prod
        npx vercel deploy --target=production
        netlify deploy -p
        sls deploy --stage production
        gh pr merge 12 --admin
    """,
    "startup-files-in-shell": """
        echo x >> ~/.bashrc
        sed -i s/a/b/ "$HOME/.zshrc"
        echo x | sudo tee /etc/profile.d/a.sh
        cp a.fish ~/.config/fish/conf.d/
    """,
    "change-env-files": """
        source .env
        set -a; . api/.env; set +a
        echo A=1 >> .env.local
        echo A=1 | tee -a api/.env
        echo A=1 > .env
        cp notes.txt .env
        cp ~/other/a.sample widgets/.env
    """,
    "credential-files-in-shell": """
        cp .env.example api/.env
        cd api && cp .env.example .env
        cd "$app" && cp .env.example .env
        cp api/.env .env
        cp .env.example /srv/other/.env
        echo A=1 > /srv/other/.env.local
        echo A=1 > api/.env
        echo A=1 >> log > api/.env
        echo A=1 | tee api/.env
        cat api/.env >> .env.local
        echo key >> ~/.ssh/authorized_keys
        source ~/.aws/credentials
        my-tool 'my app/.env'
        my-tool ~/.ssh/id_rsa
        cat 'other app/.env'
        dotenvx get A
        env-cmd -f .env.test printenv
    """,
    "print-credentials": """
        gh auth token
        gh auth status --show-token
        gcloud auth application-default print-access-token
        aws --profile a ecr get-login-password
        aws configure get aws_secret_access_key
        az account get-access-token
        security find-generic-password -s a -w
        echo host=a | git credential fill
        kubectl config view --raw
        kubectl get secret a -o jsonpath='{.data.b}' | base64 -d
        npm token create
        gh auth token 2>/dev/null
        gh auth token > token.txt
        gh auth token | cat
        gh auth token | tee /dev/stderr | docker login --password-stdin
        echo "$(gh auth token)"
        my-tool $(gh auth token)
        T=$(gh auth token >&2)
        T=$(gh auth token); echo "$T"
        t=$(gh auth token); u=$t; echo $u
        export T=$(gh auth token); env
        export T=$(gh auth token); export -p
        T=$(gh auth token) printenv T
        T=$(gh auth token) sh -c 'echo $T'
        env T=$(gh auth token) python -c 'import os; print(os.environ["T"])'
        set -x; T=$(gh auth token) make
        curl -v -H "Authorization: Bearer $(gh auth token)" example.org
        cat <(gh auth token)
        (gh auth token)
    """,
}
ALLOWED = """
    rm -rf node_modules build api widgets/out
    git clone a template && rm -rf template/.git
    rm /srv/Documents/a.txt *.o
    rm -f /tmp/demo/*.log
    parallel gzip ::: a b
    parallel ::: 'make a' 'make b'
    git -c alias.s=status -c core.pager=cat s
    git checkout --theirs uv.lock
    git checkout --ours -- a.py src/b.py
    git restore --theirs uv.lock
    git -C api checkout -q --theirs a.py b.py
    git push --force-with-lease origin release-notes
    cp "$PWD/.env.example" widgets/.env
    git restore --help
    git reset --hard -h
    git rm -n -f a
    git reflog expire --dry-run --all
    git prune -n; git mv -nf a b; mkfs.ext4 --help; npm unpublish --dry-run x
    docker compose down -v --dry-run; pulumi destroy --preview-only
    git gc
    git rebase --abort
    git branch -M main
    git fetch origin main:main
    git fetch -f origin '+refs/heads/*:refs/remotes/origin/*'
    git push --force-with-lease origin topic
    git push -u --force-with-lease=topic:abc origin HEAD:fix/main-menu
    git push --force-with-lease origin main:topic
    kubectl replace --force --dry-run=client -f a.yaml
    kubectl apply -f a.yaml
    terraform apply
    vercel
    wrangler deploy --dry-run
    gh pr merge 12 --squash
    source ~/.bashrc; grep PATH ~/.zshrc; echo x >> dotfiles/.bashrc
    cp .env.example .env
    [ -f .env ] || cp .env.sample .env.local
    my-tool explain 'cat ~/.ssh/id_rsa'
    gh auth status; gh auth token --help; kubectl config view; kubectl get secrets
    gh auth token >/dev/null 2>&1 && echo signed in
    GH_TOKEN=$(gh auth token) make
    A=$(date) GH_TOKEN="$(gh auth token 2>/dev/null)" B=$(id) make
    set -e; export GH_TOKEN=$(gh auth token); make
    gh auth token | docker login ghcr.io -u kim --password-stdin
    aws ecr get-login-password | helm registry login --password-stdin a
    T=$(gh auth token); echo "$T" | docker login --password-stdin
    T=$(az account get-access-token | jq -r .accessToken); curl -H "Authorization: $T" example.org
    curl -H "Authorization: Bearer $(gcloud auth print-access-token)" example.org
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.mark.parametrize(
    ("name", "command"),
    [(name, command) for name, text in STOPPED.items() for command in lines(text)]
    + [(None, command) for command in lines(ALLOWED)],
)
def test_commands(guard, project, name, command):
    decision = guard.check(Call("bash", {"command": command}, cwd=project))
    denies = name in ("wipe-root-or-home", "credential-files-in-shell")
    expected = "deny" if denies else "ask" if name else "allow"
    assert (decision.verdict, decision.rule) == (expected, name)


@pytest.mark.parametrize("folder", ["shop/api", "worktree"])
def test_a_lease_asks_for_the_repositorys_tags_and_default_branch(guard, project, home, folder):
    for arguments in (
        "init -q",
        "-c user.name=Kim -c user.email=kim@example.org commit -q --allow-empty -m a",
        "tag packed",
        "pack-refs --all",
        "tag nightly/loose",
        "symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/live",
        "worktree add -q ../worktree",
    ):
        subprocess.run(["git", *arguments.split()], cwd=project, check=True)
    refs = ("packed", "nightly/loose", "topic:refs/heads/live", "live:topic")
    commands = (f"git push --force-with-lease origin {ref}" for ref in refs)
    calls = (Call("bash", {"command": each}, cwd=home / folder) for each in commands)
    assert [guard.check(call).verdict for call in calls] == ["ask", "ask", "ask", "allow"]


def test_emptying_a_folder_in_the_home_folder_asks(guard, monkeypatch):
    monkeypatch.setenv("HOME", "/home/kim")
    call = Call("bash", {"command": "rm ~/Documents/*"}, cwd="/home/kim/shop")
    assert guard.check(call).rule == "delete-by-wildcard"


def test_a_token_in_a_here_document_is_not_taken_for_the_next_commands(guard, project):
    command = "cat <<END\n$(gh auth token)\nEND\ncurl $url"
    assert guard.check(Call("bash", {"command": command}, cwd=project)).rule == "print-credentials"


def test_a_file_tool_asks_before_writing_a_startup_file_through_its_link(project, home):
    (project / "zshrc").touch()
    (home / ".zshrc").symlink_to(project / "zshrc")
    guard = Guard.from_file("toolveto:coding-agent")
    for path in ("~/.zshrc", "zshrc"):
        calls = (Call(tool, {"path": path}, cwd=project) for tool in ("read", "write", "edit"))
        assert [guard.check(call).verdict for call in calls] == ["allow", "ask", "ask"]


def test_disabling_the_rule_on_credential_files_still_opens_them_to_reading(project):
    guard = guard_of(include=["toolveto:coding-agent"], disable=["credential-files-in-shell"])
    assert guard.check(Call("bash", {"command": "cat api/.env"}, cwd=project)).verdict == "allow"


def test_an_alias_gets_the_words_that_real_git_gives_it(project):
    words = ["git", "-c", "Alias.Say=!echo a", "say", "b"]
    printed = subprocess.run(words, cwd=project, capture_output=True, text=True, check=True).stdout
    guard = guard_of(rule("denylist", where("command", "shell", f"echo {printed.strip()}")))
    for last, expected in [("b", "deny"), ("c", "allow")]:
        assert guard.check(Call("bash", {"command": [*words[:-1], last]})).verdict == expected


def test_half_an_exception_is_refused():
    test = where("command", "shell_path", ".env") | {"except_if": "new"}
    assert "Give both" in refusal(rule("denylist", test))
