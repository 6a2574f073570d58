"""Writing a new plugin's package from the templates."""

from __future__ import annotations

import importlib.util
import re
import shutil
from pathlib import Path
from string import Template

import toolveto
from toolveto import catalog
from toolveto_common.errors import InputError
from toolveto_common.files import is_present

__all__ = ["create"]

_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_LONGEST_NAME = 40
_TEMPLATES = Path(__file__).with_name("templates")
_FILES = {
    "pyproject.toml": "pyproject.tmpl",
    "README.md": "readme.tmpl",
    "policy.toml": "policy.tmpl",
    ".gitignore": "gitignore.tmpl",
    "src/$module/__init__.py": "kind.tmpl",
    "tests/test_$module.py": "tests.tmpl",
}


def create(name: str, parent: Path) -> Path:
    """Write the folder `toolveto-NAME`, whole or not at all, and return it."""
    module = f"toolveto_{name.replace('-', '_')}"
    _require_usable(name, module)
    folder = parent / f"toolveto-{name}"
    if is_present(folder):
        raise InputError(f"{folder}: already exists. Move it, or pick another name.")
    words = {
        "name": name,
        "module": module,
        "cls": f"{re.sub('[-_]', '', name.title())}Rule",
        "version": toolveto.__version__,
    }
    folder.mkdir()
    try:
        for target, template in _FILES.items():
            path = folder / Template(target).substitute(words)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = Template((_TEMPLATES / template).read_text("utf-8")).substitute(words)
            path.write_text(text, "utf-8")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _require_usable(name: str, module: str) -> None:
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a plugin. Use up to {_LONGEST_NAME} lower-case letters and "
            "digits, starting with a letter, with - between words, as in office-hours."
        )
    if prefixed := re.fullmatch("toolveto[-_](.+)", name):
        raise InputError(f"the package gets the prefix toolveto- anyway. Use {prefixed[1]!r}.")
    if name in ("custom", "core"):
        raise InputError(f"the name {name!r} is reserved. Pick another.")
    if owners := catalog.kinds.distributions(name):
        raise InputError(f"the kind {name!r} already comes from {owners[0]}. Pick another name.")
    if importlib.util.find_spec(module):
        raise InputError(f"a package called {module} is already installed. Pick another name.")
