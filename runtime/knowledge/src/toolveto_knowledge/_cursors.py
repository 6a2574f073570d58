"""Cursors. One holds a request and how far it got, but no namespace, so it grants nothing."""

import base64
from typing import Any, Literal

import attrs
import msgspec

from toolveto_knowledge._values import Direction, KnowledgeError, Step

_LONGEST_PAGE = 1_000


def _check_limit(_request: object, _field: object, limit: Any) -> None:
    if isinstance(limit, bool) or not isinstance(limit, int) or not 0 < limit <= _LONGEST_PAGE:
        raise KnowledgeError(f"The limit cannot be {limit!r}. Give 1 to {_LONGEST_PAGE:,}.")


@attrs.frozen(kw_only=True)
class PageRequest:
    """A request for one page. Each operation uses some of the fields."""

    operation: Literal["search", "find_exact", "find_objects", "find_links", "expand"]
    limit: int = attrs.field(validator=_check_limit)
    filters: dict[str, Any] = attrs.Factory(dict)
    text: str = ""
    lexical: bool = False
    rerank: bool = True
    ids: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    direction: Direction = "both"
    steps: tuple[Step, ...] = ()
    #: The number of the last row that was shown, if the order is fixed.
    after: int = 0
    #: Otherwise the ids that were shown, so that a write between pages repeats and skips nothing.
    shown: tuple[str, ...] = ()

    def as_cursor(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()

    @staticmethod
    def from_cursor(cursor: str) -> "PageRequest":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=PageRequest)
        except (ValueError, TypeError, msgspec.DecodeError):
            raise KnowledgeError("That is not a cursor. Give a page's `cursor` whole.") from None
