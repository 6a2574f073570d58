"""The narrowest exception for a logged call, and adding it to a policy's text."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import PurePath
from typing import Any

from toolveto import Call, Guard, Rule, ValuePath
from toolveto_common.errors import InputError
from toolveto_common.masking import mask_secrets, masked_args
from toolveto_common.profiles import call_paths_in_settings

# What a coding agent's own tools take beside the act itself. It differs from one try to the next.
_INCIDENTAL = frozenset({
    "description", "justification", "timeout", "timeout_ms", "yield_time_ms", "max_output_tokens",
    "run_in_background", "offset", "limit",
})  # fmt: skip
_LEFT_OUT = re.compile(r"\[[\d,]+ characters\]")
_MASKS = ("[REDACTED:", "[TOKEN:", "[env]")
_LOGGED_CONTEXT = ("host", "other_cwds")


class Narrowest:
    """The tests that hold for one logged call, and as few others as the log allows.

    Raises InputError if the log does not show enough of the call.
    """

    def __init__(self, call: Call, rule: Rule, guard: Guard, *, is_abridged: bool) -> None:
        args, reads = call.args, _paths_read_by(rule)
        is_agents_own = "host" in call.context and ":" not in call.tool
        wants_all = not reads.isdisjoint({("args", "*"), ("args", "**")})
        read = {name for name in args if wants_all or ("args", name) in reads}
        left_out = {k for k, v in args.items() if is_abridged and _LEFT_OUT.fullmatch(str(v))}
        unknown = [f"the argument {name}" for name in left_out & read]
        unknown += [
            f"context.{k}" for at, k in reads if at == "context" and k not in _LOGGED_CONTEXT
        ]
        if unknown:
            raise InputError(
                f"the rule {rule.id} reads {min(unknown)}, which the log does not keep. "
                "Write the exception by hand."
            )
        pinned: dict[str, Any] = {}
        for name in sorted(args, key=lambda name: name not in read):
            # A hook's call has a value twice: under its portable name, and under the agent's own.
            is_twin = isinstance(args[name], str) and args[name] in map(
                pinned.get, ("path", "command")
            )
            is_spare = is_agents_own and (name in _INCIDENTAL or is_twin)
            if name in read or not (is_spare or name in left_out):
                pinned[name] = args[name]
        leaves = dict(leaf for name, value in pinned.items() for leaf in _leaves(_key(name), value))
        _require_plain(pinned, leaves, call, guard, is_abridged)

        #: The arguments that may have any value, since no test can name the one that they had.
        self.open = sorted([*left_out, *(path for path, value in leaves.items() if value is None)])
        self.tests = [_equals("param_path", k, v) for k, v in leaves.items() if v is not None]
        keys = [*args, *(sorted(_INCIDENTAL.difference(args)) if is_agents_own else ())]
        self.tests.append(_only_keys("call_path", "args", keys))
        for name, value in pinned.items():
            self.tests += [_only_keys("param_path", *each) for each in _tables(_key(name), value)]
        # These keep a call from adding an item to a list.
        nested = {
            f"{_key(k)}.**": v for k, v in pinned.items() if isinstance(v, (Mapping, list, tuple))
        }
        for path, value in nested.items():
            found = ValuePath("**").pieces(value)
            if found and all(isinstance(each, (str, int, float)) for each in found):
                self.tests.append(_equals("param_path", path, list(dict.fromkeys(found))))
        is_anywhere = pinned.keys() == {"path"} and PurePath(str(pinned["path"])).is_absolute()
        fields = [name for at, name in sorted(reads) if at == "call"]
        fields += ["tool"] * ("*" in call.tool) + ["cwd"] * (not is_anywhere)
        fields += ["user", "agent"] * ("host" not in call.context)
        facts = {name: getattr(call, name, None) for name in fields}
        for name, value in call.context.items():
            if name != "host" or ("context", name) in reads:
                facts[f"context.{name}"] = value
        self.tests += [_equals("call_path", name, value) for name, value in facts.items() if value]


def _paths_read_by(rule: Rule) -> set[tuple[str, str]]:
    """The arguments, the keys of the context and the call's fields on which a rule depends."""
    tests = rule.selector.leaves
    # An op has a reading of its own if its value comes from the call.
    readings = [each.reading for t in tests for each in (t, t.op) if hasattr(each, "reading")]
    paths = [("args",) * (each.origin == "args") + each.path.steps for each in readings]
    of_kind = getattr(getattr(rule.plugin, "profile", None), "reads", None) or ()
    paths += [ValuePath(path).steps for path in (*of_kind, *call_paths_in_settings(rule))]
    return {
        (head, rest[0] if rest else "**") if head in ("args", "context") else ("call", head)
        for head, *rest in paths
    }


