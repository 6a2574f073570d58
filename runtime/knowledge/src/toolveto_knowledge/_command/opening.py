"""From a command's options to an open knowledge base, and from its arguments to objects."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.files import state_folder
from toolveto_knowledge import KnowledgeBase, NotFound, Object
from toolveto_knowledge.embedders import LocalEmbedder, named

_PAGE = 100


@contextlib.contextmanager
def opened(
    *,
    db: str | None = None,
    namespace: str | None = None,
    embedder: str | None = None,
    embeds: bool = False,
    may_create: bool = False,
) -> Iterator[KnowledgeBase]:
    """The namespace. With `embeds` it has the embedder that was named, or else its own."""
    model = named(embedder) if embeds and embedder else None
    url, namespace = _url_of(db, may_create=may_create), namespace or "default"
    if embeds and model is None:
        with KnowledgeBase(url, namespace=namespace) as kb:
            model = _own_embedder(kb.schema().embedder)
    with KnowledgeBase(url, namespace=namespace, embedder=model) as kb:
        yield kb


def _url_of(db: str | None, *, may_create: bool) -> str:
    if db and "://" in db:
        return db
    path = Path(db).expanduser().absolute() if db else state_folder() / "knowledge.db"
    if not may_create and not path.exists():
        raise InputError(
            f"{path}: there is no knowledge base here. Name one with --db, or make one with "
            "`toolveto knowledge add`."
        )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return f"sqlite:///{quote(path.as_posix())}"


def _own_embedder(name: str | None) -> LocalEmbedder | None:
    """The namespace's model if it is local. Text goes to an endpoint only when that is asked."""
    if name is None:
        return None
    if name.startswith("local:") and (local := LocalEmbedder()).name == name:
        return local
    fix = f"Pass --embedder {name}." if name.startswith("openai:") else "It is not at hand."
    output.say(f"This namespace's vectors are from {name}, which is not in use. {fix}")
    return None


def real_path(path: str | Path) -> Path:
    """A path with no link in it. Unlike `Path.resolve`, this never raises."""
    return Path(os.path.realpath(path))


def object_named(kb: KnowledgeBase, name: str) -> Object:
    """The object with this id, or that of the file at this path. Raises NotFound."""
    if found := kb.get(name) or kb.get(str(real_path(name))):
        return found
    raise NotFound(
        f"The namespace {kb.namespace!r} has no object {name!r}. "
        "Find its id with `toolveto knowledge search`."
    )


def all_objects(kb: KnowledgeBase, **filters: Any) -> list[Object]:
    page = kb.find_objects(limit=_PAGE, **filters)
    objects = list(page)
    while page.cursor:
        objects += (page := kb.resume(page.cursor))
    return objects
