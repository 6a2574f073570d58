"""What the command and the tools share: a database opened from settings, and masking."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import attrs

from toolveto import Guard
from toolveto_common.files import state_folder
from toolveto_common.masking import mask_secrets
from toolveto_knowledge._base import KnowledgeBase
from toolveto_knowledge._values import Embedder, EmbedderUnavailable, KnowledgeError
from toolveto_knowledge.embedders import LocalEmbedder, named

T = TypeVar("T")

_SQLITE = "sqlite:///"


class Database:
    """A database that settings name, whose namespaces each come with the right embedder.

    `place` is a URL, or a file from `folder`. It and `embedder` default to their variables.
    """

    def __init__(self, place: str | None, folder: Path, embedder: str | None = None) -> None:
        self._named = embedder or _setting("TOOLVETO_KNOWLEDGE_EMBEDDER")
        #: The default namespace, with no embedder but one that was named.
        self.kb = KnowledgeBase(database_url(place, folder), embedder=self._named)
        self.file = self.kb.file
        self._by_embedder: dict[str, KnowledgeBase] = {}

    def in_namespace(self, name: str) -> KnowledgeBase:
        """A namespace, with the embedder that was named or else its own. It blocks."""
        kb = self.kb.in_namespace(name)
        own = None if self._named else kb.embedded_with()
        if own is None or not own.startswith(("local:", "openai:")):
            return kb
        if own not in self._by_embedder:
            try:
                self._by_embedder[own] = kb.with_embedder(_unasked(own))
            except KnowledgeError as error:
                return kb.with_embedder(_Absent(own, str(error)))
        return self._by_embedder[own].in_namespace(name)

    def close(self) -> None:
        self.kb.close()


def masked(value: T, guards: Iterable[Guard], **whose: Any) -> T:
    """A value without what any guard hides, and without credentials. Raises ToolvetoError.

    The keywords are those of `Guard.mask`.
    """
    for guard in guards:
        value = guard.mask(value, **whose)
    hidden: T = mask_secrets(value)
    return hidden


@attrs.frozen
class _Absent:
    """An embedder that cannot be had. A search says why it is lexical, and a write fails."""

    name: str
    cause: str

    def embed(self, texts: Sequence[str], *, is_query: bool = False) -> Any:
        raise EmbedderUnavailable(f"The namespace's vectors are from {self.name}. {self.cause}")


def _unasked(name: str) -> Embedder:
    """The embedder of this name, if it is safe to use unasked. Raises KnowledgeError."""
    if name.startswith("local:"):
        if (local := LocalEmbedder()).name != name:
            raise KnowledgeError(
                "Set TOOLVETO_KNOWLEDGE_MODEL to its folder, or unset that for the usual model."
            )
        return local
    # The other variables are often set for a chat model, at a server that never saw this text.
    if not _setting("TOOLVETO_EMBEDDINGS_URL"):
        raise KnowledgeError(
            f"Set TOOLVETO_EMBEDDINGS_URL to its endpoint, or TOOLVETO_KNOWLEDGE_EMBEDDER={name}."
        )
    return named(name)


def database_url(place: str | None, folder: Path) -> str:
    """The URL for a URL, for a file from `folder`, or with None for the usual database."""
    if place is None:
        usual = _setting("TOOLVETO_KNOWLEDGE_DB") or str(state_folder() / "knowledge.db")
        return database_url(usual, Path.cwd())
    if "://" in place and not place.startswith(_SQLITE):
        return place
    path = unquote(place.removeprefix(_SQLITE)) if place.startswith(_SQLITE) else place
    return _SQLITE + quote((folder / Path(path).expanduser()).as_posix())


def _setting(variable: str) -> str | None:
    return os.environ.get(variable, "").strip() or None
