"""What goes into a knowledge base, and what comes out of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any, Literal, Protocol, TypedDict, TypeVar, overload

import attrs

from toolveto_common.errors import InputError

T = TypeVar("T")

Direction = Literal["out", "in", "both"]
Relation = Literal["links", "parent", "children"]
FieldType = Literal["text", "tags", "integer", "number", "boolean", "time"]
#: A time with no zone is in UTC. Text is read as ISO 8601.
Time = datetime | date | str


class KnowledgeError(InputError):
    """A request cannot be met, and nothing was changed. The message has the cause and the fix."""


class NotFound(KnowledgeError):
    """The namespace has no object with an id that was given."""


class EmbedderUnavailable(KnowledgeError):
    """The embedder gave no usable vectors."""


class EmbedderChanged(KnowledgeError):
    """The namespace's vectors came from another model."""


class Embedder(Protocol):
    """A model that turns texts into vectors. Several threads may call it at once."""

    @property
    def name(self) -> str: ...

    def embed(self, texts: Sequence[str], *, is_query: bool = False) -> Any:
        """One vector for each text, as an array or as lists. They need not have unit length."""


class Reranker(Protocol):
    """A function that scores texts against a query. The highest score is the best."""

    def __call__(self, query: str, texts: Sequence[str], /) -> Iterable[float]: ...


def as_tuple(given: Iterable[str] | str) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


@attrs.frozen
class Kind:
    """A sort of object, and the types of its fields."""

    name: str
    fields: Mapping[str, FieldType] = attrs.field(factory=dict, hash=False)
    required: tuple[str, ...] = attrs.field(default=(), converter=as_tuple)
    description: str = ""


@attrs.frozen
class Origin:
    """Where an object or a link came from. The default is the application itself."""

    #: The agent's session that saved it.
    session: str | None = None
    #: Whether an outsider may have written it, or steered the session that did.
    untrusted: bool = False
    #: The tools through which that session had read untrusted text.
    read: tuple[str, ...] = attrs.field(default=(), converter=as_tuple)


@attrs.frozen(kw_only=True)
class Link:
    """A labelled arrow from one object to another. In a draft, it has no `source`."""

    source: str = ""
    label: str
    target: str
    note: str = ""
    origin: Origin = Origin()


@attrs.frozen(kw_only=True)
class Draft:
    """An object that is to be written. It takes the arguments of `KnowledgeBase.put`."""

    id: str | None = None
    title: str = ""
    text: str = ""
    kind: str = "document"
    fields: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    parent: str | None = None
    #: The time that it is about. The default is the time of the write.
    at: Time | None = None
    #: Its chunks, in place of `text`. Otherwise the text is split for you.
    parts: Sequence[str] | None = None
    #: All the links that start at it. None keeps those that it has.
    links: Sequence[Link] | None = None
    #: None keeps the origin that it has, so that an edit cannot make it trusted by accident.
    origin: Origin | None = None


class DraftOptions(TypedDict, total=False):
    """The fields of a Draft, as keyword arguments."""

    id: str | None
    title: str
    text: str
    kind: str
    fields: Mapping[str, Any]
    parent: str | None
    at: Time | None
    parts: Sequence[str] | None
    links: Sequence[Link] | None
    origin: Origin | None


@attrs.frozen(kw_only=True)
class Object:
    """A stored object, without its text."""

    id: str
    kind: str
    title: str
    fields: Mapping[str, Any] = attrs.field(hash=False)
    parent: str | None
    at: datetime
    created_at: datetime
    updated_at: datetime
    part_count: int
    origin: Origin


@attrs.frozen
class Part:
    """One chunk of an object. Its parts, joined in order, are the object's text."""

    position: int
    text: str


@attrs.frozen
class Hit:
    """An object that a search found, with the part of it that matched best."""

    object: Object
    part: Part
    #: Higher is better. Scores compare only within one search.
    score: float

    @property
    def id(self) -> str:
        return self.object.id

    @property
    def title(self) -> str:
        return self.object.title


@attrs.frozen
class Step:
    """One leg of a walk. It starts at the objects that the leg before it reached."""

    follow: tuple[str, ...] = attrs.field(
        default=("links", "parent", "children"), converter=as_tuple
    )
    #: The labels of the links to follow. The default is all.
    labels: tuple[str, ...] = attrs.field(default=(), converter=as_tuple)
    direction: Direction = "both"
    hops: int = 1


@attrs.frozen
class Recipe:
    """A walk that is stored under a name."""

    name: str
    steps: tuple[Step, ...] = attrs.field(converter=tuple[Step, ...])
    description: str = ""


@attrs.frozen
class Reached:
    """An object that a walk came to, and the last hop on the way."""

    object: Object
    hops: int
    #: The id of the object before it.
    previous: str
    relation: Relation
    link: Link | None
    #: Whether any link or object on the way, after the start, is untrusted.
    untrusted: bool

    @property
    def id(self) -> str:
        return self.object.id


@attrs.frozen
class Schema:
    """What a namespace holds."""

    kinds: tuple[Kind, ...]
    #: How many objects there are of each kind that has any.
    counts: Mapping[str, int] = attrs.field(hash=False)
    #: How many links there are with each label.
    labels: Mapping[str, int] = attrs.field(hash=False)
    #: The labels whose every link is untrusted, or was made after reading some tool's result.
    untrusted_labels: tuple[str, ...]
    recipes: tuple[Recipe, ...]
    #: The name of the model that made its vectors.
    embedder: str | None


@attrs.frozen
class Page(Sequence[T]):
    """Some results, in order."""

    items: tuple[T, ...]
    #: What `KnowledgeBase.resume` takes to give the next page. None on the last one.
    cursor: str | None = None
    #: How a search ranked. None for other pages.
    mode: Literal["lexical", "hybrid"] | None = None
    #: Why the results are worse or fewer than they could be, as when the embedder is down.
    notices: tuple[str, ...] = ()

    @overload
    def __getitem__(self, at: int) -> T: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[T]: ...
    def __getitem__(self, at: int | slice) -> T | Sequence[T]:
        return self.items[at]

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)
