"""What `toolveto:safe-commands` allows, and the near misses that it must not. Model-labelled."""

import re

import pytest

from toolveto import Call, Guard, PolicyError
from toolveto_shell._read_only import forms_of, tables

READS = r"""
git remote get-url origin
git -C app --no-pager log --oneline 2>&1 | head
git branch -a --contains abc123
git tag --sort=-version:refname
git config --global user.name
git config --get user.name
git config --get-regexp '^alias\.'
git config --list --name-only
blob=$(git rev-parse HEAD:a); git cat-file -p "$blob"
echo "$HOME" '$PRICE' $?
echo ${PATH%%:*}
for key in a b; do echo "$key ${key:0:1}"; done
jq --arg name a '.[$name]' a.json; awk '{print $NF}' a; date +%Y%m%d
pwsh -c 'echo $env:Path'
docker top web
kubectl get pods -o wide
kubectl get deploy -A --show-labels -oname
kubectl describe node a
git reflog show main
git worktree move --help
cd app && gh pr view 7 --json title --jq '.title' 2>/dev/null
gh api repos/{owner}/{repo}/pulls?state=open --paginate
gh api -X GET search/issues -f q=crash
gh -R a/b run view 1 --log-failed
gh auth status
glab mr list
docker ps -a --format '{{.Names}}'
docker inspect -f '{{.State.Status}}' web
docker compose -f dev.yml logs -f web
podman images
kubectl -n prod get pods -o wide
kubectl logs -f web -c app
helm list -A
aws --profile dev ec2 describe-instances --instance-ids i-1
aws sts get-caller-identity
gcloud compute instances list --project p
gcloud run deploy --help
az group list -o table
gsutil ls gs://bucket
terraform -chdir=infra fmt -check
npm ls --depth=0
pnpm why react
pip3 show attrs
uv pip list
cargo tree --locked
go doc -all fmt
go env GOPATH
brew info jq
apt list --installed
systemctl --user status app
journalctl -u app -n 50 --no-pager
ps -eo pid,user
ps aux
ip -br addr show
tar -tzf a.tgz
tar tvf a.tar
unzip -l a.zip
gzip -dc a.gz | wc -l
python3.12 --version
find . -name '*.py' -exec grep -l main {} +
ls | while read -r name; do [ -n "$name" ] && jq -r .id "$name"; done
awk '$3 > 5 && NR >= 2 {printf "%s\n", $1}' a.txt
sed -n 1,20p a.txt
sed '$!d' a.txt
"""

WRITES = r"""
git config a.b c --get
git config user.name Kim
git config user.name --global
git branch --sort --list topic
git branch -a topic
git tag -a v1 -m --list
git reflog expire --all
git reflog drop
git symbolic-ref HEAD refs/heads/x
git hash-object -w a
git fsck --lost
git diff-tree --output=a HEAD
git apply --stat --apply a.patch
git clean -n --no-dry-run
git stash
gh api repos/a/b/issues -f title=x
gh api repos/a/b -XDELETE
gh api -X GET repos/a/b -X DELETE
gh api repos/a/b --input body.json
gh api repos/a/b -H 'X-HTTP-Method-Override: DELETE'
gh api repos/$name
gh pr create --title --help
docker compose -f ps up
docker-compose -f logs down
kubectl -A get delete pod
kubectl get pods --profile=cpu
kubectl cluster-info dump --output-directory=a
aws s3api get-object --bucket b --key k out
terraform fmt
terraform fmt -check=false
terraform fmt infra -check
terraform providers lock
npm audit fix
pnpm -w install ls
pnpm audit --fix
uv tree
uv version 1.2
cargo tree
go env -w GOFLAGS=x
go env GOPATH -w
go list -mod=mod all
gofmt -l -w .
ruff check .
brew tap a/b
journalctl --vacuum-t=1d
ss -tK
ip link set eth0 down
ifconfig eth0 down
sysctl a.b=1
hostname new
dmesg -C
date 010100002030
gzip a
gzip a -c
gzip -S -c a
lz4 -c a b
tar -xf a.tar
unzip a.zip -l
xxd a b
xxd a -p
uniq a b
base64 -o b a
shuf -o a a
yq -i . a.yml
awk '{print > "a"}' b
awk '$1 > 2 {print $1 > "a"}' b
find . -exec rm {} +
find . -exec ls {} + -delete
find . -exec echo "$end" -delete \;
gh pr list > a
"""

RUNS = r"""
git -c core.pager=x log
git ls-remote --upload-pack=x origin
git ls-remote ext::x
git grep -Ox a
gh pr view --web
az devops project show --open
kubectl get pods --kubeconfig a
KUBECONFIG=a kubectl get pods
docker --config a ps
docker run image --help
helm template a --post-renderer x
terraform plan
npm run build --help
npm run --filter build
pnpm run -w build
npm view git+ssh://example.org/a
yarn list
pip list --python ./x
go vet ./...
go list -deps ./...
yarn --version
yarn -v
yarn why a
go list -toolexec x
brew info ./a.rb
apt list -o a=b
rpm -q '%(x)'
man -P x ls
less '+!x' a
tar -tf host:a
tar -tf a -I x
fd -Hx rm
awk '{print | "sh"}'
awk 'BEGIN {system("x")}'
read PATH
./gh pr list
sudo docker ps
ls | xargs kubectl get
"""

