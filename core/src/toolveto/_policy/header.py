"""Loading a policy file's top level: everything but its rules and its floor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from toolveto._kernel import catalog
from toolveto._kernel.verdicts import Verdict
from toolveto._policy.checking import (
    Names,
    Problems,
    must_be,
    refuse_unknown,
    respell,
    setting_names,
)
from toolveto._policy.contracts import load_class
from toolveto._policy.environment import names_a_variable, policy_environ, variables_in
from toolveto._policy.model import Part
from toolveto._policy.rules import OnOpaque, canonical_json
from toolveto._policy.settings import structure
from toolveto._policy.sources import TRUST_HINT
from toolveto._state import store as _memory_store  # noqa: F401 (importing registers it)

FORMAT_VERSION = 1
DEFAULT_STOP_VETOES = 3

_VALUES: dict[str, Any] = {
    "version": int,
    "name": str,
    "revision": str,
    "plugins": tuple[str, ...],
    "default": Verdict,
    "on_opaque": OnOpaque,
    "include": tuple[str, ...],
    "disable": tuple[str, ...],
}
VALUE_KEYS = (*_VALUES, "extends")
_ROOT_NUMBERS = {"max_stop_vetoes": int, "hook_timeout_seconds": float}
ROOT_KEYS = (*_ROOT_NUMBERS, "state", "approvals")
_KEYS = (*VALUE_KEYS, *ROOT_KEYS, "values", "rules", "exceptions", "floor", "tests")
_LOOM_KEYS = ("bindings", "hooks")


@attrs.frozen
class Header:
    """A policy file's top level."""

    #: The whole file, with its top-level keys respelt.
    table: dict[str, Any]
    #: The checked values that it gives, of `extends` and those in _VALUES.
    values: dict[str, Any]
    root_settings: dict[str, Any]
    lacks_plugins: bool = False

    @property
    def governs(self) -> bool:
        """Whether the file says anything about calls. `rules = []` does, since it is deliberate."""
        names_files = self.table.get("include") or self.table.get("extends")
        return bool(self.table.keys() & {"rules", "floor", "default"} or names_files)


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
            if key in ("name", "revision"):
                _require_label(table[key])
            values[key] = structure(table[key], _VALUES[key])
    if "extends" in table:
        with problems.at("extends"):
            values["extends"] = _references(table["extends"])
    missing = list(filter(None, map(_lack_of, values.get("plugins", ()))))
    for message in missing:
        problems.add(message, "plugins")
    if values.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        problems.add(f"only {FORMAT_VERSION} is known. Correct it, or upgrade toolveto.", "version")
    for key in ("exceptions", "tests"):  # `toolveto test` reads the tests.
        tables = table.get(key, [])
        if not (isinstance(tables, (list, tuple)) and all(isinstance(t, Mapping) for t in tables)):
            problems.add(f"must be a list of tables. In TOML, start each with [[{key}]].", key)
            del table[key]
    if not isinstance(table.get("values", {}), Mapping):
        problems.add(must_be("a table", table.pop("values")), "values")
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
    return Header(table, values, root_settings, bool(missing))


def _require_label(value: object) -> None:
    if isinstance(value, Mapping):
        raise TypeError("is shown in logs and lists, so write it out as text.")
    if isinstance(value, str) and not (value.strip() and value.isprintable() and len(value) < 200):
        raise ValueError("must be one short line of text.")


def _references(written: object) -> list[str | Mapping[str, Any]]:
    """The paths, and the tables with a URL, under `extends`."""
    references: list[str | Mapping[str, Any]] = []
    for each in written if isinstance(written, (list, tuple)) else [written]:
        if isinstance(each, Mapping) and not names_a_variable(each):
            references.append(each)
        else:
            references += structure(each, tuple[str, ...])
    return references


def _lack_of(written: str) -> str | None:
    """Why a package that the policy needs will not do, if it will not."""
    from importlib_metadata import PackageNotFoundError, version
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        needed = Requirement(written)
        if needed.marker and not needed.marker.evaluate():
            return None
        installed = version(needed.name)
    except InvalidRequirement:
        return f'{written!r} is not a requirement. Write it as pip does, as in "acme-rules>=1.2".'
    except PackageNotFoundError:
        return f"the package {needed.name} is not installed. Install {written!r} beside toolveto."
    if needed.specifier.contains(installed, prereleases=True):
        return None
    return f"{needed.name} {installed} is installed, but {written!r} is needed. Install that."


def _positive(value: object, cls: type) -> Any:
    number: float = structure(value, cls)
    if not 0 < number < 1e9:
        raise ValueError(f"must be more than 0 and less than a billion, not {number}.")
    return number


def load_store(written: object, folder: Path) -> Part:
    return load_by_url(written, catalog.stores, folder)


def load_by_url(written: object, plugins: catalog.Catalog, folder: Path) -> Part:
    """The store or the source that a table's `url` picks by its scheme."""
    example = "memory://" if plugins is catalog.stores else "https://…"
    problems = Problems()
    table = respell(written, ("url",), problems)
    if "url" not in table:
        refuse_unknown(table, ("url",), problems)
        problems.add(f'is missing. Add it, as in url = "{example}".', "url")
    problems.raise_if_any()
    url: str = structure(table["url"], str)
    scheme, colon, _ = url.partition(":")
    if not (colon or url == "memory"):
        raise ValueError(f"its url has no scheme. Start it with one, as in {example}.")
    name = scheme.partition("+")[0]
    return Part(name, structure(table, load_class(plugins, name)), folder, _spell(table))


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
            settings["approver"] = Part(name, structure(own, cls), folder, _spell(own))
    refuse_unknown(table, keys, problems)
    problems.raise_if_any()
    return settings


def _spell(settings: Mapping[str, Any]) -> str:
    """A plugin's settings, and the variables that they read, as text to compare."""
    return canonical_json([settings, [*map(policy_environ().get, variables_in(settings))]])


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
