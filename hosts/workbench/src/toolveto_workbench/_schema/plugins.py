"""The installed plugins, each with the schema of its settings."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from toolveto import PluginError, Policy, PolicyError, catalog
from toolveto_common.resolution import PACK_PREFIX
from toolveto_workbench._schema import descriptions
from toolveto_workbench._schema.settings import Schema, Types

Report = Callable[[str], None]


@attrs.frozen
class Plugin:
    """One installed plugin and the schema of its settings."""

    name: str
    description: str
    properties: Schema
    required: list[str]


def installed(group: catalog.Catalog, report: Report) -> list[Plugin]:
    """The plugins that work. Each of the others is reported."""
    found = []
    for name in group.names():
        try:
            found.append(_describe(group, name))
        except PluginError as error:
            report(str(error))
        except Exception as error:
            report(f"the {group.noun} {name!r} is broken: {type(error).__name__}: {error}")
    return found


def packs(report: Report) -> Iterator[str]:
    for name in catalog.packs.names():
        try:
            Path(catalog.packs.load(name)).stat()
        except (PluginError, OSError, TypeError) as error:
            report(f"the pack {name!r} cannot be read: {error}")
        else:
            yield PACK_PREFIX + name


def needs_scope(kind: str) -> bool:
    """Whether the loader refuses a rule of this kind that has no scope."""
    try:
        Policy.from_dict({"rules": [{"kind": kind}]})
    except PolicyError as error:
        return any(fault.message.startswith("scope") for fault in error.faults)
    return False


def _describe(group: catalog.Catalog, name: str) -> Plugin:
    cls = group.load(name)
    if group is catalog.kinds:
        catalog.hooks_of(name)  # This raises for a kind that no policy could use.
    if group is catalog.ops and not hasattr(cls, "matches"):
        raise PluginError(f"the op {name!r} is broken: it has no matches method.")
    settings = Types().of_class(cls)
    json.dumps(settings)  # A Literal may hold what JSON cannot.
    required = settings.get("required", [])
    return Plugin(name, descriptions.of_class(cls), settings["properties"], required)
