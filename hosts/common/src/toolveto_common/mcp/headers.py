"""The HTTP headers that repeat parts of a stateless request, for whatever routes it."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from toolveto_common import json_text
from toolveto_common.mcp.messages import SUBJECTS, VERSION, Message, meta_of, params_of, table_of

SESSION_HEADER = "mcp-session-id"
VERSION_HEADER = "mcp-protocol-version"
NAME_HEADER = "mcp-name"

#: Headers by their names in lower case. None is a header that must be absent.
Mirror = dict[str, str | None]
#: The arguments that a tool wants repeated: each header's name, and the keys that lead to it.
Marks = Mapping[str, tuple[str, ...]]

is_header_name = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch
is_header_value = re.compile(r"([!-~]([ -~]*[!-~])?)?").fullmatch
_wrapped = re.compile(r"=\?base64\?(.*)\?=").fullmatch
_TASK_SUBJECTS = dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")


def marks_in(schema: object) -> Marks:
    """The properties of an input schema that have `x-mcp-header`."""

    def walk(node: object, path: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
        name = table_of(node).get("x-mcp-header")
        if path and isinstance(name, str) and is_header_name(name):
            yield f"mcp-param-{name.lower()}", path
        for key, child in table_of(table_of(node).get("properties")).items():
            yield from walk(child, (*path, key))

    return dict(walk(schema, ()))


def mirror_request(message: Message) -> Mirror:
    method = message["method"]
    found = {VERSION_HEADER: _spell(meta_of(message).get(VERSION)), "mcp-method": method}
    if subject := SUBJECTS.get(method) or _TASK_SUBJECTS.get(method):
        found[NAME_HEADER] = _spell(params_of(message).get(subject))
    return found


def mirror_arguments(marks: Marks, arguments: object) -> Mirror:
    found = {}
    for name, path in marks.items():
        value = arguments
        for key in path:
            value = table_of(value).get(key)
        found[name] = _spell(value)
    return found


def _spell(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int | float):
        return json_text.dump(value)
    return value if isinstance(value, str) else None


def to_headers(mirror: Mirror) -> dict[str, str]:
    return {name: _wrap(value) for name, value in mirror.items() if value is not None}


def _wrap(value: str) -> str:
    if is_header_value(value) and not _wrapped(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="


def mismatch(mirror: Mirror, headers: Mapping[str, str]) -> str | None:
    """What to tell a client whose headers say something other than its body."""
    for name, value in mirror.items():
        if not _agrees(headers.get(name), value):
            return f"The header {name} does not match the request's body."
    return None


def _agrees(header: str | None, value: str | None) -> bool:
    if header is None or value is None:
        return header is value
    if found := _wrapped(header):
        try:
            header = base64.b64decode(found[1], validate=True).decode()
        except ValueError:
            return False
    return header == value or (value.lstrip("-").isdigit() and header == f"{value}.0")
