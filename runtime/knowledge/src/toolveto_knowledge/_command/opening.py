"""From a command's options to an open knowledge base, and from its arguments to objects."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolveto_common.errors import InputError
from toolveto_knowledge import KnowledgeBase, NotFound, Object
from toolveto_knowledge._opening import Database, database_url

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
    url = database_url(db, Path.cwd())
    database = Database(url, Path.cwd(), embedder) if embeds else KnowledgeBase(url)
    with contextlib.closing(database):
        if database.file and not may_create and not database.file.exists():
            raise InputError(
                f"{database.file}: there is no knowledge base here. Name one with --db, or make "
                "one with `toolveto knowledge add`."
            )
        yield database.in_namespace(namespace or "default")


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
