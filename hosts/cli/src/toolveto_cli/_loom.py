"""Turning the YAML config of Teradata loom into a policy."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from toolveto import Fault, Policy, PolicyError
from toolveto_common.errors import InputError
from toolveto_common.files import read_text
from toolveto_common.text import fold

_SECTIONS = ("hooks", "permissions")
_FLAGS = ("require_approval", "yolo")
_PERMISSIONS = (*_FLAGS, "allowed_tools", "disabled_tools", "default_action", "timeout_seconds")
_FLAG_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

#: Where loom reads each setting that governs tools. Anywhere else, it would be lost unnoticed.
_HOMES = {
    "tools": "tools",
    "bindings": "tools.hooks",
    **{name: f"tools.{name}" for name in _SECTIONS},
    **{name: f"tools.permissions.{name}" for name in _PERMISSIONS if name != "timeout_seconds"},
}

#: The only bare words that are not text. PyYAML would also change no, 007, 1.10 and 12:30.
_BARE_WORDS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"0|-?[1-9][0-9]{0,17}",
    "float": r"-?(0|[1-9][0-9]{0,8})\.(0|[0-9]{0,5}[1-9])",
    "merge": r"<<",
}


def policy_from_loom(path: Path) -> Policy:
    """The policy that `tools.hooks` and `tools.permissions` describe. Raises ToolvetoError."""
    config, reader = _read_yaml(path), _Reader(str(path))
    tools = reader.pick(reader.pick(config, "", ["tools"]).get("tools"), "tools", _SECTIONS)
    permissions = reader.pick(tools.get("permissions"), "tools.permissions", _PERMISSIONS)
    hooks = tools.get("hooks", [])
    if not isinstance(hooks, list):
        reader.refuse("tools.hooks", "must be a list of rules. Start each with a dash.")
        hooks = []
    if not tools and not reader.faults:
        reader.refuse(
            "", "has neither tools.hooks nor tools.permissions. Give loom's server config."
        )
    timeout = permissions.pop("timeout_seconds", 0)
    if isinstance(timeout, str) and re.fullmatch(r"[0-9]{1,9}", timeout):
        timeout = int(timeout)
    # Nobody could answer in no time, so 0 means "not set".
    settings = {} if timeout == 0 else {"approvals": {"timeout_seconds": timeout}}
    first = [_permissions_rule(permissions)] if permissions else []

    def load(rules: list[Any]) -> Policy:
        # Under "hooks", unlike "rules", an empty value means "not set", as it does in loom.
        return Policy.from_dict({**settings, "hooks": rules}, folder=path.parent, name=str(path))

    try:
        load([*hooks, *first])  # In this order, faults number the hooks as the file does.
    except PolicyError as error:
        added = f"rule {len(hooks) + 1} (permissions)"
        for fault in error.faults:
            reader.refuse(
                "tools.permissions" if fault.place == added else fault.place, fault.message
            )
    if reader.faults:
        raise PolicyError(reader.faults)
    return load([*first, *hooks])


def _permissions_rule(permissions: dict[str, Any]) -> dict[str, Any]:
    rule: dict[str, Any] = {"kind": "permissions"}
    for key in _PERMISSIONS:
        value = permissions.get(key, [])
        if key in _FLAGS and isinstance(value, str):
            value = _FLAG_WORDS.get(value.lower(), value)
        if value != []:
            rule[key] = value
    return rule


def _nearest(key: object, names: Collection[str]) -> str | None:
    by_fold = {fold(name): name for name in names}
    # A dotted key, as in "tools.hooks", is nearest to its first part.
    found = difflib.get_close_matches(fold(key).partition(".")[0], by_fold, n=1, cutoff=0.8)
    return by_fold[found[0]] if found else None


class _Reader:
    """A picker of settings from the config, which notes each that would be dropped by mistake."""

    def __init__(self, file: str) -> None:
        self._file = file
        self.faults: list[Fault] = []

    def refuse(self, place: str, message: str) -> None:
        self.faults.append(Fault(self._file, place, message))

    def pick(self, section: object, place: str, names: Collection[str]) -> dict[str, Any]:
        """The section's values that have one of these names and are set."""
        if section is None:
            return {}
        if not isinstance(section, dict):
            self.refuse(place, "must be a mapping of `key: value` lines. Check the indentation.")
            return {}
        spelling = {fold(name): name for name in names}
        picked: dict[str, Any] = {}
        for key, value in section.items():
            name, key_place = spelling.get(fold(key)), f"{place}.{key}".removeprefix(".")
            if name in picked:
                self.refuse(key_place, f"is a second spelling of {name}. Keep one.")
            elif name:
                picked[name] = value
            elif near := _nearest(key, _HOMES):
                fix = "Nest one key a line." if "." in str(key) else f"Did you mean {_HOMES[near]}?"
                self.refuse(key_place, f"would be ignored. {fix}")
            elif names is _PERMISSIONS:
                self.refuse(key_place, f"is unknown. Use one of: {', '.join(names)}.")
        return {name: value for name, value in picked.items() if value not in (None, "")}


class _StrictLoader(yaml.SafeLoader):
    """A YAML loader that refuses a repeated key, and leaves ambiguous words as text."""

    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML reads it from the class)
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{words})\Z"))
            for tag, words in _BARE_WORDS.items()
        ]
    }

    # Repeated keys are looked for while composing, because << later repeats them on purpose.
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _RepeatedKey(key)
                seen.add(key.value)
        return node


class _RepeatedKey(Exception):
    """A mapping has the same key twice."""

    def __init__(self, key: yaml.ScalarNode) -> None:
        self.key = key


def _read_yaml(path: Path) -> Any:
    """The file's one document. Raises InputError."""
    try:
        return yaml.load(read_text(path), _StrictLoader)
    except _RepeatedKey as error:
        raise InputError(
            f"{path}:{error.key.start_mark.line + 1}: the key {error.key.value!r} appears twice, "
            "so one value would be lost. Keep one."
        ) from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, and loom's config also holds API keys.
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(
            f"{path}{line}: is not valid YAML ({cause}). Correct the syntax there."
        ) from None
    except RecursionError:
        raise InputError(f"{path}: is nested past the limit of 100 levels. Flatten it.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # A tag that does not fit its value, as in `!!int x`, raises almost anything.
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: is not valid YAML ({cause}). Correct that value.") from None
