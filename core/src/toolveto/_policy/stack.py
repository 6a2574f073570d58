"""Loading a policy's layers: each file that is given, and under it the bases that it extends."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic

import attrs

from toolveto._kernel.frozen import MAX_DEPTH
from toolveto._policy.checking import Fault, PolicyError, Problems, Unavailable
from toolveto._policy.edits import EditedIncludes, tightened
from toolveto._policy.environment import Environment
from toolveto._policy.fetching import Fetcher
from toolveto._policy.header import Header
from toolveto._policy.includes import File, Includes, Library
from toolveto._policy.loader import Loader
from toolveto._policy.model import Part, PolicyT, hide
from toolveto._policy.rules import Rule
from toolveto._policy.sources import TRUST_HINT, Document, Reader
from toolveto._policy.tightening import idle_loosenings, rival_bases, with_root_settings
from toolveto._policy.watching import Watch

_BROKEN_BASELINE = (
    "what is wrong is in the text that was trusted, which holds whatever the files say now. "
    "Once they are right, run `toolveto trust`."
)


def _as_text(path: str | os.PathLike[str]) -> str:
    return os.fspath(path)


@attrs.frozen
class PolicyFile:
    """One of the files for `Policy.from_files`. The options are those of `Policy.from_file`."""

    path: str = attrs.field(converter=_as_text)
    trusted: bool = attrs.field(default=True, kw_only=True)
    read: Reader | None = attrs.field(default=None, kw_only=True)
    baseline: Reader | None = attrs.field(default=None, kw_only=True)
    #: It is a layer only if a trusted file extends it, and is then read in its own way.
    only_if_extended: bool = attrs.field(default=False, kw_only=True)
    #: A pack's name. A later file that extends that pack gets this file, if it may read it.
    stands_for: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class _Terms:
    """How a layer is loaded, and so are its bases."""

    library: Library
    trusted: bool
    #: The layers that were given before it.
    under: tuple[Any, ...] = ()
    #: For an untrusted edit: the top level of each file as it was trusted, by its name.
    trusted_headers: Mapping[str, Header] | None = None
    #: The parts of its path that came from the environment, and so are never shown.
    secrets: frozenset[str] = frozenset()


class Stack(Generic[PolicyT]):
    """One load of a policy. A file is one layer, however many others extend it."""

    def __init__(
        self,
        blank: PolicyT,
        environ: Mapping[str, str],
        protect: Iterable[Path],
        watch: Watch,
        unset: set[str] | None = None,
    ) -> None:
        #: Given when the policy is only being checked. See `Environment.unset`.
        self._unset = unset
        self._blank = blank
        self._environ = environ
        self._watch = watch
        #: One set for all layers, so that the rules of each protect the files of all.
        self._files = set(protect)
        #: Each layer by its file's path, and by its real path.
        self._layers: dict[Path | None, PolicyT] = {}
        self._offered: dict[Path, PolicyFile] = {}
        self._stand_ins: dict[str, Path] = {}
        self._headers: dict[str, Header] = {}
        self._open: list[Document] = []
        #: A phrase for each base that an edit names, but may not have without trust.
        self._waiting: list[str] = []
        self._fetcher = Fetcher[PolicyT](watch)

    def load_files(self, files: Sequence[PolicyFile]) -> PolicyT:
        """The top layer, with all the others as its bases. Raises PolicyError."""
        return self._whole(lambda: self._load_files(files))

    def load_data(self, document: Document, trusted: bool) -> PolicyT:
        terms = _Terms(Library(self._watch.read), trusted)
        return self._whole(lambda: self._load(document, terms))

    def _whole(self, load: Callable[[], PolicyT]) -> PolicyT:
        def attempt() -> PolicyT:
            self._layers = {}
            return load()

        policy = self._fetcher.with_good_releases(attempt)
        for part in self._fetcher.parts:
            self._protect(part)
        if self._unset is None:
            self._watch.when_accepted(self._fetcher.confirm)
        return policy

    def _load_files(self, files: Sequence[PolicyFile]) -> PolicyT:
        top: PolicyT | None = None
        errors: list[PolicyError] = []
        for file in files:
            if file.stands_for:
                self._stand_ins[file.stands_for] = Path(file.path).expanduser().absolute()
            if file.only_if_extended:
                path = Path(file.path).expanduser().absolute()
                self._offered |= dict.fromkeys([path, path.resolve()], file)
                continue
            under = top.layers if top else ()
            try:
                layer = self._load_file(file, under)
                top = top if layer in under else layer
            except PolicyError as error:
                errors.append(error)
        if errors:
            may_pass = all(isinstance(error, Unavailable) for error in errors)
            faults = dict.fromkeys(fault for error in errors for fault in error.faults)
            raise (Unavailable if may_pass else PolicyError)(faults)
        if top is None:
            raise ValueError("A policy needs at least one file.")
        return top

    def _load_file(self, file: PolicyFile, under: tuple[PolicyT, ...]) -> PolicyT:
        now = Library(file.read or self._watch.read)
        if not file.baseline:
            return self._load_named(file.path, _Terms(now, file.trusted, under))
        known = dict(self._layers)
        try:
            baseline = self._load_named(file.path, _Terms(Library(file.baseline), True, under))
        except Unavailable:
            raise
        except PolicyError as error:
            raise PolicyError([*error.faults, Fault(file.path, "", _BROKEN_BASELINE)]) from None
        as_trusted, trusted_headers = self._layers, self._headers
        # What was not read through the baseline is not part of the edit.
        offered = (layer for path, layer in as_trusted.items() if path in self._offered)
        bases = {b for layer in (*offered, *self._fetcher.layers.values()) for b in layer.layers}
        self._layers = known | {key: each for key, each in as_trusted.items() if each in bases}
        self._headers, self._waiting = {}, []
        written = self._load_named(file.path, _Terms(now, False, under, trusted_headers))
        top = tightened(baseline, written, trusted_headers, self._headers, self._waiting)
        by_source = {layer.source: layer for layer in top.layers}
        self._layers = {k: by_source.get(v.source, v) for k, v in as_trusted.items()}
        return top

    def _load_named(self, reference: str, terms: _Terms) -> PolicyT:
        with (problems := Problems()).at():
            document = terms.library.open(reference, Path.cwd())
        if problems.found:
            raise PolicyError([Fault(reference, "", str(problems))])
        return self._load(document, terms)

    def _load(self, document: Document, terms: _Terms) -> PolicyT:
        """A document's layer, over its bases. Raises PolicyError with the layer's faults."""
        if document.path in self._layers:
            return self._layers[document.path]
        environment = Environment(terms.trusted, self._environ, self._files, unset=self._unset)
        environment.secrets |= terms.secrets
        headers = terms.trusted_headers
        includes = (
            Includes(environment) if headers is None else EditedIncludes(environment, headers)
        )
        includes.is_base = bool(self._open)
        self._open.append(document)
        try:
            with environment.in_use():
                policy = self._build(document, includes, terms)
        except PolicyError as error:
            raise type(error)(_fit_to_show(error.faults, environment.secrets)) from None
        finally:
            self._open.pop()
        for part in (*policy.rules, *policy.root_settings.values(), policy.default_store):
            if isinstance(part, (Rule, Part)):
                self._protect(part)
        policy = attrs.evolve(
            policy,
            variables=environment.used,
            surroundings=frozenset(environment.surroundings),
            secrets=frozenset(environment.secrets).union(*(b.secrets for b in policy.bases)),
            secret_texts=frozenset(environment.secret_texts),
        )
        if document.path:
            self._layers |= dict.fromkeys([document.path, Path(document.name)], policy)
        return policy

    def _build(self, document: Document, includes: Includes, terms: _Terms) -> PolicyT:
        top, faults = includes.read(document, terms.library), includes.faults
        self._headers |= {file.document.name: file.header for file in includes.files}
        if top is None or any(file.header.lacks_plugins for file in includes.files):
            raise PolicyError(faults)  # Each rule that needs a missing plugin would add a fault.
        named: list[PolicyT] = []
        for file in includes.files:
            for reference in file.header.values.get("extends", ()):
                base = self._load_base(reference, file, includes, terms)
                named += base.layers if base else ()
        bases = tuple(dict.fromkeys([*terms.under, *named]))
        policy = attrs.evolve(Loader(self._blank, includes, bases).load(top), bases=bases)
        policy = with_root_settings(policy, top, faults)
        faults = includes.environment.unexcused(faults)
        if not faults:
            faults += idle_loosenings(policy, top, [b for b in named if b not in terms.under])
            faults += rival_bases(policy)
        if faults:
            raise PolicyError(faults)
        return policy

    def _load_base(
        self, reference: Any, within: File, includes: Includes, terms: _Terms
    ) -> PolicyT | None:
        """The base that a file names. Raises PolicyError, with the faults noted so far."""
        problems, faults = Problems(), includes.faults
        with problems.at("extends"):
            try:
                if isinstance(reference, Mapping):
                    return self._fetch(reference, within, terms)
                return self._read_base(reference, within, includes, terms)
            except PolicyError as error:
                failure = error
        if problems.found:
            raise PolicyError([*faults, Fault(within.document.name, "", str(problems))])
        raise PolicyError([*faults, *failure.faults]) if faults else failure

    def _read_base(
        self, reference: str, within: File, includes: Includes, terms: _Terms
    ) -> PolicyT:
        stand_in = self._stand_ins.get(reference)
        if stand_in and (terms.trusted or stand_in in self._layers):
            reference = str(stand_in)
        # A link is not followed before the text is read: it may have moved since that was trusted.
        path = within.document.folder / Path(reference).expanduser()
        if path in self._layers:
            return self._layers[path]
        if not (terms.trusted and path in self._offered):
            document = includes.open(reference, within)
            if document is None:
                raise PolicyError(())
            self._refuse_cycle(document)
            if not (terms.trusted and document.path in self._offered):
                secrets = frozenset(s for s in includes.environment.secrets if s in reference)
                own_terms = attrs.evolve(terms, library=within.library, secrets=secrets)
                return self._load(document, own_terms)
            path = document.path or path
        offered = self._offered[path]
        document = Library(offered.read or self._watch.read).open(offered.path, Path.cwd())
        self._refuse_cycle(document)
        return self._load_file(offered, terms.under)

    def _refuse_cycle(self, document: Document) -> None:
        if any(each.path == document.path for each in self._open):
            chain = " -> ".join(each.name for each in (*self._open, document))
            raise ValueError(f"the layers form a cycle ({chain}). Remove one from `extends`.")
        if len(self._open) >= MAX_DEPTH:
            raise ValueError(f"layers are nested past the limit of {MAX_DEPTH}. Flatten them.")

    def _fetch(self, table: Mapping[str, Any], within: File, terms: _Terms) -> PolicyT | None:
        """A base that a plugin gets from a URL. None if an edit names it, and so it must wait."""
        if known := self._fetcher.known(table):
            return known
        if terms.trusted_headers is not None:
            self._waiting.append(f"the new base from a URL in {within.document.name}")
            return None
        if not terms.trusted:
            raise ValueError(f"an untrusted policy cannot extend a URL. {TRUST_HINT}")
        before = dict(self._layers)

        def load(document: Document, library: Library) -> PolicyT:
            self._layers = dict(before)  # An older release must not get a newer one's layers.
            self._refuse_cycle(document)
            return self._load(document, attrs.evolve(terms, library=library))

        return self._fetcher.fetch(table, within.document, load)

    def _protect(self, part: Rule | Part) -> None:
        for path in part.declared.files:
            self._files.add(part.folder / Path(path).expanduser())


def _fit_to_show(faults: Sequence[Fault], secrets: Iterable[str]) -> list[Fault]:
    # A missing package is reported once, however many rules need it.
    once = {f.message.partition("`pip install")[2] or f: f for f in faults[::-1]}
    kept = filter(set(once.values()).__contains__, dict.fromkeys(faults))
    return [attrs.evolve(fault, message=hide(fault.message, secrets)) for fault in kept]
