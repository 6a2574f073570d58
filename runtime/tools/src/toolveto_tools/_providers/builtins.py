"""The built-in tools, for one folder."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from toolveto_common import portable
from toolveto_tools import DefinitionError, Tool
from toolveto_tools.builtin.files import file_tools
from toolveto_tools.builtin.shell import bash_tool
from toolveto_tools.builtin.web import (
    SearchProvider,
    search_provider_from_env,
    webfetch_tool,
    websearch_tool,
)

_NAMES = frozenset(portable.ARGUMENTS)


class Builtins:
    """A provider of the file, shell and web tools: all, `only` some, or all `without` some.

    `env` and the sandbox are for `bash`, and `allow_private` is for `webfetch`. `websearch` exists
    only with a `search` provider, which by default comes from the environment.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        only: Iterable[str] | str | None = None,
        without: Iterable[str] | str = (),
        env: Mapping[str, str] | None = None,
        sandbox: str | Sequence[str] | None = None,
        require_sandbox: bool = False,
        allow_private: Iterable[str] = (),
        search: SearchProvider | None = None,
    ) -> None:
        if not os.fspath(root) or not Path(root).is_dir():
            raise DefinitionError(f"{os.fspath(root)!r} is not a folder. Give an existing root.")
        self.root = Path(root).resolve()
        wanted = (_NAMES if only is None else _names(only)) - _names(without)
        try:
            tools = [
                *file_tools(self.root),
                bash_tool(self.root, env=env, sandbox=sandbox, require_sandbox=require_sandbox),
                webfetch_tool(allow_private=allow_private),
            ]
        except ValueError as error:
            raise DefinitionError(str(error)) from None
        if "websearch" in wanted:
            if provider := search or search_provider_from_env():
                tools.append(websearch_tool(provider))
            elif only is not None:
                raise DefinitionError("websearch has no search provider. Set EXA_API_KEY.")
        self._tools = tuple(each for each in tools if each.name in wanted)

    async def tools(self) -> Sequence[Tool]:
        return self._tools


def _names(given: Iterable[str] | str) -> frozenset[str]:
    names = frozenset([given] if isinstance(given, str) else given)
    if unknown := names - _NAMES:
        known = ", ".join(sorted(_NAMES))
        raise DefinitionError(f"no built-in tool is named {min(unknown)!r}. Use one of: {known}.")
    return names
