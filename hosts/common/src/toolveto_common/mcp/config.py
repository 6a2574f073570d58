"""Reading the `{"mcpServers": {...}}` mapping in which MCP clients keep their servers."""

import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.files import read_text

_STDIO_KEYS = ("command", "args", "env", "envFile", "cwd")
_HTTP_KEYS = ("url", "headers")
_TYPES = {"stdio": "command", "http": "url", "streamable-http": "url", "streamableHttp": "url"}
# Other clients' settings. None of them restricts, so nothing is lost by passing over them.
_IGNORED = ("alwaysAllow", "autoApprove", "description", "gallery", "timeout", "trust", "version")
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def read_settings(path: Path) -> object:
    """A client's settings file, which may have comments and trailing commas. Raises InputError."""
    text = json_text.blank_trailing_commas(json_text.blank_comments(read_text(path)))
    try:
        return json_text.parse(text)
    except json_text.JsonError as error:
        raise InputError(f"{path}: {error}") from None


def servers_in(config: object, environ: Mapping[str, str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the McpServer options of each server that is not disabled."""
    for name, place, entry in entries_in(config):
        if options := options_of(place, entry, environ):
            yield name, options


def entries_in(config: object) -> list[tuple[str, str, object]]:
    """Each server's name, its place in the settings, and what is written there."""
    tables = config if isinstance(config, Mapping) else {}
    keys = [key for key in ("mcpServers", "servers") if isinstance(tables.get(key), Mapping)]
    if not keys:
        raise InputError(
            'the settings have no "mcpServers" object. '
            'Write {"mcpServers": {"NAME": {"command": "PROGRAM"}}}.'
        )
    return [(name, f"{key}.{name}", entry) for key in keys for name, entry in tables[key].items()]


def options_of(place: str, entry: object, environ: Mapping[str, str]) -> dict[str, Any] | None:
    """One server's options, or None if it is disabled. Raises InputError."""
    if not isinstance(entry, Mapping):
        raise InputError(f'{place}: is not an object. Write {{"command": "PROGRAM"}}.')
    disabled = entry.get("disabled", False)
    if not isinstance(disabled, bool):
        raise InputError(f"{place}.disabled: is neither true nor false. Write one, unquoted.")
    if disabled:
        return None
    _check_keys(place, entry)
    return _options(place, entry, environ)


def variables_in(entry: object) -> set[str]:
    """The environment variables that an entry refers to, even if it is faulty."""
    return {name for name, _ in _VARIABLE.findall(str(entry))}


def _check_keys(place: str, entry: Mapping[str, Any]) -> None:
    if ("command" in entry) == ("url" in entry):
        raise InputError(f'{place}: needs either "command" or "url". Give just one.')
    keys = _STDIO_KEYS if "command" in entry else _HTTP_KEYS
    if entry.get("type") == "sse":
        raise InputError(
            f"{place}.type: 'sse' is the legacy HTTP+SSE transport, which toolveto does not speak. "
            'Use "http" with the server\'s Streamable HTTP address, which often ends in /mcp.'
        )
    if "type" in entry and _TYPES.get(str(entry["type"])) != keys[0]:
        raise InputError(
            f'{place}.type: {entry["type"]!r} cannot be used with "{keys[0]}". '
            'Use "stdio" for a command, or "http" for a Streamable HTTP server.'
        )
    for key in entry:
        if key not in (*keys, "type", "disabled", *_IGNORED):
            raise InputError(
                f"{place}: the key {key!r} would have no effect. "
                f"Use {', '.join(keys)}, and leave choosing tools to the policy."
            )


def _options(place: str, entry: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, Any]:
    def text(key: str, value: object) -> str:
        def look_up(found: re.Match[str]) -> str:
            name, default = found.groups()
            if name not in environ and default is None:
                raise InputError(f"{place}.{key}: the variable {name} is not set. Set it.")
            return environ.get(name) or default or ""

        if not isinstance(value, str):
            raise InputError(f"{place}.{key}: is not text. Put it in quotes.")
        if "${input:" in value:
            raise InputError(
                f"{place}.{key}: only the editor can ask for an input. Write ${{env:NAME}} for it."
            )
        return _VARIABLE.sub(look_up, value)

    options: dict[str, Any] = {k: text(k, entry[k]) for k in ("url", "cwd") if k in entry}
    if "command" in entry:
        args = entry.get("args", [])
        if not isinstance(args, list | tuple):
            raise InputError(f'{place}.args: is not a list. Write it as ["--flag", "value"].')
        words = [text(f"args.{index}", each) for index, each in enumerate(args)]
        options["command"] = [text("command", entry["command"]), *words]
    for key in entry.keys() & {"env", "headers"}:
        if not isinstance(entry[key], Mapping):
            raise InputError(f'{place}.{key}: is not an object. Write it as {{"NAME": "value"}}.')
        options[key] = {name: text(f"{key}.{name}", each) for name, each in entry[key].items()}
    if "envFile" in entry:
        from_file = _variables_at(f"{place}.envFile", text("envFile", entry["envFile"]))
        options["env"] = from_file | options.get("env", {})
    return options


def _variables_at(place: str, name: str) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        content = read_text(Path(name).expanduser())
    except (InputError, RuntimeError, ValueError) as error:
        raise InputError(f"{place}: {error}") from None
    values = dotenv_values(stream=io.StringIO(content), interpolate=False)
    return {key: value for key, value in values.items() if value is not None}
