"""What an editor shows about a plugin and each of its settings."""

import functools
import inspect
import re
import tomllib
from importlib import resources
from typing import Any

import attrs

_COMMENTED_FIELD = re.compile(r"((?:^[ \t]*#:.*\n)+)[ \t]*(\w+)[ \t]*:", re.MULTILINE)


def of_class(cls: type) -> str:
    """A plugin's description, which is the first paragraph of its docstring."""
    text = _shipped(cls).get("_") or inspect.cleandoc(cls.__doc__ or "")
    return " ".join(text.split("\n\n")[0].split())


def of_field(cls: type, field: "attrs.Attribute[Any]") -> str:
    """The field's `description` metadata, or else the `#:` comment above it."""
    if "description" in field.metadata:
        return str(field.metadata["description"])
    found = (_shipped(c).get(field.name) or _comments(c).get(field.name) for c in cls.__mro__)
    return next(filter(None, found), "")


def of_key(table: str, key: str) -> str:
    """The description of a key that the kernel reads itself."""
    return _texts()[table][key]


def _shipped(cls: type) -> dict[str, str]:
    package = cls.__module__.partition(".")[0]
    return _texts().get(f"{package}.{cls.__name__}", {})


@functools.cache
def _texts() -> dict[str, dict[str, str]]:
    return tomllib.loads((resources.files(__package__) / "descriptions.toml").read_text("utf-8"))


@functools.cache
def _comments(cls: type) -> dict[str, str]:
    try:
        source = inspect.getsource(cls)
    except (OSError, TypeError):
        return {}
    return {
        name: " ".join(comment.replace("#:", " ").split())
        for comment, name in _COMMENTED_FIELD.findall(source)
    }
