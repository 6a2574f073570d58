"""Reading one layer's files: the first, and all that it includes, each with its top level."""

from __future__ import annotations

import os
from pathlib import Path

import attrs

from toolveto._kernel.frozen import MAX_DEPTH, TooBig, require_within
from toolveto._policy.checking import Fault, Problems
from toolveto._policy.environment import Environment
from toolveto._policy.header import ROOT_KEYS, Header, load_header
from toolveto._policy.sources import (
    MAX_POLICY_BYTES,
    PACK_PREFIX,
    Document,
    PolicyText,
    Reader,
    read_document,
)

_SAYS_NOTHING = (
    "has no rule, include, floor or default, so it may be empty or cut short by mistake. "
    'Restore it, or write default = "allow" in it if it is meant to forbid nothing.'
)


@attrs.frozen
class Library:
    """Where a layer's files come from: the disk, a trust list or a bundle."""

    read: Reader
    #: For files that are not on disk: their URL, and the folder that stands for it.
    remote: tuple[str, Path] | None = None

    def cite(self, path: Path) -> str:
        """The name by which messages cite a path."""
        if self.remote is None:
            return str(path)
        return f"{self.remote[0]}#{os.path.relpath(path, self.remote[1])}"

    def open(self, reference: str, folder: Path) -> Document:
        """Read a file or a pack. Raises ValueError or PluginError, saying what to do."""
        document = read_document(reference, folder, self.read)
        name = document.name
        return attrs.evolve(document, name=name if document.is_pack else self.cite(Path(name)))


#: What a pack includes is installed with it.
INSTALLED = Library(PolicyText.read)


@attrs.frozen(eq=False)
class File:
    """One of a layer's files, read but with no rule built yet."""

    document: Document
    header: Header
    #: Where the files that it names come from.
    library: Library
    included: list[File] = attrs.Factory(list)

    def descendants(self) -> list[File]:
        """All that it includes, to any depth."""
        found = dict.fromkeys(self.included)
        for each in (pending := list(found)):
            pending += [file for file in each.included if file not in found]
            found |= dict.fromkeys(each.included)
        return list(found)


class Includes:
    """The reading of one layer's files. It notes each fault in `faults`, and carries on."""

    #: Whether the text is an edit to a trusted one, in which what needs trust waits.
    is_edit = False
    #: Whether another file extends the layer.
    is_base = False

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.faults: list[Fault] = []
        #: Each file that was read, after those that it includes.
        self.files: list[File] = []
        self._by_path: dict[Path | None, File] = {}
        self._open: list[Document] = []

    def read(self, document: Document, library: Library) -> File | None:
        """A document and all that it includes, or None if it cannot be read at all."""
        problems, first_fault, file = Problems(), len(self.faults), None
        self._open.append(document)
        if document.path:
            self.environment.files.add(document.path)
            if Path(document.name).is_absolute():
                self.environment.files.add(Path(document.name))  # It may be a link to the path.
        with problems.at():
            try:
                require_within(document.data, 2 * MAX_POLICY_BYTES)
            except TooBig as error:
                raise ValueError(f"is {error}. Simplify it.") from None
            header = self._load_header(document, problems)
            file = File(document, header, INSTALLED if document.is_pack else library)
            for reference in header.values.get("include", ()):
                with problems.at("include"):
                    file.included.extend(filter(None, [self._include(reference, file)]))
            if document.path and not problems.found and self._says_nothing(header):
                problems.add(_SAYS_NOTHING)
            self._by_path[document.path] = file
            self.files.append(file)
        self._open.pop()
        own = [Fault(document.name, "", message) for message in problems.messages()]
        self.faults[first_fault:first_fault] = own
        return file

    def open(self, reference: str, within: File) -> Document | None:
        """Read a file that another names. None, with a fault noted, if its text is wrong."""
        folder, library = within.document.folder, within.library
        path = folder / Path(reference).expanduser()
        is_on_disk = not reference.startswith(PACK_PREFIX) and not library.remote
        not_a_file = ValueError(
            f"{path} is not a file. Give a path from the including file's folder, "
            f"or {PACK_PREFIX}NAME for a pack."
        )
        if "://" in reference:
            raise ValueError('is a URL. Write extends = [{ url = "…", public_key = "…" }].')
        if is_on_disk and path.exists() and not path.is_file():  # Reading a pipe could hang.
            raise not_a_file
        try:
            return library.open(reference, folder)
        except ValueError as error:
            if is_on_disk and not path.exists():
                raise not_a_file from None
            self.faults.append(Fault(library.cite(path), "", str(error)))
            return None

    def _load_header(self, document: Document, problems: Problems) -> Header:
        return load_header(document.data, document.folder, self.environment.trusted, problems)

    def _says_nothing(self, header: Header) -> bool:
        """Whether a file is as good as empty. One that another names may hold only settings."""
        if header.governs or header.table.get("disable") or header.table.get("exceptions"):
            return False
        if len(self._open) > 1 or self.is_base:
            keys = (*ROOT_KEYS, "tests", "values", "plugins")
            return not any(header.table.get(key) for key in keys)
        return self.environment.trusted or self.is_edit or not header.table.get("tests")

    def _include(self, reference: str, within: File) -> File | None:
        document = self.open(reference, within)
        if document is None:
            return None
        if any(each.path == document.path for each in self._open):
            chain = " -> ".join(each.name for each in (*self._open, document))
            raise ValueError(f"the includes form a cycle ({chain}). Remove one.")
        if len(self._open) >= MAX_DEPTH:
            raise ValueError(f"includes are nested past the limit of {MAX_DEPTH}. Flatten them.")
        return self._by_path.get(document.path) or self.read(document, within.library)
