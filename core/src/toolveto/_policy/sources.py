"""Reading a policy's files, as people really save them."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from toolveto._kernel import catalog
from toolveto._kernel.frozen import MAX_DEPTH, MIB

PACK_PREFIX = "toolveto:"
MAX_POLICY_BYTES = 8 * MIB

TRUST_HINT = "If you have read the project's policy and trust it, run `toolveto trust` there."

_RULE_HEADER = re.compile(r"[ \t]*\[\[[ \t]*(rules|bindings|hooks)[ \t]*\]\]", re.IGNORECASE)
_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels. Simplify it."

_KEY_PART = r"""(?: [\w-]++ | "(?:[^"\\\n]|\\.)*+"? | '[^'\n]*+'? )"""
_NEXT_PART = rf"(?: [ \t]*+ \. [ \t]*+ {_KEY_PART} )"
_COMMENT_TEXT_OR_KEY = rf"""(?x) \#.*
    | "{{3}} (?: [^\\] | \\[\s\S]? )*? (?: "{{3,5}} | \Z )
    | '{{3}} [\s\S]*? (?: '{{3,5}} | \Z )
    | {_KEY_PART} {_NEXT_PART}{{0,{MAX_DEPTH - 1}}}+ (?P<too_deep> {_NEXT_PART} )?"""


@attrs.frozen
class PolicyText:
    """What one policy file held when it was read."""

    text: str = attrs.field(repr=False)
    #: Where the file was, with links resolved.
    real_path: Path

    @staticmethod
    def read(path: Path) -> PolicyText:
        """Read a file as it is now. Raises ValueError, saying what to do."""
        return PolicyText(_read_text(path), path.resolve())


#: Gives the text at an absolute path, or raises ValueError.
Reader = Callable[[Path], PolicyText]


@attrs.frozen
class Document:
    """A policy's data, and what is known about where it came from."""

    data: Any
    name: str
    folder: Path
    path: Path | None = None
    #: The line of each `[[rules]]` header.
    rule_lines: tuple[int, ...] = ()

    @property
    def is_pack(self) -> bool:
        return self.name.startswith(PACK_PREFIX)


def read_document(reference: str, folder: Path, read: Reader) -> Document:
    """Read a file or a pack. Raises ValueError or PluginError, saying what to do."""
    if reference.startswith(PACK_PREFIX):
        path, name = Path(catalog.packs.load(reference.removeprefix(PACK_PREFIX))), reference
        read = PolicyText.read
    else:
        path = (folder / Path(reference).expanduser()).absolute()
        name = str(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        raise ValueError("YAML is not loaded directly. Turn it into TOML with `toolveto convert`.")
    file = read(path)
    text = file.text
    if text.strip() and (path.suffix.lower() == ".json" or text.lstrip().startswith("{")):
        return Document(_parse_json(text), name, path.parent, file.real_path)
    lines = tuple(n for n, line in enumerate(text.split("\n"), 1) if _RULE_HEADER.match(line))
    return Document(_parse_toml(text), name, path.parent, file.real_path, lines)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_POLICY_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror}). Check the path.") from None
    if len(content) > MAX_POLICY_BYTES:
        raise ValueError(f"is larger than the limit of {MAX_POLICY_BYTES // MIB} MiB. Shorten it.")
    try:
        # Windows tools save UTF-16. `detect_encoding` reads the byte-order mark of any text.
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 or UTF-16. Save the file as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _parse_toml(text: str) -> Any:
    if _has_too_deep_a_key(text):
        raise ValueError(_TOO_DEEP)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        fix = "Correct the syntax there."
        if "Unescaped" in str(error) or "hex value" in str(error):
            fix = "Double each backslash, or put the text in 'single quotes'."
        raise ValueError(f"is not valid TOML: {error}. {fix}") from None


def _has_too_deep_a_key(text: str) -> bool:
    """Whether a dotted key is too long. tomllib's cost grows with the square of its length."""
    if all(line.count(".") < MAX_DEPTH for line in text.split("\n")):
        return False
    return any(found["too_deep"] for found in re.finditer(_COMMENT_TEXT_OR_KEY, text))


def _parse_json(text: str) -> Any:
    try:
        data = json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON: {error}. Correct the syntax there.") from None
    return {"rules": []} if data in (None, {}) else data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} appears twice in one object. Keep one.")
        table[key] = value
    return table
