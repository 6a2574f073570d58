"""What the docs show, and so what users may rely on, a line for each thing.

Run this file, with every extra installed, to record what the docs have come to show.
"""

import importlib
import importlib.util
import inspect
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import attrs
import click

from toolveto import Guard, catalog
from toolveto_cli._app import commands, load_command
from toolveto_common.serving import probes

RECORD = Path(__file__).with_name("public_surface.txt")
ROOT = Path(__file__).resolve().parents[2]
PROJECTS = [path.parent for path in sorted([*ROOT.glob("*/src"), *ROOT.glob("*/*/src")])]
PACKAGES = [path.parent for project in PROJECTS for path in project.glob("src/*/__init__.py")]
#: Each package, and the other modules that the docs tell people to import.
MODULES = [
    *(package.name for package in PACKAGES),
    "toolveto.catalog",
    "toolveto.testing",
    "toolveto_agent.events",
    "toolveto_agent.models.interface",
    "toolveto_agent.skills",
    "toolveto_approvals.contact",
    "toolveto_cli.options",
    "toolveto_cli.resolution",
    "toolveto_frameworks.claude_agent_sdk",
    "toolveto_frameworks.langchain",
    "toolveto_frameworks.openai_agents",
    "toolveto_frameworks.pydantic_ai",
    "toolveto_knowledge.embedders",
    "toolveto_tools.builtin.files",
    "toolveto_tools.builtin.shell",
    "toolveto_tools.builtin.web",
]
#: For each module that an extra installs, how the lines that need it start.
EXTRAS = {
    "toolveto_agent": ("toolveto_agent", "toolveto.commands agent", "http agent"),
    "toolveto_knowledge": (
        "toolveto_knowledge",
        "toolveto.commands knowledge",
        "toolveto.tools knowledge",
    ),
    "toolveto_names": ("toolveto_names", "toolveto.detectors person_name"),
    "agents": ("toolveto_frameworks.openai_agents",),
    "claude_agent_sdk": ("toolveto_frameworks.claude_agent_sdk",),
    "langchain": ("toolveto_frameworks.langchain",),
    "pydantic_ai": ("toolveto_frameworks.pydantic_ai",),
}


def extra_for(line):
    """The module of the extra that a line needs, or None."""
    return next((module for module, starts in EXTRAS.items() if line.startswith(starts)), None)


def is_installed(line):
    extra = extra_for(line)
    return extra is None or importlib.util.find_spec(extra) is not None


def surface():
    """Every name, argument, flag, key and route that the installed packages offer."""
    lines = set()
    for name in filter(is_installed, MODULES):
        module = importlib.import_module(name)
        for each in getattr(module, "__all__", ()):
            lines.update(of_object(f"{name}.{each}", getattr(module, each)))
    for project in PROJECTS:
        table = tomllib.loads((project / "pyproject.toml").read_text("utf-8"))["project"]
        for group, points in table.get("entry-points", {}).items():
            for name in (each for each in points if is_installed(f"{group} {each}")):
                lines.update(of_plugin(group, name))
    for label, app in http_apps():
        lines.update(f"http {label} {route}" for route in of_routes("", app.app.routes))
        lines.update(f"http {label} GET {path}" for path in probes.PATHS)
    return lines


def http_apps():
    from toolveto_common.hook_inbox import HookInbox
    from toolveto_server._api.app import api_app
    from toolveto_server._inbox.app import inbox_app

    access = (lambda _token: None), frozenset()
    with Guard.from_dict({"approvals": {"via": "inbox"}}, dry_run=True) as guard:
        yield "serve", api_app(guard, *access)
        yield "inbox", inbox_app(guard, HookInbox(), list, *access)
    if is_installed("http agent"):
        from toolveto_agent._frontends.http import http_app

        yield "agent", http_app(SimpleNamespace(names=()), *access)


def of_routes(prefix, routes):
    """A client sees neither the names of a path's parameters, nor which files a page needs."""
    for route in routes:
        path = prefix + re.sub(r"\{\w+\}", "{}", route.path)
        if hasattr(route, "routes"):
            yield from of_routes(path, route.routes)
        elif not path.endswith((".js", ".css", ".svg")):
            yield from (f"{method} {path}" for method in route.methods - {"HEAD"})


def of_object(name, value):
    yield name
    if inspect.isfunction(value):
        yield from (f"{name}({each})" for each in parameters_of(value))
    elif inspect.isclass(value):
        for cls in (each for each in value.__mro__ if each.__module__.startswith("toolveto")):
            members = {**dict.fromkeys(vars(cls).get("__annotations__", ())), **vars(cls)}
            for key, member in members.items():
                member = getattr(member, "__func__", member)
                if key == "__init__" and inspect.isfunction(member):
                    yield from (f"{name}({each})" for each in parameters_of(member))
                elif not key.startswith("_"):
                    yield from of_object(f"{name}.{key}", member)


def parameters_of(function):
    names = inspect.signature(function).parameters
    return [each for each in names if each not in ("self", "cls") and not each.startswith("_")]


def of_plugin(group, name):
    label = f"{group} {name}"
    yield label
    if group == commands.group:
        yield from of_command(label, load_command(name))
    for each in (catalog.kinds, catalog.ops, catalog.stores, catalog.approvers, catalog.sources):
        if group == each.group:
            fields = attrs.fields(each.load(name))
            yield from (f"{label} {field.alias}" for field in fields if field.init)


def of_command(label, command):
    yield label
    options = (each for each in command.params if isinstance(each, click.Option))
    yield from (f"{label} {flag}" for each in options for flag in each.opts)
    for name, child in getattr(command, "commands", {}).items():
        yield from of_command(f"{label} {name}", child)


def code_on_each_page(root):
    """The code blocks and code spans of each page of the docs, as one text for a page."""
    pages = (page.read_text("utf-8") for page in [root / "README.md", *root.glob("docs/**/*.md")])
    return ["\n".join(re.findall(r"^```.*?^```|`[^`]+`", page, re.S | re.M)) for page in pages]


def patterns_for(line):
    """What the code on one page must all match, for the page to show a line."""
    first, *rest = line.split()
    if first == "http":
        end = re.sub(r"^/v1/agents/\{\}(/sessions/\{\})?(?=/)", "", rest[-1])
        return [r"[^/\s]+".join(map(re.escape, end.split("{}")))]
    if rest:  # An entry point. A command's --help shows all of its flags.
        words = [word for word in rest if not word.startswith("-")]
        return [rf"(?<![\w-]){word}(?![\w-])" for word in words]
    module = max((each for each in MODULES if line.startswith(f"{each}.")), key=len)
    owner, *members = names = re.findall(r"\w+", line.removeprefix(module))
    # A page often shows a class's members on an instance, as in `decision.verdict`.
    patterns = [rf"(?i)\b{owner}\b" if members else rf"\b{owner}\b"]
    if line.endswith(")"):
        patterns.append(rf"\b{names[-2]}\(")
    return patterns + [rf"\b{member}\b" for member in members]


def shown(lines, pages):
    """The lines that some page shows."""

    def is_shown(patterns):
        return any(all(re.search(each, page) for each in patterns) for page in pages)

    return {line for line in lines if is_shown(patterns_for(line))}


def recorded():
    return set(RECORD.read_text("utf-8").splitlines())


if __name__ == "__main__":
    lines = recorded() | shown(surface(), code_on_each_page(ROOT))
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")
