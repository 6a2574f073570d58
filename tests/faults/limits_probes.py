"""Inputs of an exact size for each limit. Run as `limits_probes.py PROBE SIZE...`.

It caps its own memory and CPU time, and prints what the guard said at each size as a line of JSON.
"""

import json
import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

from toolveto import Call, Guard, PolicyError

MIB = 1024 * 1024
MOST_MEMORY = 2048 * MIB
MOST_SECONDS = 120
DLP = {"kind": "dlp", "scope": "*", "args": "deny"}


def matching(kind, path, op, value, **keys):
    matcher = {"param_path": path, "op": op, "value": value, **keys}
    return {"kind": kind, "scope": "*", "matcher": matcher}


ask, denylist = partial(matching, "ask"), partial(matching, "denylist")


def judged(args, *rules):
    with Guard.from_dict({"rules": list(rules)}) as guard:
        decision = guard.check(Call("tool", args, session="s"))
    return decision.verdict, decision.reason


def finished(data, *rules):
    with Guard.from_dict({"rules": list(rules)}) as guard:
        result = guard.run(Call("tool", session="s"), lambda: data)
    if result.error:
        return "withheld", result.error.message
    return "unchanged" if result.data == data else "changed", ""


def loaded(text):
    """The verdict on the tool `last`, which shows that the policy was read to its end."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.toml")
        path.write_bytes(text.encode())
        try:
            with Guard.from_file(path) as guard:
                return guard.check(Call("last")).verdict, ""
        except PolicyError as error:
            return "refused", str(error)


def filled(size, filler, start="", end=""):
    """Text of exactly `size` bytes in UTF-8."""
    times, spare = divmod(size - len(start) - len(end), len(filler.encode()))
    return start + filler * times + " " * spare + end


def nested(depth, core):
    for level in range(depth):
        core = [core] if (depth - level) % 2 == 0 else {"k": core}
    return core


def rule_for(tool):
    return f'\n[[rules]]\nkind = "denylist"\nscope = "{tool}"\n'


def policy_bytes(size):
    return loaded(filled(size, "# " + "note " * 15 + "\n", end=rule_for("last")))


def policy_rules(count):
    return loaded("".join(map(rule_for, [*range(count - 1), "last"])))


def policy_depth(depth):
    """A dotted key, beside dots that make no key."""
    dots = "a." * 200
    texts = [f'"{dots}"', f"'{dots}'", f'"""\n{dots}"""', f"'''\n{dots}'''"]
    matcher = f'param_path = "a"\nop = "equals"\nvalue = [{", ".join(texts)}] # {dots}'
    return loaded(f"{'a.' * (depth - 1)}a = 1{rule_for('first')}[rules.matcher]\n{matcher}")


def policy_json_depth(depth):
    return loaded('{"a":' * depth + "1" + "}" * depth)


def argument_bytes(size):
    return judged({"text": filled(size, "word ", end="bad")}, DLP, ask("**", "regex", "bad$"))


def argument_bytes_not_ascii(size):
    return judged({"text": filled(size, "é", end="bad")}, ask("text", "contains", "bad"))


def argument_numbers(size):
    """Twenty bytes each in JSON, with the comma."""
    return judged({"numbers": [10**18] * (size // 20)})


def argument_depth(depth):
    return judged(nested(depth, "bad"), DLP, ask("**", "equals", "bad"))


def json_in_text_depth(depth):
    return judged(
        {"text": "[" * depth + '"bad"' + "]" * depth}, denylist("text.**", "equals", "bad")
    )


def result_bytes(size):
    return finished(filled(size, "word ", end=" ghp_" + "aB3dE6gH9" * 4), DLP)


def result_depth(depth):
    return finished(nested(depth, "ghp_" + "aB3dE6gH9" * 4), DLP)


def shell(line):
    return judged({"command": line}, denylist("command", "shell", "shutdown"))


def shell_bytes(size):
    return shell(filled(size, "some text\n", "cat <<'END'\n", "\nEND\nshutdown"))


def shell_bytes_not_ascii(size):
    return shell(filled(size, "é", "echo '", "'; shutdown"))


def shell_depth(depth):
    return shell("( " * depth + "shutdown" + " )" * depth)


def sql(text):
    return judged({"sql": text}, denylist("sql", "sql", "drop", dialect="postgres"))


def sql_bytes(size):
    return sql(filled(size, "é", "SELECT '", "'; DROP TABLE t"))


def sql_depth(depth):
    return sql("SELECT " + "(" * depth + "1" + ")" * depth)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    probe, *sizes = sys.argv[1:]
    for size in sizes:
        print(json.dumps(globals()[probe](int(size))), flush=True)
