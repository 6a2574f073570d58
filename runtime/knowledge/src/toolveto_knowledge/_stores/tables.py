"""The tables that both databases have. Times are seconds since 1970."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

VERSION = 1

metadata = MetaData()

# SQLite numbers a row by itself only if its key is declared INTEGER, which has 64 bits there.
Number = BigInteger().with_variant(Integer, "sqlite")


def _origin() -> list[Column[Any]]:
    return [
        Column("session", Text),
        Column("untrusted", Boolean, nullable=False),
        Column("tools_read", Text, nullable=False),
    ]


versions = Table("toolveto_knowledge_version", metadata, Column("version", Integer, nullable=False))

namespaces = Table(
    "toolveto_knowledge_namespaces",
    metadata,
    Column("number", Number, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    # The model that made its vectors, and that model's vector for one fixed text.
    Column("embedder", Text),
    Column("fingerprint", LargeBinary),
    # Random marks, by which a process knows that its copy of the vectors is old. The first changes
    # with the model, and the second with every write.
    Column("generation", Text, nullable=False),
    Column("revision", Text, nullable=False),
    sqlite_autoincrement=True,
)

declarations = Table(
    "toolveto_knowledge_declarations",
    metadata,
    Column("namespace", Number, primary_key=True),
    Column("sort", Text, primary_key=True),  # "kind", "recipe" or "source"
    Column("name", Text, primary_key=True),
    Column("json", Text, nullable=False),
)

objects = Table(
    "toolveto_knowledge_objects",
    metadata,
    Column("number", Number, primary_key=True),
    Column("namespace", Number, nullable=False),
    Column("id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("parent", Text),
    Column("at", Double, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("deleted_at", Double),
    Column("part_count", Integer, nullable=False),
    # A hash of the title and the parts, so that a write which keeps them embeds nothing.
    Column("digest", Text, nullable=False),
    *_origin(),
    Column("title", Text, nullable=False),
    Column("fields", Text, nullable=False),
    UniqueConstraint("namespace", "id"),
    Index("toolveto_knowledge_objects_in_order", "namespace", "number"),
    Index("toolveto_knowledge_objects_by_kind", "namespace", "kind", "number"),
    Index("toolveto_knowledge_objects_by_parent", "namespace", "parent"),
    Index("toolveto_knowledge_objects_by_time", "namespace", "at"),
    sqlite_autoincrement=True,
)

#: The objects' fields again, with a row for each value, for filters.
field_values = Table(
    "toolveto_knowledge_field_values",
    metadata,
    Column("namespace", Number, nullable=False),
    Column("object", Number, nullable=False, index=True),
    Column("name", Text, nullable=False),
    # A hash, since PostgreSQL cannot index long text. A number has none.
    Column("digest", Text),
    Column("amount", Double),
    Index("toolveto_knowledge_fields_by_digest", "namespace", "name", "digest", "object"),
    Index("toolveto_knowledge_fields_by_amount", "namespace", "name", "amount", "object"),
)

parts = Table(
    "toolveto_knowledge_parts",
    metadata,
    Column("number", Number, primary_key=True),
    Column("namespace", Number, nullable=False),
    Column("object", Number, nullable=False),
    Column("position", Integer, nullable=False),
    # False once its object is deleted too, when it leaves the index.
    Column("lacks_vector", Boolean, nullable=False),
    Column("text", Text, nullable=False),
    UniqueConstraint("object", "position"),
    Index(
        "toolveto_knowledge_parts_to_embed",
        "namespace",
        "number",
        sqlite_where=text("lacks_vector = 1"),
        postgresql_where=text("lacks_vector"),
    ),
    sqlite_autoincrement=True,
)

links = Table(
    "toolveto_knowledge_links",
    metadata,
    Column("number", Number, primary_key=True),
    Column("namespace", Number, nullable=False),
    Column("source", Number, nullable=False),
    Column("target", Number, nullable=False, index=True),
    Column("label", Text, nullable=False),
    *_origin(),
    Column("note", Text, nullable=False),
    UniqueConstraint("source", "label", "target"),
    Index("toolveto_knowledge_links_in_order", "namespace", "number"),
    sqlite_autoincrement=True,
)
