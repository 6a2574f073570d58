"""SKILL.md: a YAML header, and then instructions."""

import contextlib
import re

import attrs
import yaml

from toolveto_agent.models._reply import well_formed
from toolveto_common.text import encoding_of

MANIFEST = "SKILL.md"

_HEADER = re.compile(r"(?P<open>\s*---[ \t]*\n)(?P<yaml>.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LONGEST_DESCRIPTION = 1024


class Unusable(Exception):
    """A skill's file cannot be used. The message follows its name, with the cause and the fix."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


@attrs.frozen
class Manifest:
    """What a SKILL.md says."""

    description: str
    instructions: str
    #: False if its author kept it from models.
    is_offered: bool


def decoded(data: bytes) -> str:
    """The text of a skill's file, with LF line endings. Raises Unusable."""
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode(encoding_of(data))):
            return re.sub(r"\r{0,2}\n|\r", "\n", text.lstrip("\ufeff"))
    raise Unusable("is not text in UTF-8 or UTF-16. Only text can be read; save it as UTF-8.")


def parse(data: bytes, folder: str) -> Manifest:
    """The manifest in a SKILL.md of the folder with that name. Raises Unusable."""
    text = decoded(data)
    header = _HEADER.match(text)
    if not header:
        raise Unusable("has no header. Begin it with name and description, between lines of ---.")
    # Blank lines stand in for the opening, so that YAML's line numbers are the file's.
    fields = _fields("\n" * header["open"].count("\n") + header["yaml"])
    name, line = _text(fields, "name")
    if not _NAME.fullmatch(name):
        raise Unusable(
            f"the name {name[:80]!r} is not valid. Use up to 64 of a-z, 0-9 and inner hyphens.",
            line,
        )
    if name != folder:
        raise Unusable(f"the name is {name!r}, but the folder is {folder!r}. Rename one.", line)
    description, line = _text(fields, "description")
    if len(description) > _LONGEST_DESCRIPTION:
        raise Unusable(
            f"the description has {len(description):,} characters. "
            f"Shorten it to {_LONGEST_DESCRIPTION:,}.",
            line,
        )
    hiding = fields.get("disable-model-invocation")
    is_offered = hiding is None or str(hiding.value).lower() in ("false", "no", "off")
    return Manifest(description, text[header.end() :].strip("\n").rstrip(), is_offered)


def _fields(header: str) -> dict[str, yaml.Node]:
    """The header's fields as nodes, so that no tag runs, no alias expands and `2048` stays text."""
    try:
        root = yaml.compose(header, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        fix = "Correct it; a value that has ': ' in it needs quotes."
        if "\xa0" in header:
            fix = "Replace its no-break spaces (U+00A0) with plain ones."
        raise Unusable(
            f"the header is not valid YAML ({error.problem}). {fix}",
            error.problem_mark.line + 1 if error.problem_mark else None,
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise Unusable("the header has a character that YAML forbids. Remove it.") from None
    except RecursionError:
        raise Unusable("the header is nested too deeply. Flatten it.") from None
    if not isinstance(root, yaml.MappingNode):
        raise Unusable("the header has no fields. Write `name: …` and `description: …` in it.")
    fields: dict[str, yaml.Node] = {}
    for key, value in root.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in fields:
            raise Unusable(f"{key.value[:80]!r} appears twice. Keep one.", key.start_mark.line + 1)
        fields[key.value] = value
    return fields


def _text(fields: dict[str, yaml.Node], key: str) -> tuple[str, int]:
    """A field's value on one line, and where it is."""
    if key not in fields:
        raise Unusable(f"the header has no {key}. Add a line `{key}: …`.")
    node = fields[key]
    line = node.start_mark.line + 1
    if not isinstance(node, yaml.ScalarNode):
        raise Unusable(f"the {key} is not text. Put it in quotes.", line)
    # YAML leaves the two escapes of a character beyond U+FFFF apart.
    joined = well_formed(node.value)
    if not (text := " ".join(_CONTROLS.sub(" ", joined).split())):
        raise Unusable(f"the {key} is empty. Write one.", line)
    return text, line
