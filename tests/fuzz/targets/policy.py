"""A policy file loads or raises PolicyError, and one that loads can be written and read again."""

import json
import re
import tomllib
from pathlib import Path

from toolveto import Policy, PolicyError

SEEDS = [
    b'version = 1\ndefault = "ask"\non_opaque = "deny"\n[[floor]]\nscope = ["a", "b:*"]\n',
    b'[[rules]]\nid = "a"\nkind = "denylist"\nscope = "bash"\nreason = "No."\nmode = "shadow"\n'
    b'matcher = { param_path = "command", op = "shell", value = ["git push -f|--force"] }\n'
    b'unless = [{ call_path = "context.role", op = "equals", value_from = "user" }]\n',
    b'[[rules]]\nkind = "gated-allowlist"\nscope = "q"\nstmt_param = "sql"\nsource_tool = "r"\n'
    b'result_path = "a.*"\nread_pattern = "(?i)select"\nuses = 2\nttl_seconds = 1.5\n',
    b'[[rules]]\nkind = "dlp"\nscope = "*"\ndetect = ["email"]\npatterns = { id = "E-[0-9]+" }\n',
    b'[[rules]]\nkind = "audit"\nscope = "*"\npath = { env = "NAME" }\n',
    b'[state]\nurl = "sqlite:///state.db"\n[approvals]\nvia = "inbox"\ntimeout_seconds = 5\n',
    b'include = ["policy.toml", "toolveto:none"]\ndisable = ["a"]\n',
    b'[[tests]]\ntool = "a"\nargs = { b = 1 }\nexpect = "deny"\n',
    b'{"hooks": [{"Kind": "custom", "name": "ask", "Scope": "a", "matcher": {}, "id": null}]}',
    *(
        b'{"rules":[{"kind":"ask","scope":"a","matcher":{"param_path":"b","op":%s}}]}' % test
        for test in [
            b'"gt","value":1e3',
            b'"equals","value":[1,"a",true]',
            b'"regex","value":"^a+$"',
            b'"glob","value":"a*[b-c]"',
            b'"path","value":["~/a/**","!*.[ch]"],"exact":true',
            b'"shell","value":"A=* sudo rm -n b* | sh"',
            b'"host","value":["*.a.example","10.0.0.0/8","::1"]',
            b'"sql_table","value":"a.*","dialect":"pg"',
        ]
    ),
]
SEEDS += [json.dumps(tomllib.loads(seed.decode())).encode() for seed in SEEDS if seed[:1] != b"{"]
WORDS = (
    rb"nan inf 1979-05-27 07:32:00 \u0000 \\ ** [[rules]] allowlist quota rewrite truncate loop "
    b"permissions stop-gate requires contains exists shell_path sql env NAME id scope unless floor "
    b"allow deny ask max per set needs since fields restore_to bind_params read_dialect version"
).split()
FINDINGS = {"null in a list": b'{"tests": [{"tool": "a", "args": {"b": [null]}}]}'}

# An include could name any file on the machine, so only those beside the policy are followed.
_MAY_LEAVE_THE_FOLDER = re.compile(rb"(?is)(?=.*include).*[/~\\]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def check(data):
    if _MAY_LEAVE_THE_FOLDER.match(data.replace(b"\0", b"")):
        return
    try:
        policy = _load(data)
        written = policy.to_toml()
    except PolicyError:
        return
    if _SURROGATE.search(written):  # `toolveto convert` refuses it.
        return
    again = _load(written.encode())
    assert again.to_toml() == written
    assert (again.default, len(again.rules)) == (policy.default, len(policy.rules))
    assert _load(written.encode()).digest == again.digest


def _load(data):
    path = Path.home() / "policy.toml"
    path.write_bytes(data)
    return Policy.from_file(path, environ={"NAME": "value"})
