"""The tools that write. They only add, so a model can never change what is already stored."""

import logging
import secrets
from collections.abc import Sequence
from typing import Annotated, Any

import attrs
import msgspec

from toolveto_knowledge._base import KnowledgeBase
from toolveto_knowledge._provider.calls import CallRunner, SessionView
from toolveto_knowledge._provider.reading import Id, shown
from toolveto_knowledge._values import Draft, EmbedderUnavailable, Link
from toolveto_tools import Failure, Invocation

Text = Annotated[str, msgspec.Meta(min_length=1, max_length=20_000)]
Line = Annotated[str, msgspec.Meta(max_length=300)]
Word = Annotated[str, msgspec.Meta(min_length=1, max_length=60)]
Tags = Annotated[tuple[Word, ...], msgspec.Meta(max_length=10)]

_PLACEHOLDER = "[REDACTED:"
_REDACTED = "Sensitive values were not saved. Placeholders stand in their place."
_NO_VECTOR = "It is saved. For now, only a search for its own words will find it."
_PARTS_TO_CATCH_UP = 16

_log = logging.getLogger("toolveto.knowledge")


@attrs.frozen
class SavingTools:
    """The handlers of the tools that write. The docstrings are for a model."""

    _runner: CallRunner

    async def save_fact(self, call: Invocation, text: Text, tags: Tags = ()) -> dict[str, Any]:
        """Save something true about the world or the work, for later sessions.

        Args:
            text: One statement that makes sense by itself.
        """
        return await self._runner.run(call, lambda view: _save(view, "fact", "", text, tags))

    async def save_memory(self, call: Invocation, text: Text, tags: Tags = ()) -> dict[str, Any]:
        """Remember something about the user, such as a preference, for later sessions.

        Args:
            text: One statement that makes sense by itself.
        """
        return await self._runner.run(call, lambda view: _save(view, "memory", "", text, tags))

    async def save_discovery(
        self,
        call: Invocation,
        title: Line,
        text: Text,
        sources: Annotated[tuple[Id, ...], msgspec.Meta(max_length=20)] = (),
        tags: Tags = (),
    ) -> dict[str, Any]:
        """Save a conclusion that took work to reach, for later sessions.

        Args:
            sources: The ids of the knowledge base's objects that it rests on.
        """
        return await self._runner.run(
            call, lambda view: _save(view, "discovery", title, text, tags, sources)
        )

    async def link(
        self, call: Invocation, source: Id, label: Word, target: Id, note: Line = ""
    ) -> dict[str, Any]:
        """Link one object in the knowledge base to another.

        Args:
            source: An id from a result.
            label: How they are related, such as supports or replaces.
            target: An id from a result.
        """

        def link(view: SessionView) -> dict[str, Any]:
            safe_label, safe_note = view.masked(label), view.masked(note)
            if safe_label != label or _PLACEHOLDER in label:
                message = "The label holds sensitive data, so nothing was saved."
                raise Failure("sensitive_data", message, "Use a plain word, such as supports.")
            view.kb.link(source, label, target, note=safe_note, origin=view.origin, replace=False)
            return _receipt(view, [note], [safe_note])

        return await self._runner.run(call, link)


def _save(
    view: SessionView,
    kind: str,
    title: str,
    text: str,
    tags: Sequence[str],
    sources: Sequence[str] = (),
) -> dict[str, Any]:
    if not text.strip():
        raise Failure("invalid_arguments", "The text is blank.", "Say what to save.")
    given = [title, text, *tags]
    safe_title, safe_text, *safe_tags = safe = view.masked(given)
    links = [Link(label="based_on", target=id, origin=view.origin) for id in dict.fromkeys(sources)]
    draft = Draft(
        id=f"{kind}-{secrets.token_hex(6)}",
        kind=kind,
        title=safe_title,
        text=safe_text,
        fields={"tags": safe_tags} if safe_tags else {},
        links=links,
        origin=view.origin,
    )
    try:
        (saved,) = view.kb.put_many([draft])
    except EmbedderUnavailable as error:
        _log.warning("A %s was saved without a vector: %s", kind, error)
        (saved,) = view.kb.without_embedder().put_many([draft])
        return {"id": saved.id, **_receipt(view, given, safe, _NO_VECTOR)}
    _catch_up(view.kb)
    return {"id": saved.id, **_receipt(view, given, safe)}


def _catch_up(kb: KnowledgeBase) -> None:
    """Embed a few of the parts that were saved while the embedder was down."""
    try:
        if kb.has_embedder:
            kb.embed(limit=_PARTS_TO_CATCH_UP)
    except Exception as error:  # The save has succeeded, and a failure would have it repeated.
        _log.warning("Some parts still have no vectors: %s", error)


def _receipt(
    view: SessionView, given: list[str], saved: list[str], *notices: str
) -> dict[str, Any]:
    # A rule that redacts arguments has put in its placeholders before the tool sees them.
    is_redacted = list(saved) != given or any(_PLACEHOLDER in each for each in saved)
    said = " ".join((_REDACTED, *notices) if is_redacted else notices)
    notice = {"notice": said} if said else {}
    return {"saved": True, "origin": shown(view.origin), **notice}
