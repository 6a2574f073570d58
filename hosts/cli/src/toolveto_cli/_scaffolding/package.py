"""Writing a new plugin's package from the templates."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import shutil
from pathlib import Path
from string import Template

import toolveto
from toolveto import catalog
from toolveto_cli._scaffolding.inventory import load_detector
from toolveto_common.errors import InputError
from toolveto_common.files import is_present

_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
#: A detector's name is the label in its placeholders, which can be no longer.
_LONGEST_NAME = 39
_TEMPLATES = Path(__file__).with_name("templates")
_FILES = {
    "pyproject.toml": "pyproject.tmpl",
    "README.md": "$sort/readme.tmpl",
    "policy.toml": "$sort/policy.tmpl",
    ".gitignore": "gitignore.tmpl",
    "src/$module/__init__.py": "$sort/source.tmpl",
    "tests/test_$module.py": "$sort/tests.tmpl",
}


def create(name: str, parent: Path, *, is_detector: bool) -> Path:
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
            load_detector(name)
            raise InputError(f"a detector or a group is called {name!r}. Pick another name.")
    elif owners := catalog.kinds.distributions(name):
        raise InputError(f"the kind {name!r} already comes from {owners[0]}. Pick another name.")
    if importlib.util.find_spec(module):
        raise InputError(f"a package called {module} is already installed. Pick another name.")
