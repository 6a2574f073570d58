"""From a conversion's entries to a policy that a person can read: a few rules, and the notes."""

import itertools
import json
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from toolveto import STRICTNESS, Call, Guard, Policy, PolicyError, Scope
from toolveto_common.converting.conversion import Conversion, Entry, Note, Test
from toolveto_common.converting.secrets import has_secret, may_give_secret
from toolveto_common.converting.settings import short_name
from toolveto_common.resolution import DEFAULT_PACK
from toolveto_common.text import printable

Table = dict[str, Any]

_WIDTH = 100
_KINDS = {"deny": "denylist", "ask": "ask", "allow": "allowlist"}
_TOPICS = {"shell": "commands", "shell_path": "files-in-shell", "path": "files", "host": "hosts"}
_REASONS = {
    "deny": "The user's rules forbid this. Find another way, or ask the user to do this step.",
    "ask": "The user's rules say to ask before this.",
    "allow": "The user's rules allow this.",
}
_HEAD = f"""\
version = 1
default = "allow"  # No objection: a call that no rule covers is left to the agent's own prompts.
include = ["{DEFAULT_PACK}"]  # What applies with no policy. It also protects this file.
"""


@attrs.frozen
class Written:
    """A policy's text, its number of rules, and the lines that list what differs."""

    toml: str
    rules: int
    notes: list[str]


def write_policy(conversion: Conversion, files: Sequence[Path]) -> Written:
    """The policy for a conversion. Raises PolicyError if a rule that restricts cannot be put."""
    entries = [safe for entry in conversion.entries if (safe := _made_safe(conversion, entry))]
    kept: list[Entry] = []
    for verdict in _KINDS:
        alike = [entry for entry in entries if entry.verdict == verdict]
        kept += _without_repeats(_not_overruled(conversion, alike, kept))
    # The name shows whose rule decided, and lets one policy include several agents' results.
    agent = conversion.title.split()[0].lower()
    rules = [rule | {"id": f"{agent}-{rule['id']}"} for rule in _as_rules(kept)]
    tests = list(_tests(conversion, rules))
    notes = list(_note_lines(conversion.notes))
    head = [f"Converted from {conversion.title}'s rules in:"]
    head += [f"  {printable(short_name(file))}" for file in files]
    head += ["", "Not carried over exactly:", *notes] if notes else []
    blocks = ["".join(f"# {line}".rstrip() + "\n" for line in head) + _HEAD]
    blocks += [_hints(rule) + _block("rules", rule) for rule in rules]
    blocks += [_block("tests", test) for test in tests]
    return Written("\n".join(blocks), len(rules), notes)


def _made_safe(conversion: Conversion, entry: Entry) -> Entry | None:
    """The entry without anything that is secret or that a policy cannot hold."""
    if may_give_secret(entry.reason):
        conversion.note("dropped", entry.place, "Its message is left out: it may hold a secret.")
        entry = attrs.evolve(entry, reason="")
    values = [value for test in (entry.test, entry.unless) if test for value in test.values]
    if any(map(has_secret, values)):
        cause = "It may hold a secret"
    elif not _loads(entry):
        cause = "A policy cannot hold its name or pattern"
    else:
        return entry
    if entry.verdict == "allow":
        conversion.note("dropped", entry.place, f"{cause}.")
        return None
    conversion.note("widened", entry.place, f"{cause}, so it covers every such call.")
    scope = tuple(re.sub(r"[\s|,]+", "*", name) or "*" for name in entry.scope)
    return Entry(entry.verdict, scope, entry.place, reason=entry.reason)


def _loads(entry: Entry) -> bool:
    try:
        Policy.from_dict({"rules": _as_rules([entry])})
    except PolicyError:
        return False
    return True


def _guard(rules: list[Table]) -> Guard:
    return Guard.from_dict({"include": [DEFAULT_PACK], "rules": rules}, dry_run=True)


def _not_overruled(
    conversion: Conversion, entries: list[Entry], stricter: list[Entry]
) -> Iterator[Entry]:
    """The entries that a stricter one does not keep from ever deciding."""
    with _guard(_as_rules(stricter)) as guard:
        for entry in entries:
            by = next((other.place for other in stricter if _covers(other, entry)), None)
            if not by and entry.test and entry.test.op == "shell":
                words = shlex.split(entry.test.values[0].replace("*", "x"))
                decision = guard.check(Call("bash", {"command": shlex.join(words)}))
                is_stricter = STRICTNESS[decision.verdict] > STRICTNESS[entry.verdict]
                # A question stays: the stricter rule may have exceptions that it must still cover.
                by = decision.rule if is_stricter and entry.verdict == "allow" else None
            if by:
                conversion.note("dropped", entry.place, f"A stricter rule wins over it: {by}.")
            else:
                yield entry


def _without_repeats(entries: Iterable[Entry]) -> list[Entry]:
    """The entries, which have one verdict, less those that add nothing to another."""
    kept: list[Entry] = []
    for entry in entries:
        if not any(_covers(other, entry) for other in kept):
            kept = [other for other in kept if not _covers(entry, other)] + [entry]
    return kept


def _covers(wide: Entry, narrow: Entry) -> bool:
    """Whether one entry plainly selects every call that another does."""
    if wide.test and not (narrow.test and _includes(wide.test, narrow.test)):
        return False
    if wide.unless not in (None, narrow.unless) or not set(wide.conditions) <= {*narrow.conditions}:
        return False
    return all(Scope(wide.scope).includes(Call(name)) for name in narrow.scope)


def _includes(wide: Test, narrow: Test) -> bool:
    if not wide.op == narrow.op == "shell":
        return wide == narrow
    is_longer = f"{narrow.values[0]} ".startswith(f"{wide.values[0]} ")
    if not wide.options:
        return is_longer
    # With more words named, the op may permit what it otherwise would not, as in `find . -delete`.
    return wide.values == narrow.values and set(wide.options) <= set(narrow.options)


