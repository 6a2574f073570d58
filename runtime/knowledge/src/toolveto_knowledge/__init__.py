"""A knowledge base that the application owns and the policy governs."""

from typing import TYPE_CHECKING

from toolveto_common.lazy import lazy_names
from toolveto_knowledge._values import (
    Draft,
    Embedder,
    EmbedderChanged,
    EmbedderUnavailable,
    Hit,
    Kind,
    KnowledgeError,
    Link,
    NotFound,
    Object,
    Origin,
    Page,
    Part,
    Reached,
    Recipe,
    Reranker,
    Schema,
    Step,
)

if TYPE_CHECKING:
    from toolveto_knowledge._base import KnowledgeBase
    from toolveto_knowledge._provider import Knowledge

__all__ = [
    "Draft",
    "Embedder",
    "EmbedderChanged",
    "EmbedderUnavailable",
    "Hit",
    "Kind",
    "Knowledge",
    "KnowledgeBase",
    "KnowledgeError",
    "Link",
    "NotFound",
    "Object",
    "Origin",
    "Page",
    "Part",
    "Reached",
    "Recipe",
    "Reranker",
    "Schema",
    "Step",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(__name__, {"_base": ["KnowledgeBase"], "_provider": ["Knowledge"]})
