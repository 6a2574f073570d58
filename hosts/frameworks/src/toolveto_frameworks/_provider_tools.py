"""Tools that a model's provider runs itself, as they appear in a request's raw settings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

_TOOL_LISTS = ("tools", "mcp_servers", "openai_native_tools", "openai_builtin_tools")
_NESTED = ("extra_body", "model_kwargs")
_SWITCHES = {"web_search_options": "web_search"}
# Only a function, which the program runs, is described with one of these.
_OF_A_FUNCTION = {"function", "parameters", "input_schema", "function_declarations", "toolSpec"}
# These are listed among the tools, and run nothing.
_HARMLESS = ("tool_search", "cachePoint")


def provider_tools_in(*settings: object) -> Iterator[str]:
    for table in settings:
        if not isinstance(table, Mapping):
            continue
        yield from provider_tools_in(*map(table.get, _NESTED))
        yield from (name for key, name in _SWITCHES.items() if table.get(key) is not None)
        for tools in map(table.get, _TOOL_LISTS):
            listed = tools if isinstance(tools, (list, tuple)) else ()
            names = (name_of(each) for each in listed if _is_a_providers(each))
            yield from (name for name in names if not name.startswith(_HARMLESS))


def name_of(tool: Mapping[str, object]) -> str:
    return str(tool.get("name") or tool.get("type") or next(iter(tool), ""))


def _is_a_providers(tool: object) -> bool:
    return isinstance(tool, Mapping) and _OF_A_FUNCTION.isdisjoint(tool)
