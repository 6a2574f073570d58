"""The provider of the knowledge tools: which exist, when each is offered, and their settings."""

import asyncio
import functools
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote, unquote

import msgspec

from toolveto import Scope
from toolveto_common.files import state_folder
from toolveto_knowledge._base import KnowledgeBase
from toolveto_knowledge._provider.calls import NAME, Access
from toolveto_knowledge._provider.reading import Reading
from toolveto_knowledge._provider.saving import Saving
from toolveto_knowledge.embedders import LocalEmbedder
from toolveto_tools import DefinitionError, Tool

_FILE_TOOLS = [
    *("read", "write", "edit", "grep", "*:read_file", "*:read_text_file", "*:read_media_file"),
    *("*:write_file", "*:edit_file"),
]
_MOST_NAMESPACES = 1024
_FOUND_SECONDS = 30.0
_SQLITE = "sqlite:///"
_KEEP_OUT = "This would reach the knowledge base directly. Use the knowledge tools."

_Content = Literal["objects", "links", "parents"]


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    """The plugin's table in agents.toml, or its --plugin options."""

    url: str | None = None
    embedder: str | None = None
    read_only: bool = False
    trusted: tuple[str, ...] | str = ()


class Knowledge:
    """A provider of the tools that search a knowledge base and save to it.

    Each call works in its session's namespace, and never in that of `kb`. `trusted` is a scope of
    the tools whose results no outsider can write.
    """

    def __init__(
        self, kb: KnowledgeBase, *, read_only: bool = False, trusted: Iterable[str] | str = ()
    ) -> None:
        try:
            access = Access(lambda name: self._in_namespace(name), Scope(trusted))
        except ValueError as error:
            raise DefinitionError(f"trusted: {error}") from None
        self._in_namespace: Callable[[str], KnowledgeBase] = kb.in_namespace
        self._kb = kb
        #: When each namespace was last found to have each sort of content.
        self._found_at: dict[tuple[str, _Content], float] = {}
        self._opened: list[KnowledgeBase] = []
        #: The rules that keep file and shell tools away from the database.
        self.rules = _rules_for(kb.file)

        def when(*contents: _Content) -> Callable[[str | None], bool]:
            return lambda name: name is not None and any(self._has(name, each) for each in contents)

        has_objects, has_links, has_relations = (
            when("objects"),
            when("links"),
            when("links", "parents"),
        )
        # These tools tell the session's log themselves whether they have shown outside text.
        tool = functools.partial(Tool, namespace=NAME, backend=NAME, outside_text=False)
        reader = functools.partial(tool, access="read", offered=has_objects)
        writer = functools.partial(tool, access="write", offered=lambda name: name is not None)
        reading, saving = Reading(access), Saving(access)
        self._tools = [
            reader(reading.schema, title="Describe the knowledge base"),
            reader(reading.read, title="Read {id}"),
            reader(reading.search, title="Search for {query}"),
            reader(reading.find_exact, title="Find {text}"),
            reader(reading.go_on, name="continue", title="Get more results"),
            reader(reading.expand, title="Expand {ids}", offered=has_relations),
            reader(reading.find_objects, title="List objects"),
            reader(reading.find_links, title="List links", offered=has_links),
        ]
        if not read_only:
            self._tools += [
                writer(saving.link, title="Link {source} to {target}", offered=has_objects),
                writer(saving.save_fact, title="Save a fact"),
                writer(saving.save_memory, title="Save a memory"),
                writer(saving.save_discovery, title="Save the discovery {title}"),
            ]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], folder: Path) -> Self:
        """The provider for a plugin's settings. It opens a knowledge base, and closes it too."""
        try:
            given = msgspec.convert(settings, _Settings, strict=False)
        except msgspec.ValidationError as error:
            known = ", ".join(_Settings.__struct_fields__)
            raise DefinitionError(f"{error}. The settings are: {known}.") from None
        url = _url_of(given.url, folder)
        kb = KnowledgeBase(url, embedder=given.embedder)
        try:
            kb.has("objects")  # A database that cannot be used fails now, before any model waits.
            provider = cls(kb, read_only=given.read_only, trusted=given.trusted)
        except BaseException:
            kb.close()
            raise
        provider._opened.append(kb)
        if given.embedder is None:
            provider._opened.append(local := KnowledgeBase(url, embedder=LocalEmbedder()))
            provider._in_namespace = _by_own_embedder(kb, local)
        return provider

    async def tools(self) -> Sequence[Tool]:
        return self._tools

    def _has(self, namespace: str, content: _Content) -> bool:
        """Whether a namespace has some content. Only a yes is remembered, so a no is never late."""
        now, key = time.monotonic(), (namespace, content)
        if now - self._found_at.get(key, -math.inf) < _FOUND_SECONDS:
            return True
        if found := self._kb.in_namespace(namespace).has(content):
            if len(self._found_at) >= _MOST_NAMESPACES:
                self._found_at.clear()
            self._found_at[key] = now
        return found

    async def aclose(self) -> None:
        """Close the knowledge base if `from_settings` opened it."""
        for kb in self._opened:
            await asyncio.to_thread(kb.close)


