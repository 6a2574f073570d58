"""Importing every installed plugin, to say what it offers or why it cannot be used."""

from __future__ import annotations

import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import attrs
import click

import toolveto
from toolveto import PluginError, Policy, PolicyError, catalog
from toolveto.catalog import Catalog
from toolveto_cli._app import commands, load_command
from toolveto_common.resolution import PACK_PREFIX

#: A plugin's hooks and its settings.
Offer = tuple[list[str], list[str]]


@attrs.frozen
class Plugin:
    """One row of `toolveto plugins`."""

    group: str
    name: str
    distribution: str
    version: str
    hooks: list[str]
    settings: list[str]
    #: Why it cannot be used, and what to do.
    problem: str | None


def installed() -> list[Plugin]:
    """Every plugin of every group, those that other packages define included."""
    known = (catalog.kinds, catalog.ops, catalog.stores, catalog.approvers, catalog.packs, commands)
    catalogs = {each.group: each for each in known}
    for group in catalog.groups():
        catalogs.setdefault(group, Catalog(group, "plugin"))
    return [plugin for each in catalogs.values() for plugin in _plugins_of(each)]


def _plugins_of(found: Catalog) -> Iterator[Plugin]:
    group = found.group.removeprefix("toolveto.")
    for name in found.names():
        hooks: list[str] = []
        settings: list[str] = []
        problem = None
        try:
            if group in _EXAMINERS:
                hooks, settings = _EXAMINERS[group](name)
            else:
                found.load(name)
        except PolicyError as error:
            problem = " ".join(fault.message for fault in error.faults)
        except PluginError as error:
            problem = str(error)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}. Repair or reinstall its package."
        # A plugin with no entry point is one of the kernel's own.
        for owner in found.distributions(name) or [f"toolveto-core {toolveto.__version__}"]:
            distribution, _, version = owner.rpartition(" ")
            yield Plugin(group, name, distribution, version, hooks, settings, problem)


def _class(plugins: Catalog, name: str) -> Offer:
    hooks = catalog.hooks_of(name, plugins)
    return hooks, [field.alias for field in attrs.fields(plugins.load(name)) if field.init]


def _pack(name: str) -> Offer:
    Policy.from_file(PACK_PREFIX + name)
    return [], []


def _command(name: str) -> Offer:
    options = (each for each in load_command(name).params if isinstance(each, click.Option))
    return [], [max(option.opts, key=len) for option in options if not option.hidden]


def load_detector(name: str) -> Offer:
    """Load a detector as a policy would. Raises PolicyError if it is unknown or broken."""
    Policy.from_dict({"rules": [{"kind": "dlp", "scope": "*", "detect": name}]})
    return [], []


def _shell_programs(name: str) -> Offer:
    path = Path(Catalog("toolveto.shell_programs", "shell program file").load(name))
    test = {"param_path": "command", "op": "shell", "value": "ls"}
    try:
        toolveto.selector({"scope": "*", "matcher": test})
    except ValueError as error:
        # The op reads every package's file, and names the first that is wrong.
        if str(path) in str(error):
            raise PluginError(str(error)) from error
        tomllib.loads(path.read_text("utf-8-sig"))
    return [], []


#: For each group, a function that loads a plugin by name and returns what it offers.
_EXAMINERS: dict[str, Callable[[str], Offer]] = {
    "kinds": partial(_class, catalog.kinds),
    "ops": partial(_class, catalog.ops),
    "stores": partial(_class, catalog.stores),
    "approvers": partial(_class, catalog.approvers),
    "packs": _pack,
    "commands": _command,
    "detectors": load_detector,
    "shell_programs": _shell_programs,
}
