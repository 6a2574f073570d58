"""The embedders that come with toolveto. Each imports its libraries at first use."""

from toolveto_knowledge._values import Embedder, KnowledgeError
from toolveto_knowledge.embedders._local import USUAL_NAME, LocalEmbedder
from toolveto_knowledge.embedders._openai import OpenAIEmbedder

__all__ = ["LocalEmbedder", "OpenAIEmbedder", "named"]


def named(name: str) -> Embedder:
    """The embedder for "local" or "openai:MODEL". Raises KnowledgeError."""
    if name in ("local", USUAL_NAME):
        return LocalEmbedder()
    family, _, model = name.partition(":")
    if family == "openai" and model.strip():
        return OpenAIEmbedder(model.strip())
    raise KnowledgeError(
        f"No embedder is named {name!r}. Use local, or openai:MODEL, "
        "as in openai:text-embedding-3-small."
    )
