"""Loading a policy file's top level: everything but its rules and its floor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from toolveto._kernel import catalog
from toolveto._kernel.verdicts import Verdict
from toolveto._policy.checking import Names, Problems, refuse_unknown, respell, setting_names
from toolveto._policy.contracts import load_class
from toolveto._policy.model import Part
from toolveto._policy.rules import OnOpaque
from toolveto._policy.settings import structure
from toolveto._policy.sources import TRUST_HINT
from toolveto._state import store as _memory_store  # noqa: F401 (importing registers it)

FORMAT_VERSION = 1

_VALUES: dict[str, Any] = {
    "version": int,
    "default": Verdict,
    "on_opaque": OnOpaque,
    "include": tuple[str, ...],
    "disable": tuple[str, ...],
}
VALUE_KEYS = tuple(_VALUES)
_ROOT_NUMBERS = {"max_stop_vetoes": int, "hook_timeout_seconds": float}
ROOT_KEYS = (*_ROOT_NUMBERS, "state", "approvals")
_KEYS = (*_VALUES, *ROOT_KEYS, "rules", "floor", "tests")
_LOOM_KEYS = ("bindings", "hooks")


@attrs.frozen
class Header:
    """A policy file's top level."""

    #: The whole file, with its top-level keys respelt.
    table: dict[str, Any]
    #: The checked values that it gives, of those in _VALUES.
    values: dict[str, Any]
    root_settings: dict[str, Any]

    @property
    def governs(self) -> bool:
        """Whether the file says anything about calls. `rules = []` does, since it is deliberate."""
        return bool(self.table.keys() & {"rules", "floor", "default"} or self.table.get("include"))


def load_header(data: object, folder: Path, trusted: bool, problems: Problems) -> Header:
    """Read what can be read, and note the rest in `problems`."""
    table = respell(data, (*_KEYS, *_LOOM_KEYS), problems)
    for key in _LOOM_KEYS:
        if key in table:
            if "rules" in table:
                problems.add(f"{key!r} stands for 'rules', which is given twice. Keep one list.")
            table["rules"] = _without_unset(table.pop(key) or [])
    refuse_unknown(table, _KEYS, problems)
    values: dict[str, Any] = {}
    for key in filter(table.__contains__, _VALUES):
        with problems.at(key):
            values[key] = structure(table[key], _VALUES[key])
    if values.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        problems.add(f"only {FORMAT_VERSION} is known. Correct it, or upgrade toolveto.", "version")
    tests = table.get("tests", [])  # `toolveto test` reads them.
    if not (isinstance(tests, (list, tuple)) and all(isinstance(t, Mapping) for t in tests)):
        problems.add("must be a list of tables. In TOML, start each with [[tests]].", "tests")
    root_settings: dict[str, Any] = {}
    for key in filter(table.__contains__, ROOT_KEYS):
        with problems.at(key):
            if not trusted:
                raise ValueError(f"an untrusted policy cannot set this. {TRUST_HINT}")
            if key == "state":
                root_settings[key] = load_store(table[key], folder)
            elif key == "approvals":
                root_settings |= _load_approvals(table[key], folder)
            else:
                root_settings[key] = _positive(table[key], _ROOT_NUMBERS[key])
    return Header(table, values, root_settings)


def _positive(value: object, cls: type) -> Any:
    number: float = structure(value, cls)
    if not 0 < number < 1e9:
        raise ValueError(f"must be more than 0 and less than a billion, not {number}.")
    return number


def load_store(written: object, folder: Path) -> Part:
    problems = Problems()
    table = respell(written, ("url",), problems)
    if "url" not in table:
        refuse_unknown(table, ("url",), problems)
        problems.add('is missing. Add it, as in url = "memory://".', "url")
    problems.raise_if_any()
    url: str = structure(table["url"], str)
    scheme, colon, _ = url.partition(":")
    if not (colon or url == "memory"):
        raise ValueError("its url has no scheme. Start it with one, as in memory://.")
    name = scheme.partition("+")[0]
    return Part(name, structure(table, load_class(catalog.stores, name)), folder)


def _load_approvals(written: object, folder: Path) -> dict[str, Any]:
    problems = Problems()
    keys: Names = ("via", "timeout_seconds")
    table = respell(written, keys, problems)
    settings: dict[str, Any] = {}
    if "timeout_seconds" in table:
        with problems.at("timeout_seconds"):
            settings["timeout_seconds"] = _positive(table["timeout_seconds"], float)
    with problems.at():
        if "via" in table:
            name: str = structure(table["via"], str)
            cls = load_class(catalog.approvers, name)
            own_keys = setting_names(cls)
            keys += own_keys
            table = respell(table, keys, problems)
            own = {key: table[key] for key in own_keys if key in table}
            settings["approver"] = Part(name, structure(own, cls), folder)
    refuse_unknown(table, keys, problems)
    problems.raise_if_any()
    return settings


def _without_unset(rules: Any) -> Any:
    """Rules without the empty values that Teradata loom writes for a key that is not set."""
    if not isinstance(rules, list):
        return rules
    return [
        {key: value for key, value in rule.items() if not _is_unset(value)}
        if isinstance(rule, Mapping)
        else rule
        for rule in rules
    ]


def _is_unset(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(item in ("", None) for item in value.values())
    return value in ("", None)