def _by_own_embedder(plain: KnowledgeBase, local: KnowledgeBase) -> Callable[[str], KnowledgeBase]:
    """Use the local model where it made the vectors. Text goes to no endpoint unless asked."""

    @functools.lru_cache(_MOST_NAMESPACES)
    def in_namespace(name: str) -> KnowledgeBase:
        own = plain.in_namespace(name).schema().embedder or ""
        return (local if own.startswith("local:") else plain).in_namespace(name)

    return in_namespace


def _url_of(url: str | None, folder: Path) -> str:
    """A database's URL. A SQLite file's path, with or without its scheme, starts at `folder`."""
    if url is None:
        usual = os.environ.get("TOOLVETO_KNOWLEDGE_DB") or str(state_folder() / "knowledge.db")
        return _url_of(usual, Path.cwd())
    if "://" in url and not url.startswith(_SQLITE):
        return url
    path = unquote(url.removeprefix(_SQLITE)) if url.startswith(_SQLITE) else url
    return _SQLITE + quote((folder / Path(path).expanduser()).as_posix())


def _rules_for(file: Path | None) -> list[dict[str, Any]]:
    """Rules against reading another namespace, or forging an origin, behind these tools' backs."""

    def rule(name: str, scope: str | list[str], **test: Any) -> dict[str, Any]:
        return {
            "id": name,
            "kind": "denylist",
            "scope": scope,
            "matcher": test,
            "reason": _KEEP_OUT,
        }

    def in_shell(name: str, **test: Any) -> dict[str, Any]:
        # Otherwise every command that cannot be read in full would ask.
        return rule(name, "bash", param_path="command", **test) | {"on_opaque": "ignore"}

    rules = [in_shell("knowledge-command", op="shell", value="toolveto knowledge|agent|tools")]
    if file:
        # SQLite puts its other files beside the one that a link leads to.
        literal = re.sub(r"[*?\[\\]", r"\\\g<0>", file.resolve().as_posix()).replace("{", "?")
        paths = [literal + ending for ending in ("", "-wal", "-shm", "-journal")]
        by_argument = ["*:read_multiple_files", "*:move_file"]
        in_code = rf"(?is)sqlite.*\b{re.escape(file.name)}\b"
        rules += [
            in_shell("knowledge-files-in-code", op="regex", value=in_code),
            rule("knowledge-files", _FILE_TOOLS, param_path="path", op="path", value=paths),
            rule("knowledge-files-in-mcp", by_argument, param_path="*", op="path", value=paths),
            in_shell(
                "knowledge-files-in-shell", op="shell_path", access=["read", "write"], value=paths
            ),
        ]
    return rules
