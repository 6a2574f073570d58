"""No text hides a forbidden command before or after it, and `bash -c` hides nothing in it."""

import shlex

from fuzz.judging import judge, text_of

from support import guard_of, rule, where

SEEDS = [
    b"ls -l a | grep -v 'b c' && echo \"$(cat `pwd`/a)\" > out 2>&1 # d",
    b"A=1 sudo -u b env -S 'timeout 5 rm' -r{f,v} -- $'\\x61' ${b:-c} ~/d",
    b"for a in b c; do if [[ -f $a ]]; then cd a || exit; fi; done; f() { (ls) & }",
    b"case $a in b|c) ls;; *) echo $((1 + a[2])) <(ls);; esac",
    b"cat <<-A <<'B' | sh\n\t$(ls)\n\tA\nb\nB\n",
    b"find . -name '*.a' -exec sh -c 'rm \"$1\"' _ {} + | xargs -I% cp % keys/{1..3}",
    b'a=(b c); while read -r d; do eval "git -C $d push -f"; done <<< e',
    b"pushd a && cp -rt ~ b/ .e*; popd; cd -; dd if=keys of=/dev/a; curl -F a=@file:///b",
    b"git -C a checkout b -- c; git push -uf d +e; kubectl -n=a delete b --dry-run=client",
    b"export a=~root/b; for c in $a {1..9..2}; do sed -i.b -e s/a/b/ $c; done; awk -F= 1 a",
    b"ssh -p 1 a 'sudo -s' <<< ls; docker exec b sh -c ls; uv run python -m c; npx d@1",
    b"coproc a { time -p ! ls; }; function b() ( ((c++)) ); select d in @(e|f); do :; done",
    b"echo ${#a[@]} ${b/c/$[1]} $\"d\" $'\\cA\\u00e9\\101' {e}>&- `echo \\`ls\\``",
]
WORDS = [
    *rb"""$( ${ $(( )) ` ' " $' \ ; ;; && || | |& & < > >> << <<< <( { }""".split(),
    *b"( ) [[ ]] # ! = * ..".split(),
    *(b"%s " % word for word in b"rm -rf ls time coproc function eval exec ssh trap cd".split()),
    b"\\\n",
]
FINDINGS = {}

_NO_RM = guard_of(rule("denylist", where("command", "shell", "rm -rf")))
_ONLY_LS = guard_of(rule("allowlist", where("command", "shell", ["ls", "echo"])), default="deny")
_NO_KEYS = guard_of(
    rule("denylist", where("command", "shell_path", "keys")), include=["toolveto:coding-agent"]
)


def check(data):
    line = text_of(data)
    verdict = judge(_NO_RM, command=line)
    if judge(_ONLY_LS, command=line) == "allow":
        assert verdict == "allow", "permitted as harmless, but restricted"
    if verdict == "deny":
        assert judge(_NO_RM, command=f"bash -c -- {shlex.quote(line)}") != "allow"
    assert judge(_NO_KEYS, command=f"cat keys\n{line}") != "allow"
    # Only an open here-document can make data of the next lines.
    if "<<" not in line.replace("\\\n", ""):
        assert judge(_NO_RM, command=f"{line}\n\nrm -rf a") != "allow"
