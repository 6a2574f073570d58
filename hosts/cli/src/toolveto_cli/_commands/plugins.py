"""`toolveto plugins`: say what each installed plugin offers or why it is broken, or start one."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import re
import shutil
import sys
import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from string import Template

import attrs
import click

import toolveto
from toolveto import PluginError, Policy, PolicyError, catalog
from toolveto.catalog import Catalog
from toolveto_cli._app import commands, load_command
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.files import is_present
from toolveto_common.resolution import PACK_PREFIX

#: A plugin's hooks and its settings.
Offer = tuple[list[str], list[str]]

_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
#: A detector's name is the label in its placeholders, which can be no longer.
_LONGEST_NAME = 39
_TEMPLATES = Path(__file__).with_name("plugin_templates")
_FILES = {
    "pyproject.toml": "pyproject.tmpl",
    "README.md": "$sort/readme.tmpl",
    "policy.toml": "$sort/policy.tmpl",
    ".gitignore": "gitignore.tmpl",
    "src/$module/__init__.py": "$sort/source.tmpl",
    "tests/test_$module.py": "$sort/tests.tmpl",
}


@click.group(invoke_without_command=True)
@click.option("--format", "style", type=click.Choice(["table", "jsonl"]), default="table")
@click.pass_context
def plugins(context: click.Context, style: str) -> None:
    """List the installed plugins, or start a new one.

    Imports each plugin to show its package, hooks and settings, or why it is broken.
    """
    if context.invoked_subcommand:
        return
    with contextlib.redirect_stdout(sys.stderr):  # A plugin may print while it is imported.
        found = _installed()
    if style == "jsonl":
        output.write("".join(f"{json.dumps(attrs.asdict(each))}\n" for each in found))
    else:
        output.write_table(map(_row, found))
    if broken := [f"{each.name} ({each.group})" for each in found if each.problem]:
        output.say(f"Broken: {', '.join(broken)}. What does not use them still works.")


@plugins.command()
@click.argument("name")
@click.option(
    "--dir",
    "parent",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="Where to put the package's folder.",
)
@click.option("--detector", is_flag=True, help="Write a detector for dlp rules, not a rule kind.")
def new(name: str, parent: Path, detector: bool) -> None:
    """Write the package toolveto-NAME, with a rule kind or a detector called NAME."""
    folder = _write_package(name, parent, is_detector=detector)
    output.say(f"Wrote {folder}. In that folder, and the environment that has toolveto, run:")
    output.say("  pip install -e '.[test]' && pytest")
    denied = "SEC-1234" if detector else "forbidden"
    output.say(f"  toolveto check -p policy.toml post text={denied}")


def _row(plugin: Plugin) -> list[output.Cell]:
    parts = {"hooks": plugin.hooks, "settings": plugin.settings}
    details = "; ".join(f"{label}: {', '.join(names)}" for label, names in parts.items() if names)
    return [
        (plugin.group, "bold"),
        plugin.name,
        (f"{plugin.distribution} {plugin.version}", "dim"),
        (f"broken: {plugin.problem}", "red") if plugin.problem else details,
    ]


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


def _installed() -> list[Plugin]:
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


def _load_detector(name: str) -> Offer:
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
    "sources": partial(_class, catalog.sources),
    "packs": _pack,
    "commands": _command,
    "detectors": _load_detector,
    "shell_programs": _shell_programs,
}


def _write_package(name: str, parent: Path, *, is_detector: bool) -> Path:
    """Write the folder `toolveto-NAME`, whole or not at all, and return it."""
    module = f"toolveto_{name.replace('-', '_')}"
    _require_usable(name, module, is_detector)
    folder = parent / f"toolveto-{name}"
    if is_present(folder):
        raise InputError(f"{folder}: already exists. Move it, or pick another name.")
    version = toolveto.__version__
    words = {
        "name": name,
        "module": module,
        "cls": f"{re.sub('[-_]', '', name.title())}Rule",
        "sort": "detector" if is_detector else "kind",
        "target": f"{module}:find" if is_detector else module,
        "needs": f'"toolveto-dlp>={version}"'
        if is_detector
        else f'"attrs>=24.2", "toolveto-core>={version}"',
    }
    folder.mkdir()
    try:
        for target, template in _FILES.items():
            path = folder / Template(target).substitute(words)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = (_TEMPLATES / Template(template).substitute(words)).read_text("utf-8")
            path.write_text(Template(text).substitute(words), "utf-8")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _require_usable(name: str, module: str, is_detector: bool) -> None:
    """Refuse a name that is malformed, or that a plugin or a package already has."""
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a plugin. Use up to {_LONGEST_NAME} lower-case letters and "
            "digits, starting with a letter, with - between words, as in office-hours."
        )
    if prefixed := re.fullmatch("toolveto[-_](.+)", name):
        raise InputError(f"the package gets the prefix toolveto- anyway. Use {prefixed[1]!r}.")
    if name in ("custom", "core"):
        raise InputError(f"the name {name!r} is reserved. Pick another.")
    if is_detector:
        catalog.kinds.load("dlp")  # If it is missing, this names the package to install.
        with contextlib.suppress(toolveto.PolicyError):
            _load_detector(name)
            raise InputError(f"a detector or a group is called {name!r}. Pick another name.")
    elif owners := catalog.kinds.distributions(name):
        raise InputError(f"the kind {name!r} already comes from {owners[0]}. Pick another name.")
    if importlib.util.find_spec(module):
        raise InputError(f"a package called {module} is already installed. Pick another name.")