def _as_rules(entries: Iterable[Entry]) -> list[Table]:
    """A rule for each set of entries that differ only in their tools, or in a test's values."""
    groups: dict[Entry, list[Entry]] = {}
    for entry in _with_tools_joined(entries):
        test = entry.test
        # An exception among globs would reach into the other entries' globs.
        stands_alone = test and any(value.startswith("!") for value in test.values)
        shape = test if stands_alone else test and test.with_values()
        groups.setdefault(attrs.evolve(entry, test=shape), []).append(entry)
    rules, used = [], Counter[str]()
    for key, alike in groups.items():
        values = (value for entry in alike if entry.test for value in entry.test.values)
        tests = [key.test.with_values(values), *key.conditions] if key.test else key.conditions
        name = f"{key.verdict}-{_topic(alike[0])}"
        used[name] += 1
        rule: Table = {
            "id": name if used[name] == 1 else f"{name}-{used[name]}",
            "kind": _KINDS[key.verdict],
            "scope": key.scope[0] if len(key.scope) == 1 else list(key.scope),
            "reason": key.reason or _REASONS[key.verdict],
        }
        if key.test and key.test.op == "shell_path":
            rule["on_opaque"] = "ignore"  # Or else each `cat "$file"` would be asked about.
        if tests:
            rule["matcher"] = [test.as_table() for test in tests]
        if key.unless:
            rule["unless"] = [key.unless.as_table()]
        rules.append(rule)
    return rules


def _with_tools_joined(entries: Iterable[Entry]) -> Iterator[Entry]:
    scopes: dict[Entry, dict[str, None]] = {}
    for entry in entries:
        key = attrs.evolve(entry, scope=(), place="")
        scopes.setdefault(key, {}).update(dict.fromkeys(entry.scope))
    return (attrs.evolve(key, scope=tuple(scope)) for key, scope in scopes.items())


def _topic(entry: Entry) -> str:
    test = entry.test
    if test is None:
        others = {"tool": "other-tools", "command": "other-commands"}
        return others.get(entry.unless.path if entry.unless else "", "tools")
    if test.op in ("path", "shell_path"):
        uses = {*entry.scope, *dict(test.options).get("access", ())}
        verb = "reading-" * uses.isdisjoint(("write", "edit")) + "writing-" * ("read" not in uses)
        return verb + _TOPICS[test.op]
    if test.op == "shell" and entry.reason:
        return _slug(test.values[0]) or "commands"
    if test.op in _TOPICS:
        is_fenced = entry.unless is not None and entry.unless.op == "shell_path"
        return "exact-" * ("exact" in dict(test.options)) + "file-" * is_fenced + _TOPICS[test.op]
    return "command-text" if test.path == "command" else _slug(f"{entry.scope[0]} arguments")


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z]+", text.lower())[:3])


def _tests(conversion: Conversion, rules: list[Table]) -> Iterator[Table]:
    """A test for each example on which the policy and the agent's rules agree."""
    with _guard(rules) as guard:
        for example in {each.command: each for each in conversion.examples}.values():
            if may_give_secret(example.command):
                conversion.note("dropped", example.place, "An example may hold a secret.")
                continue
            args = {"command": example.command}
            decision = guard.check(Call("bash", args))
            rule = decision.rule or "default"
            if (None if rule == "default" else decision.verdict) == example.verdict:
                yield {"tool": "bash", "args": args, "expect": decision.verdict, "rule": rule}
            else:
                cause = "An example is not kept as a test, since the policy is stricter about it."
                conversion.note("dropped", example.place, cause)


def _note_lines(notes: Iterable[Note]) -> Iterator[str]:
    """Each change and cause, and under it the places."""
    in_order = sorted(dict.fromkeys(notes), key=lambda note: (note.change, note.cause))
    for (change, cause), alike in itertools.groupby(in_order, lambda n: (n.change, n.cause)):
        line = printable(f"{change.capitalize()}: {cause}")
        yield from textwrap.wrap(line, _WIDTH - 2, subsequent_indent="  ")
        yield from (f"  - {printable(note.place)}" for note in alike)


def _hints(rule: Table) -> str:
    """A comment that silences what `lint` would say of a rule that is meant as it is."""
    if rule["kind"] == "allowlist":
        return "# lint: ignore idle-allowlist\n"
    tests = rule.get("matcher", ())
    reads_text = any((test["op"], test.get("param_path")) == ("regex", "command") for test in tests)
    return "# lint: ignore text-match\n" if reads_text else ""


def _block(name: str, table: Mapping[str, Any]) -> str:
    """A table with a line for each key. A rule's tests are blocks too, unless they are short."""
    lines, blocks = [f"[[{name}]]"], []
    for key, value in table.items():
        is_tests = key in ("matcher", "unless")
        line = f"{key} = {_spell(value[0] if is_tests and len(value) == 1 else value)}"
        if len(line) <= _WIDTH or not isinstance(value, list):
            lines.append(line)
        elif is_tests:
            blocks += [_block(f"{name}.{key}", test) for test in value]
        else:
            lines += [f"{key} = [", *_filled(f"{_spell(item)}," for item in value), "]"]
    return "\n".join(lines) + "\n" + "".join(blocks)


def _filled(items: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f" {item}"
        else:
            lines.append(f"  {item}")
    return lines


def _spell(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {_spell(item)}' for key, item in value.items())} }}"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, str) and "\\" in value and re.fullmatch(r"[ -&(-~]*", value):
        return f"'{value}'"  # A regex is easier to read without doubled backslashes.
    return json.dumps(value, ensure_ascii=False)
