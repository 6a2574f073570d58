"""The bases that plugins get from a URL, and falling back to an earlier release of one."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic

from toolveto._kernel import catalog
from toolveto._policy.checking import Fault, PolicyError, Problems, Unavailable, declared
from toolveto._policy.header import load_by_url
from toolveto._policy.includes import Library
from toolveto._policy.model import Part, PolicyT
from toolveto._policy.rules import canonical_json
from toolveto._policy.sources import Document, Reader
from toolveto._policy.watching import Watch

_CREDENTIALS_OR_QUERY = re.compile(r"(?<=://)[^/]*@|[?#].*")


class Fetcher(Generic[PolicyT]):
    """The sources of one load. Each goes by the table that names it."""

    def __init__(self, watch: Watch) -> None:
        #: The layer that each source has given.
        self.layers: dict[str, PolicyT] = {}
        self._watch = watch
        #: Each source, and its URL as it may be shown.
        self._sources: dict[str, tuple[Part, str]] = {}
        #: The digest of a release that loads alone, and the faults of the layers over it.
        self._refused: tuple[str, PolicyError] | None = None

    @property
    def parts(self) -> list[Part]:
        return [part for part, _ in self._sources.values()]

    def known(self, table: Mapping[str, Any]) -> PolicyT | None:
        return self.layers.get(canonical_json(table))

    def fetch(
        self,
        table: Mapping[str, Any],
        within: Document,
        load: Callable[[Document, Library], PolicyT],
    ) -> PolicyT:
        """The layer that `load` makes of the source's best release. Raises Unavailable."""
        key = canonical_json(table)
        if key not in self._sources:
            part = load_by_url(table, catalog.sources, within.folder)
            self._sources[key] = part, self._shown(table.get("url"))
        part, url = self._sources[key]
        self._watch.sources[url] = part.plugin

        def build(entry: Path, read: Reader) -> PolicyT:
            library = Library(read, (url, entry.parent))
            with (problems := Problems()).at():
                document = library.open(os.fspath(entry), entry.parent)
            if problems.found:
                raise PolicyError([Fault(url, "", str(problems))])
            layer = load(document, library)
            if self._refused and self._refused[0] == layer.digest:
                raise PolicyError(self._refused[1].faults)
            return layer

        try:
            self.layers[key] = part.plugin.load(build)
        except (ValueError, OSError) as error:
            raise Unavailable([Fault(within.name, url, str(error))]) from None
        except PolicyError as error:
            raise Unavailable(error.faults) from None
        return self.layers[key]

    def with_good_releases(self, load: Callable[[], PolicyT]) -> PolicyT:
        """Load, with a source's earlier release if its newest breaks a layer over it."""
        try:
            return load()
        except PolicyError as error:
            for release in () if isinstance(error, Unavailable) else list(self.layers.values()):
                self.layers, self._refused = {}, (release.digest, error)
                with contextlib.suppress(PolicyError):
                    return load()
            raise

    def confirm(self) -> None:
        """Tell each source that what it gave was good."""
        for key in self.layers:
            if confirm := declared(self._sources[key][0].plugin, "confirm"):
                confirm()

    def _shown(self, written: object) -> str:
        url = _CREDENTIALS_OR_QUERY.sub("", written) if isinstance(written, str) else str(written)
        is_taken = any(url == shown for _, shown in self._sources.values())
        return f"{url} ({len(self._sources) + 1})" if is_taken else url  # Their queries differ.
