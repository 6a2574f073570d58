"""Checking a draft, and working out all that can be known of it before a transaction begins."""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from toolveto_knowledge._fields import checked_value
from toolveto_knowledge._stores.index import Vectors
from toolveto_knowledge._text import LONGEST_PART, checked_name, passage, split, storable
from toolveto_knowledge._values import Draft, KnowledgeError, Link, Origin

LONGEST_TEXT = 10_000_000
_LONGEST_TITLE = 1_000


@attrs.define(eq=False)
class Prepared:
    """A draft that is ready to be written, but for the checks that need the database."""

    draft: Draft
    id: str
    title: str
    parts: Sequence[str]
    at: float | None
    #: None unless its parts have been embedded for this write.
    vectors: Vectors | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.title, *self.parts]).encode()).hexdigest()

    @property
    def passages(self) -> list[str]:
        return [passage(self.title, each) for each in self.parts]


@contextlib.contextmanager
def naming(id: str | None) -> Iterator[None]:
    """Begin any error's message with the object that it is about."""
    try:
        yield
    except KnowledgeError as error:
        raise type(error)(f"{id or 'The new object'}: {error}") from None


def prepare(draft: Draft) -> Prepared:
    id = uuid.uuid4().hex[:16] if draft.id is None else checked_name(draft.id, "An id")
    with naming(draft.id):
        checked_name(draft.kind, "A kind")
        if draft.parent is not None:
            checked_name(draft.parent, "A parent")
        for link in draft.links or ():
            if link.source not in ("", id):
                raise KnowledgeError(f"A link starts at {link.source!r}. Leave its source out.")
        title = _within(storable(draft.title, "Its title"), _LONGEST_TITLE, "Its title")
        at = None if draft.at is None else checked_value("at", "time", draft.at)
        return Prepared(draft, id, title, _parts_of(draft), at)


def _parts_of(draft: Draft) -> list[str]:
    if draft.parts is None:
        return split(storable(_within(draft.text, LONGEST_TEXT, "Its text"), "Its text"))
    if draft.text or isinstance(draft.parts, str):
        raise KnowledgeError("Give either its text, or a list of parts.")
    given = [storable(each, "A part") for each in draft.parts]
    _within("".join(given), LONGEST_TEXT, "Its text")
    # A line break keeps the last word of one part from the first word of the next.
    ended = [each if each[-1:].isspace() else f"{each}\n" for each in given[:-1]] + given[-1:]
    return [piece for each in ended or [""] for piece in split(each)]


def _within(text: Any, longest: int, what: str) -> Any:
    if isinstance(text, str) and len(text) > longest:
        raise KnowledgeError(f"{what} has {len(text):,} characters. Give at most {longest:,}.")
    return text


def link_columns(link: Link) -> dict[str, Any]:
    checked_name(link.target, "A link's target")
    return {
        "label": checked_name(link.label, "A label"),
        "note": _within(storable(link.note, "A note"), LONGEST_PART, "A note"),
        **origin_columns(link.origin),
    }


def origin_columns(origin: Origin) -> dict[str, Any]:
    return {
        "session": None if origin.session is None else storable(origin.session, "A session"),
        "untrusted": checked_value("untrusted", "boolean", origin.untrusted),
        "tools_read": json.dumps([storable(each, "A tool's name") for each in origin.read]),
    }