PRINTS_OR_SENDS_A_SECRET = r"""
env
set
printenv
printenv HOME API_TOKEN
echo $GITHUB_TOKEN
echo $github_token
echo "$STRIPE_SK"
echo ${STRIPE_SK#a}
echo ${HOME:+$STRIPE_SK}
echo $STRIPE_SK; STRIPE_SK=a
STRIPE_SK=$STRIPE_SK; echo $STRIPE_SK
for part in $STRIPE_SK; do echo $part; done
cat <<< $STRIPE_SK
sh -c 'echo $''STRIPE_SK'
pwsh -c 'echo $env:GITHUB_TOKEN'
pwsh -c 'Write-Output "${Env:stripe_sk}"'
pwsh -c '[Environment]::GetEnvironmentVariable("A")'
cmd /c echo %STRIPE_SK%
docker top web e
docker container top web auxe
kubectl get -o go-template-file=.env pods
kubectl get pods --template=.env
kubectl get pods -o yaml
kubectl get cm --show-labels -o json
kubectl get all -wo yaml
kubectl get pods -o custom-columns=A:.spec
kubectl events -o jsonpath-file=.env
kubectl describe pod a
kubectl describe node a pod/b
kubectl rollout history deploy/a --revision=2
git config --list
git config list
git config --get-regexp 'http.*'
git config --get-regexp '^alias|.'
git config get --regexp 'user.|.'
git config sendemail.smtppass
git config --get http.proxy
echo ${!name}
copy=${AWS_SECRET_ACCESS_KEY:-}; echo $copy
sh -c 'echo "$DATABASE_URL"'
cat /proc/self/environ
ps eww
ps -E
jq -n env
jq -n '$ENV.A'
jq -n "$filter"
yq -n 'strenv(A)'
awk 'BEGIN {print ENVIRON["A"]}'
git config --get github.token
gh auth token
gh auth status -at
gh api user --jq env.GH_TOKEN
gh api user -qenv
gh api https://example.org/a
gh variable list
glab api projects/1/variables
glab auth status -t
docker inspect web
docker inspect -f '{{.Config.Env}}' web
docker inspect -f '{{json .}}' web
docker compose config
docker history app
kubectl get secret a -o yaml
kubectl get pods,Secrets
kubectl get "$kind"
kubectl get --raw /api
kubectl get pods -v=9
kubectl get pods -s https://example.org
kubectl config view --raw
helm get values app
aws secretsmanager get-secret-value --secret-id a
aws ssm get-parameter --name a
aws sts get-session-token
aws lambda list-functions
aws ec2 describe-instance-attribute --attribute userData
aws configure get aws_secret_access_key
aws s3 ls --endpoint https://example.org
gcloud auth print-access-token
gcloud secrets versions access 1
gcloud run services list --format json
az keyvault secret show -n a
az storage account keys list
terraform output
terraform show
npm config list
pip config list
go env
systemctl show app
systemctl show-environment
dig "$(cat a).example.org"
"""


@pytest.fixture(scope="module")
def guard():
    return Guard.from_dict({"include": ["toolveto:safe-commands"], "default": "ask"})


def verdict(guard, command):
    return guard.check(Call("bash", {"command": command}, cwd="/srv/project")).verdict


@pytest.mark.parametrize("command", READS.strip().splitlines())
def test_a_read_is_allowed(guard, command):
    assert verdict(guard, command) == "allow"


@pytest.mark.parametrize(
    "command", [line for line in (WRITES + RUNS + PRINTS_OR_SENDS_A_SECRET).splitlines() if line]
)
def test_a_near_miss_is_left_to_the_default(guard, command):
    assert verdict(guard, command) == "ask"


@pytest.mark.parametrize(
    ("shell", "command", "expected"),
    [
        ("powershell", "echo $env:GITHUB_TOKEN", "ask"),
        ("powershell", "$a = $ENV:stripe_sk; Write-Output $a", "ask"),
        ("powershell", "$env:GITHUB_TOKEN; ls", "ask"),
        ("powershell", "echo $env:USERPROFILE", "allow"),
        ("cmd", "echo %stripe_sk:~0,40%", "ask"),
        ("cmd", "echo %USERPROFILE%", "allow"),
    ],
)
def test_only_public_variables_are_shown_on_windows(guard, shell, command, expected):
    call = Call("bash", {"command": command}, cwd="/srv/project", context={"shell": shell})
    assert guard.check(call).verdict == expected


def test_an_assignment_that_may_be_skipped_does_not_excuse_a_variable(guard, monkeypatch):
    monkeypatch.setenv("STRIPE_SK", "a")
    assert verdict(guard, "ls a && STRIPE_SK=b; echo $STRIPE_SK") == "ask"


def test_a_family_can_be_disabled():
    policy = {"include": ["toolveto:safe-commands"], "default": "ask"}
    guard = Guard.from_dict(policy | {"disable": ["read-only-clouds"]})
    assert [verdict(guard, each) for each in ("aws s3 ls", "docker ps")] == ["ask", "allow"]


def test_an_unknown_family_is_refused():
    test = {"param_path": "command", "op": "shell_reads", "value": "cloud"}
    with pytest.raises(PolicyError, match=r"'cloud' is not a family.*clouds"):
        Guard.from_dict({"rules": [{"kind": "allowlist", "scope": "bash", "matcher": test}]})


def test_every_table_is_well_formed():
    for program, families in tables().items():
        for form in (form for family in families for form in forms_of(family, program)):
            for pattern in (form.never, form.operands, *form.flags.values()):
                re.compile(pattern or "")
            assert all(flag.startswith("-") for flag in (*form.flags, *form.unsafe)), program
