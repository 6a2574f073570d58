"""The provider of the knowledge tools: which exist, when each is offered, and their settings."""

import asyncio
import functools
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from toolveto import Scope
from toolveto_knowledge._base import KnowledgeBase
from toolveto_knowledge._opening import Database
from toolveto_knowledge._provider.calls import NAME, CallRunner
from toolveto_knowledge._provider.reading import ReadingTools
from toolveto_knowledge._provider.rules import rules_for
from toolveto_knowledge._provider.saving import SavingTools
from toolveto_store.databases import StoreUnavailable
from toolveto_tools import DefinitionError, Tool

_MOST_NAMESPACES = 1024
_FOUND_SECONDS = 30.0
_FAULT_SECONDS = 120.0

_log = logging.getLogger("toolveto.knowledge")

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
            runner = CallRunner(lambda name: self._in_namespace(name), Scope(trusted))
        except ValueError as error:
            raise DefinitionError(f"trusted: {error}") from None
        self._in_namespace: Callable[[str], KnowledgeBase] = kb.in_namespace
        self._kb = kb
        #: When each namespace was last found to have each sort of content.
        self._found_at: dict[tuple[str, _Content], float] = {}
        self._failed_at = -math.inf
        self._opened: Database | None = None
        #: The rules that keep file and shell tools away from the database.
        self.rules = rules_for(kb.file)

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
        reading, saving = ReadingTools(runner), SavingTools(runner)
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
        database = Database(given.url, folder, given.embedder)
        try:
            if given.url and database.file and not database.file.exists():
                _mind_missing(database.file, given.read_only)
            database.kb.has("objects")  # A database that cannot be used fails before a model waits.
            provider = cls(database.kb, read_only=given.read_only, trusted=given.trusted)
        except BaseException:
            database.close()
            raise
        provider._opened, provider._in_namespace = database, database.in_namespace
        return provider

    async def tools(self) -> Sequence[Tool]:
        return self._tools

    def _has(self, namespace: str, content: _Content) -> bool:
        """Whether a namespace has some content. Only a yes is remembered, so a no is never late."""
        now, key = time.monotonic(), (namespace, content)
        if now - self._found_at.get(key, -math.inf) < _FOUND_SECONDS:
            return True
        # A database that is down can take its whole timeout to say so, before each model request.
        if now - self._failed_at < _FAULT_SECONDS:
            return True
        try:
            found = self._kb.in_namespace(namespace).has(content)
        except StoreUnavailable:
            self._failed_at = time.monotonic()
            return True  # A call will tell the model what is wrong.
        if found:
            if len(self._found_at) >= _MOST_NAMESPACES:
                self._found_at.clear()
            self._found_at[key] = now
        return found

    async def aclose(self) -> None:
        """Close the knowledge base if `from_settings` opened it."""
        if self._opened:
            await asyncio.to_thread(self._opened.close)


def _mind_missing(file: Path, is_read_only: bool) -> None:
    if is_read_only:
        raise DefinitionError(
            f"{file}: there is no knowledge base to read. Check the path, or make one with "
            "`toolveto knowledge add`."
        )
    _log.warning("%s: there was no knowledge base here, so this one is new and empty.", file)