def _key(name: str) -> str:
    return name.replace(".", "\\.")


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each scalar in a value, with its path. An empty list or table counts as a null."""
    if not isinstance(value, (Mapping, list, tuple)):
        yield path, value
    elif not value:
        yield path, None
    else:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{path}.{_key(str(key))}", item)


def _tables(path: str, value: Any) -> Iterator[tuple[str, list[str]]]:
    """Each table in a value, with its path and its keys."""
    if isinstance(value, Mapping):
        yield path, list(value)
    if isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tables(f"{path}.{_key(str(key))}", item)


def _only_keys(origin: str, path: str, keys: list[str]) -> dict[str, Any]:
    return {origin: path, "op": "only_keys", "value": keys or [""]}


def _equals(origin: str, path: str, value: Any) -> dict[str, Any]:
    return {origin: path, "op": "equals", "value": value}


def _require_plain(
    pinned: Mapping[str, Any],
    leaves: Mapping[str, Any],
    call: Call,
    guard: Guard,
    is_abridged: bool,
) -> None:
    """Refuse arguments that hold a secret, or that the log has masked or cut."""
    texts = [text for leaf in leaves.items() for text in leaf if isinstance(text, str)]
    given = Call(call.tool, pinned, session=call.session)
    if any(mask in text for text in texts for mask in _MASKS):
        cause = "the log has masked part of the call"
    elif is_abridged and any(text.endswith("…") for text in texts):
        cause = "the log keeps only the start of the call"
    elif not masked_args(guard, given) == given.args == mask_secrets(given.args):
        cause = "the call holds a secret, or something else that the policy masks"
    else:
        return
    raise InputError(
        f"{cause}, so no exception can quote it. Write one by hand, with a pattern for that part."
    )


def as_toml(entry: Mapping[str, Any]) -> str:
    """One `[[exceptions]]` entry, with a line for each test."""
    lines = ["[[exceptions]]"]
    for key, value in entry.items():
        tests = "".join(f"  {_inline(test)},\n" for test in value) if key == "matcher" else ""
        lines.append(f"{key} = [\n{tests}]" if tests else f"{key} = {_inline(value)}")
    return "\n".join(lines) + "\n"


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {_inline(item)}' for key, item in value.items())} }}"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, date):
        return value.isoformat()
    # An agent wrote the text, so nothing unseen may stand in the file as it is.
    spelt = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in spelt)


def with_entries(text: str, entries: Sequence[Mapping[str, Any]]) -> str:
    """A policy's text with more exceptions, in its own format and with its own line endings."""
    ending = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    if text.lstrip().startswith("{"):
        data = json.loads(text)
        data["exceptions"] = [*data.get("exceptions", ()), *entries]
        indent = found[1] if (found := re.search(r"[\r\n]([ \t]+)", text)) else None
        spelt = json.dumps(data, indent=indent, ensure_ascii=text.isascii(), default=_inline)
        return spelt.replace("\n", ending) + text[len(text.rstrip()) :]
    added = "".join(f"\n{as_toml(entry)}" for entry in entries)
    longer = text + ending * (not text.endswith(("\n", "\r"))) + added.replace("\n", ending)
    try:
        tomllib.loads(longer.replace(ending, "\n"))
    except tomllib.TOMLDecodeError:  # The file has `exceptions = [...]`, which no block can extend.
        import tomlkit

        document: Any = tomlkit.parse(text.replace(ending, "\n"))
        document["exceptions"].extend(tomlkit.value(_inline(entry)) for entry in entries)
        return tomlkit.dumps(document).replace("\n", ending)
    return longer
