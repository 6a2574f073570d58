"""Reading YAML without its surprises: repeated keys, and text that turns into something else."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from toolveto_common.errors import InputError
from toolveto_common.files import read_text

__all__ = ["read_yaml"]

#: The only bare words that are not text. PyYAML would also change no, 007, 1.10 and 12:30.
_BARE_WORDS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"0|-?[1-9][0-9]{0,17}",
    "float": r"-?(0|[1-9][0-9]{0,8})\.(0|[0-9]{0,5}[1-9])",
    "merge": r"<<",
}


class _StrictLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML reads it from the class)
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{words})\Z"))
            for tag, words in _BARE_WORDS.items()
        ]
    }

    # Checked while composing, because merging with << later repeats keys on purpose.
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _RepeatedKey(key)
                seen.add(key.value)
        return node


class _RepeatedKey(Exception):
    def __init__(self, key: yaml.ScalarNode) -> None:
        self.key = key


def read_yaml(path: Path) -> Any:
    """The file's one document. Raises InputError."""
    try:
        return yaml.load(read_text(path), _StrictLoader)
    except _RepeatedKey as error:
        raise InputError(
            f"{path}:{error.key.start_mark.line + 1}: the key {error.key.value!r} appears twice, "
            "so one value would be lost. Keep one."
        ) from None
    except yaml.MarkedYAMLError as error:
        # Its own message quotes the line, and loom's config also holds API keys.
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(
            f"{path}{line}: is not valid YAML ({cause}). Correct the syntax there."
        ) from None
    except RecursionError:
        raise InputError(f"{path}: is nested past the limit of 100 levels. Flatten it.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # A tag that does not fit its value, as in `!!int x`, raises almost anything.
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: is not valid YAML ({cause}). Correct that value.") from None
