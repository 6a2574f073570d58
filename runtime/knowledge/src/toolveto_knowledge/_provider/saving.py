"""The tools that write. They only add, so a model can never change what is already stored."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Any

import attrs
import msgspec

from toolveto_knowledge._provider.calls import Access, Visit
from toolveto_knowledge._provider.reading import Id, shown
from toolveto_knowledge._values import Link
from toolveto_tools import Failure, Invocation

Text = Annotated[str, msgspec.Meta(min_length=1, max_length=20_000)]
Line = Annotated[str, msgspec.Meta(max_length=300)]
Word = Annotated[str, msgspec.Meta(min_length=1, max_length=60)]
Tags = Annotated[tuple[Word, ...], msgspec.Meta(max_length=10)]

_PLACEHOLDER = "[REDACTED:"
_REDACTED = "Sensitive values were not saved. Placeholders stand in their place."


@attrs.frozen
class Saving:
    """The handlers of the tools that write. The docstrings are for a model."""

    _access: Access

    async def save_fact(self, call: Invocation, text: Text, tags: Tags = ()) -> dict[str, Any]:
        """Save something true about the world or the work, for later sessions.

        Args:
            text: One statement that makes sense by itself.
        """
        return await self._access.visit(call, lambda visit: _save(visit, "fact", "", text, tags))

    async def save_memory(self, call: Invocation, text: Text, tags: Tags = ()) -> dict[str, Any]:
        """Remember something about the user, such as a preference, for later sessions.

        Args:
            text: One statement that makes sense by itself.
        """
        return await self._access.visit(call, lambda visit: _save(visit, "memory", "", text, tags))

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
        return await self._access.visit(
            call, lambda visit: _save(visit, "discovery", title, text, tags, sources)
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

        def link(visit: Visit) -> dict[str, Any]:
            safe_label, safe_note = visit.masked(label), visit.masked(note)
            if safe_label != label or _PLACEHOLDER in label:
                message = "The label holds sensitive data, so nothing was saved."
                raise Failure("sensitive_data", message, "Use a plain word, such as supports.")
            visit.kb.link(source, label, target, note=safe_note, origin=visit.origin, replace=False)
            return _receipt(visit, [note], [safe_note])

        return await self._access.visit(call, link)


def _save(
    visit: Visit, kind: str, title: str, text: str, tags: Sequence[str], sources: Sequence[str] = ()
) -> dict[str, Any]:
    if not text.strip():
        raise Failure("invalid_arguments", "The text is blank.", "Say what to save.")
    given = [title, text, *tags]
    safe_title, safe_text, *safe_tags = safe = visit.masked(given)
    links = [
        Link(label="based_on", target=id, origin=visit.origin) for id in dict.fromkeys(sources)
    ]
    saved = visit.kb.put(
        id=f"{kind}-{secrets.token_hex(6)}",
        kind=kind,
        title=safe_title,
        text=safe_text,
        fields={"tags": safe_tags} if safe_tags else {},
        links=links,
        origin=visit.origin,
    )
    return {"id": saved.id, **_receipt(visit, given, safe)}


def _receipt(visit: Visit, given: list[str], saved: list[str]) -> dict[str, Any]:
    # A rule that redacts arguments has put in its placeholders before the tool sees them.
    is_redacted = list(saved) != given or any(_PLACEHOLDER in each for each in saved)
    notice = {"notice": _REDACTED} if is_redacted else {}
    return {"saved": True, "origin": shown(visit.origin), **notice}
