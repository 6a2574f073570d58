"""Large results, which are kept in the guard's store while the model gets a reference."""

import asyncio
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from toolveto import Guard, State, thaw
from toolveto_tools._tool import Tool
from toolveto_tools._values import Failure, text_of

READER = "read_result"

_PREFIX = "ref://"
_REFERENCE = re.compile(r"ref://[0-9a-f]{24}")
_SPACE = "tool-results/1"
_SIZES = "sizes"
_KEEP_SECONDS = 24 * 3600.0
_MOST_CHARS_A_SESSION = 64 * 1024 * 1024
_PREVIEW_CHARS = 2000
_PAGE_CHARS = 20_000


class References:
    """The stored results of one guard, and the tool that reads them."""

    def __init__(self, guard: Guard, threshold: int) -> None:
        self.threshold = threshold
        self._shared = guard.shared
        self._counts = Counter(dict.fromkeys(["stored", "chars", "resolved", "pages", "missed"], 0))
        self._lock = threading.Lock()
        # What it shows is the text of a tool that the session has already called.
        self.reader = Tool(
            self._read,
            name=READER,
            access="read",
            title="Read {ref}",
            inline=True,
            outside_text=False,
        )

    def counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)

    async def keep(self, session: str | None, data: Any, text: str) -> tuple[str, str]:
        """Store a result, and return its reference and what to show in place of the data."""
        reference = _PREFIX + os.urandom(12).hex()

        def put(state: State) -> None:
            sizes: list[Any] = [*state.get(_SIZES, ()), [reference, len(text)]]
            while len(sizes) > 1 and sum(size for _, size in sizes) > _MOST_CHARS_A_SESSION:
                state.delete(sizes.pop(0)[0])
            state.set(_SIZES, sizes, _KEEP_SECONDS)
            state.set(reference, [data], _KEEP_SECONDS)

        await self._transact(put, session)
        self._count(stored=1, chars=len(text))
        preview = _page(text, 0, min(_PREVIEW_CHARS, self.threshold))
        return reference, (
            f"{preview}\n[That is {len(preview):,} of {len(text):,} characters. Read on with "
            f'{READER}(ref="{reference}", offset={len(preview)}), or give "{reference}" to any '
            "tool as an argument to pass it the whole result.]"
        )

    async def resolve(self, value: Any, session: str | None, *, as_texts: bool) -> Any:
        """A copy with each reference replaced by its data. Raises Failure."""
        if isinstance(value, dict):
            return {k: await self.resolve(v, session, as_texts=as_texts) for k, v in value.items()}
        if isinstance(value, list):
            return [await self.resolve(item, session, as_texts=as_texts) for item in value]
        if not _is_reference(value):
            return value
        data = await self._get(value, session)
        self._count(resolved=not as_texts)  # `as_texts` is only ever a second try.
        return text_of(data) if as_texts else thaw(data)

    async def _read(
        self,
        ref: str,
        session_id: str | None,
        offset: Annotated[int, msgspec.Meta(ge=0)] = 0,
        limit: Annotated[int, msgspec.Meta(ge=1, le=_PAGE_CHARS)] = _PAGE_CHARS,
    ) -> str:
        """Read part of a result that was too large to show.

        Args:
            ref: The reference, which starts with ref://.
            offset: How many characters to skip.
            limit: How many characters to read.
        """
        text = text_of(await self._get(ref, session_id))
        self._count(pages=1)
        end = offset + len(page := _page(text, offset, limit))
        if end >= len(text):
            return f"{page}\n[The end, at {len(text):,} characters.]"
        return f"{page}\n[Go on with offset={end}, of {len(text):,} characters.]"

    async def _get(self, reference: str, session: str | None) -> Any:
        found = _is_reference(reference) and await self._transact(
            lambda s: s.get(reference), session
        )
        if not found:
            self._count(missed=1)
            message = f"This session has no result {reference[:40]}, or no longer keeps it."
            raise Failure("unknown_reference", message, "Run the tool that gave it again.")
        return found[0]

    async def _transact(self, work: Callable[[State], Any], session: str | None) -> Any:
        return await asyncio.to_thread(self._shared.transact, _SPACE, work, session=session)

    def _count(self, **more: int) -> None:
        with self._lock:
            self._counts.update(more)


def holds_reference(value: Any) -> bool:
    if isinstance(value, (dict, list)):
        return any(map(holds_reference, value.values() if isinstance(value, dict) else value))
    return _is_reference(value)


def _is_reference(value: Any) -> bool:
    return type(value) is str and value.startswith(_PREFIX) and bool(_REFERENCE.fullmatch(value))


def _page(text: str, offset: int, limit: int) -> str:
    """A part of the text, cut at a line's end if one is near, which keeps placeholders whole."""
    page = text[offset : offset + limit]
    end = page.rfind("\n") + 1
    return page[:end] if offset + limit < len(text) and end > limit // 2 else page
