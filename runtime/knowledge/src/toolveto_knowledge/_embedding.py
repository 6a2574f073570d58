"""Vectors from an embedder, and the check that a namespace holds those of one model only."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toolveto import ToolvetoError
from toolveto_knowledge._stores import Transaction, mark
from toolveto_knowledge._stores.index import Space, Vectors
from toolveto_knowledge._stores.tables import namespaces, objects, parts
from toolveto_knowledge._values import Embedder, EmbedderChanged, EmbedderUnavailable

#: A server can change its model and keep the name. Its vector for this text tells.
_SAMPLE = "A knowledge base compares this sentence's vector, 1 to 1, before it trusts a model."
#: Rounding and quantisation move a unit vector by less than this. Another model moves it by ~1.4.
_SAME_MODEL_DISTANCE = 0.3
_RECHECK_SECONDS = 60.0


class Identity(NamedTuple):
    """A model's name, and its vector for the sample."""

    name: str
    sample: Vectors


class CheckedEmbedder:
    """An embedder whose answers are checked and scaled to unit length."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._known: tuple[Identity, float] | None = None

    def passages(self, texts: Sequence[str]) -> tuple[Vectors, Identity]:
        """Vectors to store, and the identity of the model that made them."""
        vectors = self._embed([*texts, _SAMPLE], is_query=False)
        identity = Identity(self._embedder.name, vectors[-1])
        self._known = identity, time.monotonic()
        return vectors[:-1], identity

    def query(self, text: str) -> tuple[Vectors, Identity]:
        vector: Vectors = self._embed([text], is_query=True)[0]
        if known := self._known:
            identity, since = known
            if time.monotonic() - since < _RECHECK_SECONDS and len(vector) == len(identity.sample):
                return vector, identity
        return vector, self.passages([])[1]

    def _embed(self, texts: Sequence[str], *, is_query: bool) -> Vectors:
        try:
            vectors = np.array(self._embedder.embed(texts, is_query=is_query), np.float32)
        except EmbedderUnavailable:
            raise
        except Exception as error:
            # Another library's message may hold an address or a key.
            cause = str(error) if isinstance(error, ToolvetoError) else type(error).__name__
            raise EmbedderUnavailable(f"The embedder failed ({cause}). Check it.") from error
        is_shaped = vectors.ndim == 2 and len(vectors) == len(texts) and vectors.size
        if not (is_shaped and np.isfinite(vectors).all()):
            raise EmbedderUnavailable(
                "The embedder did not give one finite vector for each text. Check it."
            )
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors /= np.where(lengths > 0, lengths, 1)
        return vectors


def require_same_model(space: Space, identity: Identity) -> None:
    if space.fingerprint is None:
        return
    stored = np.frombuffer(space.fingerprint, "<f4")
    if space.embedder != identity.name:
        change = f"and the embedder is now {identity.name}"
    elif (
        stored.shape != identity.sample.shape
        or np.linalg.norm(stored - identity.sample) > _SAME_MODEL_DISTANCE
    ):
        change = "and the model of that name now gives other vectors"
    else:
        return
    raise EmbedderChanged(
        f"The vectors of the namespace {space.name} came from {space.embedder}, {change}. Use the "
        "first model, or embed everything again with `toolveto knowledge embed --replace` or "
        "`embed(replace=True)`."
    )


def adopt(transaction: Transaction, identity: Identity) -> Transaction:
    """The transaction, ready for this model's vectors. The first model to write wins."""
    require_same_model(transaction.space, identity)
    return transaction if transaction.space.fingerprint else _record(transaction, identity)


def start_over(transaction: Transaction, identity: Identity) -> None:
    """Drop the namespace's vectors, and give it to this model."""
    connection, space, index = transaction
    index.remove_vectors(connection, space)
    kept = objects.select().with_only_columns(objects.c.number)
    kept = kept.filter_by(namespace=space.number, deleted_at=None)
    connection.execute(parts.update().where(parts.c.object.in_(kept)), {"lacks_vector": True})
    _record(transaction, identity)


def _record(transaction: Transaction, identity: Identity) -> Transaction:
    sample = identity.sample.astype("<f4").tobytes()
    space = transaction.space._replace(
        embedder=identity.name, fingerprint=sample, generation=mark()
    )
    transaction.connection.execute(
        namespaces.update().filter_by(number=space.number),
        {"embedder": space.embedder, "fingerprint": sample, "generation": space.generation},
    )
    return transaction._replace(space=space)
