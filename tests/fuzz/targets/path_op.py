"""A glob and, on the next line, a path. However it is spelt, a path is the file that it names."""

import functools
import os
from pathlib import Path

from fuzz.judging import judge, text_of

from support import guard_of, rule, where
from toolveto import PolicyError

SEEDS = [
    b"*.pem\nkeys/a.pem",
    b"./src/**/[a-c]?.py\nsrc/../src/x/ab.py",
    b"~/keys\n~/keys//./a",
    b"/a/[!b]\\*\nfile:///a/c%2a",
    b".env*\nlink/../.env.local",
    b"keys/\nlink/a",
]
WORDS = [
    *rb"/ .. ../ ./ ~ ** /**/ [ ] [! [^ - \ ! {a,b} [:alpha:] file:// %00 %2e keys link".split(),
    *(each.encode() for each in ["İ", "ß", "e\u0301", "\0"]),
]
FINDINGS = {}


@functools.lru_cache(maxsize=1024)
def _guards(glob):
    test = where("path", "path", glob)
    return guard_of(rule("denylist", test)), guard_of(rule("allowlist", test), default="deny")


_NO_KEYS, _ONLY_KEYS = _guards("./keys")


def check(data):
    glob, _, path = text_of(data).partition("\n")
    _check_against_the_system(path)
    try:
        restricting, permitting = _guards(glob)
    except PolicyError:
        return
    verdicts = judge(restricting, path=path), judge(permitting, path=path)
    assert verdicts != ("allow", "allow"), "what a glob permits, it must also restrict"


def _check_against_the_system(path):
    home = Path.home().resolve()
    if not (home / "link").is_symlink():
        (home / "keys" / "inner").mkdir(parents=True)
        (home / "link").symlink_to("keys/inner")
    restricted, permitted = judge(_NO_KEYS, path=path), judge(_ONLY_KEYS, path=path)
    if "\0" in path or path.lower().startswith(("file:", "~")):
        return
    is_inside = Path(os.path.realpath(home / path)).is_relative_to(home / "keys")
    assert (restricted if is_inside else permitted) != "allow"
