"""Reading the `{"mcpServers": {...}}` mapping in which MCP clients keep their servers."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from toolveto_common.errors import InputError

_STDIO_KEYS = ("command", "args", "env", "cwd")
_HTTP_KEYS = ("url", "headers")
_TYPES = {"stdio": "command", "http": "url", "streamable-http": "url", "streamableHttp": "url"}
# Other clients' settings. None of them restricts, so nothing is lost by passing over them.
_IGNORED = ("alwaysAllow", "autoApprove", "description", "timeout", "trust")
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def servers_in(config: object, environ: Mapping[str, str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the McpServer options of each server that is not disabled."""
    servers = config.get("mcpServers") if isinstance(config, Mapping) else None
    if not isinstance(servers, Mapping):
        raise InputError(
            'the settings have no "mcpServers" object. '
            'Write {"mcpServers": {"NAME": {"command": "PROGRAM"}}}.'
        )
    for name, entry in servers.items():
        place = f"mcpServers.{name}"
        if not isinstance(entry, Mapping):
            raise InputError(f'{place}: is not an object. Write {{"command": "PROGRAM"}}.')
        disabled = entry.get("disabled", False)
        if not isinstance(disabled, bool):
            raise InputError(f"{place}.disabled: is neither true nor false. Write one, unquoted.")
        if not disabled:
            _check_keys(place, entry)
            yield name, _options(place, entry, environ)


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
    return options
