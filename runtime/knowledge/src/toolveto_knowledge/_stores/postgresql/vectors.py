"""The parts' vectors in PostgreSQL, ranked by pgvector.

New vectors go to one table that all namespaces share, where a search reads each of them. A
namespace that outgrows it gets a table of its own with an HNSW index, its graph, and each write
then moves a bounded number of vectors there. So no write waits for an index to be built, a small
namespace needs no table, and a search never meets another namespace's vectors in a graph.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import psycopg
from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Select,
    column,
    exists,
    select,
    table,
    text,
)
from sqlalchemy.exc import DBAPIError

from toolveto_knowledge._stores import tables
from toolveto_knowledge._stores.index import Space, Vectors
from toolveto_knowledge._stores.postgresql.statements import (
    WHOLE_ROWS,
    copy_in,
    hashed,
    is_in,
    numbers_from,
    set_for_transaction,
    untyped,
)
from toolveto_knowledge._values import EmbedderChanged, KnowledgeError

_SHARED_VECTORS = "toolveto_knowledge_vectors"

# Sizes in coordinates, since the work grows with the vectors' length too.
_GRAPH_FROM = 2_000_000
_MOST_MOVED_BY_A_WRITE = 400_000
# Up to this many chosen parts are compared one by one, which is quicker than filtering a graph.
_FEW_PARTS = 20_000
# pgvector's limits.
_OLDEST_PGVECTOR = (0, 8)
_MOST_DIMENSIONS = 16_000
_MOST_DIMENSIONS_IN_A_GRAPH = 4000
_WIDEST_SEARCH = 1000


class VectorIndex:
    """The vectors of every namespace."""

    def __init__(self) -> None:
        #: The names of the namespaces that are being loaded, once for each load.
        self._deferred: list[str] = []

    def add_vectors(
        self, connection: Connection, space: Space, parts: Sequence[int], vectors: Vectors
    ) -> None:
        if not parts:
            return
        dimensions = vectors.shape[1]
        if dimensions > _MOST_DIMENSIONS:
            raise KnowledgeError(
                f"The embedder's vectors have {dimensions:,} dimensions, and pgvector stores at "
                f"most {_MOST_DIMENSIONS:,}. Use an embedder with shorter vectors."
            )
        if not _has_table(connection, _SHARED_VECTORS):
            _create_shared_vectors(connection)
        _use_pgvector(connection)
        rows = _binary_rows(space, parts, vectors)
        copy_in(connection, f"{_SHARED_VECTORS} FROM STDIN (FORMAT binary)", rows)
        if space.name in self._deferred:
            return
        if not _has_table(connection, _graph(space)):
            if not _needs_graph(connection, space, dimensions):
                return
            _create_graph(connection, _graph(space), dimensions)
        # Twice what came in, so that a backlog shrinks.
        _move_to_graph(connection, space, min(2 * len(parts), _MOST_MOVED_BY_A_WRITE // dimensions))

    @contextlib.contextmanager
    def deferring(self, name: str) -> Iterator[None]:
        self._deferred.append(name)
        try:
            yield
        finally:
            self._deferred.remove(name)

    def index_vectors(self, connection: Connection, space: Space) -> None:
        if not _has_table(connection, _SHARED_VECTORS):
            return
        _use_pgvector(connection)
        shared = f"{_SHARED_VECTORS} WHERE namespace = {space.number}"
        waiting, dimensions = connection.exec_driver_sql(
            f"SELECT count(*), (SELECT vector_dims(vector) FROM {shared} LIMIT 1) FROM {shared}"
        ).one()
        if not waiting:
            return
        if _has_table(connection, _graph(space)):
            indexed = connection.exec_driver_sql(f"SELECT count(*) FROM {_graph(space)}")
            # Building a graph in memory is several times quicker, for each vector, than adding.
            if waiting * 4 < (held := indexed.scalar_one()):
                _move_to_graph(connection, space, waiting)
            else:
                _rebuild_graph(connection, space, waiting + held, dimensions)
        elif _needs_graph(connection, space, dimensions):
            _rebuild_graph(connection, space, waiting, dimensions)

    def remove_vectors_of(self, connection: Connection, space: Space, parts: Sequence[int]) -> None:
        for name in (_SHARED_VECTORS, _graph(space)):
            if _has_table(connection, name):
                vectors = table(name, column("namespace"), column("part"))
                chosen = vectors.c.namespace == space.number, is_in(vectors.c.part, parts)
                connection.execute(vectors.delete().where(*chosen))

    def remove_vectors(self, connection: Connection, space: Space) -> None:
        if _has_table(connection, _SHARED_VECTORS):
            _empty_vectors(connection, space)

    def rank_by_vector(
        self,
        connection: Connection,
        space: Space,
        vector: Vectors,
        count: int,
        among: Select[tuple[int]] | None,
    ) -> list[int]:
        _hold_vectors(connection, space)
        if not _has_table(connection, _SHARED_VECTORS):
            return []
        _use_pgvector(connection)
        settings = {
            "jit": "off",
            "hnsw.ef_search": str(min(max(2 * count, 100), _WIDEST_SEARCH)),
            "hnsw.iterative_scan": "relaxed_order",
        }
        set_for_transaction(connection, settings)
        few = None if among is None else _few(connection, among)
        search = _VectorSearch(connection, space, vector, count)
        # The shared table is read first, so that a vector which moves meanwhile is not missed.
        found = search.scan(_SHARED_VECTORS, among if few is None else few)
        if _has_table(connection, _graph(space)):
            found |= search.walk(among) if few is None else search.scan(_graph(space), few)
        return sorted(found, key=lambda part: (found[part], part))[:count]


class _VectorSearch:
    """One search's queries. Each returns up to `count` parts of one table, with their distances."""

    def __init__(self, connection: Connection, space: Space, vector: Vectors, count: int) -> None:
        self._connection = connection
        self._space = space
        self._count = count
        coordinates = ",".join(f"{each:.6g}" for each in vector.ravel().tolist())
        # For vectors of unit length, the negative inner product orders as the cosine distance does.
        self._distance = column("vector").op("<#>", return_type=Double)(untyped(f"[{coordinates}]"))

    def scan(self, name: str, among: Select[tuple[int]] | list[int] | None) -> dict[int, float]:
        """The nearest parts, exactly."""
        # An HNSW index cannot serve this expression.
        ranking = self._ranking(name, self._distance.self_group() + 0).order_by(column("part"))
        ranking = ranking.where(column("namespace") == self._space.number)
        if isinstance(among, list):
            return self._first(ranking.where(is_in(column("part"), among)), None)
        return self._first(ranking, among)

    def walk(self, among: Select[tuple[int]] | None) -> dict[int, float]:
        """The nearest parts that the graph leads to."""
        name = _graph(self._space)
        found = self._first(self._ranking(name, self._distance), among)
        if len(found) == self._count:
            return found
        # pgvector gives up after a number of rows, which may be deleted or not among the chosen.
        return self.scan(name, None if among is None else numbers_from(self._connection, among))

    def _ranking(self, name: str, distance: ColumnElement[float]) -> Select[Any]:
        labelled = distance.label("distance")
        columns: list[Any] = [column("part"), labelled]
        return select(*columns).select_from(table(name)).order_by(labelled)

    def _first(self, ranking: Select[Any], among: Select[tuple[int]] | None) -> dict[int, float]:
        if among is not None:
            # Each part is looked up in its turn, until there are enough.
            ranked, chosen = ranking.offset(0).subquery(), among.subquery()
            is_chosen = select(chosen).where(chosen.c[0] == ranked.c.part).offset(0)
            ranking = select(ranked).where(exists(is_chosen))
        rows = self._connection.execute(ranking.limit(self._count))
        return {row.part: row.distance for row in rows}


def _graph(space: Space) -> str:
    return f"toolveto_knowledge_graph_{space.number}"


def _create_shared_vectors(connection: Connection) -> None:
    """Make the extension and the table for the first vectors. Words need neither."""
    _lock(connection, "pgvector")
    offered = connection.exec_driver_sql(
        "SELECT installed_version, default_version FROM pg_available_extensions "
        "WHERE name = 'vector'"
    ).first()
    if offered is None:
        raise KnowledgeError(
            "The PostgreSQL server has no pgvector, which vectors need. Install pgvector 0.8 or "
            "later on the server, or use no embedder, and search by words alone."
        )
    if offered.installed_version is None:
        try:
            connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
        except DBAPIError as error:
            if not isinstance(error.orig, psycopg.errors.InsufficientPrivilege):
                raise
            raise KnowledgeError(
                "Vectors need pgvector, which this role may not add to the database. "
                "Have a superuser run `CREATE EXTENSION vector` in it."
            ) from None
    _use_pgvector(connection)
    connection.exec_driver_sql(
        f"CREATE TABLE IF NOT EXISTS {_SHARED_VECTORS} (namespace bigint, part bigint, "
        f"vector halfvec NOT NULL, PRIMARY KEY (namespace, part)) WITH ({WHOLE_ROWS})"
    )


def _use_pgvector(connection: Connection) -> None:
    """Put pgvector's schema on this transaction's search path. Refuse a version that is too old."""
    version = connection.exec_driver_sql(
        "SELECT extversion, set_config('search_path', "
        "current_setting('search_path') || ', ' || extnamespace::regnamespace, true) "
        "FROM pg_extension WHERE extname = 'vector'"
    ).scalar_one()
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_PGVECTOR:
        raise KnowledgeError(
            f"The database has pgvector {version}, and vectors need 0.8 or later. Install a newer "
            "one on the server, and run `ALTER EXTENSION vector UPDATE` in the database."
        )


def _needs_graph(connection: Connection, space: Space, dimensions: int) -> bool:
    beyond = connection.exec_driver_sql(
        f"SELECT FROM {_SHARED_VECTORS} WHERE namespace = {space.number} "
        f"OFFSET {_GRAPH_FROM // dimensions} LIMIT 1"
    )
    return dimensions <= _MOST_DIMENSIONS_IN_A_GRAPH and beyond.rowcount > 0


def _create_graph(connection: Connection, name: str, dimensions: int, rows: str = "") -> None:
    """Make a table with an HNSW index, and in it the rows that a query selects."""
    connection.exec_driver_sql(
        f"CREATE TABLE {name} (namespace bigint NOT NULL, part bigint NOT NULL, "
        f"vector halfvec({dimensions}) NOT NULL) WITH ({WHOLE_ROWS})"
    )
    if rows:
        connection.exec_driver_sql(f"INSERT INTO {name} {rows}")
    connection.exec_driver_sql(
        f"ALTER TABLE {name} ADD PRIMARY KEY (part); "
        f"CREATE INDEX ON {name} USING hnsw (vector halfvec_ip_ops)"
    )


def _move_to_graph(connection: Connection, space: Space, most: int) -> None:
    connection.exec_driver_sql(
        f"WITH moved AS (DELETE FROM {_SHARED_VECTORS} WHERE ctid = ANY(ARRAY("
        f"SELECT ctid FROM {_SHARED_VECTORS} WHERE namespace = {space.number} LIMIT {most}"
        f")) RETURNING *) INSERT INTO {_graph(space)} SELECT * FROM moved"
    )


def _rebuild_graph(connection: Connection, space: Space, vectors: int, dimensions: int) -> None:
    """Put all of a namespace's vectors in a new graph. Searches go on while it is built."""
    rows = f"SELECT * FROM {_SHARED_VECTORS} WHERE namespace = {space.number}"
    if _has_table(connection, _graph(space)):
        rows += f" UNION ALL SELECT * FROM {_graph(space)}"
    _allow_memory(connection, vectors * (2 * dimensions + 1000) // 1024)
    _create_graph(connection, f"{_graph(space)}_new", dimensions, rows)
    connection.exec_driver_sql(f"ANALYZE {_graph(space)}_new (namespace, part)")
    _empty_vectors(connection, space)
    connection.exec_driver_sql(f"ALTER TABLE {_graph(space)}_new RENAME TO {_graph(space)}")
    # Until autovacuum came by, each search would read the moved rows again, and filters would be
    # planned for tables as small as before the load. VACUUM cannot run in a transaction.
    filtered = ", ".join(each.name for each in (tables.objects, tables.parts, tables.field_values))
    for statement in ("COMMIT", f"VACUUM {_SHARED_VECTORS}", f"ANALYZE {filtered}", "BEGIN"):
        connection.exec_driver_sql(statement)


def _allow_memory(connection: Connection, kilobytes: int) -> None:
    """Let a graph be built in memory, in up to half of the server's `effective_cache_size`."""
    allowed, cache = connection.exec_driver_sql(
        "SELECT pg_size_bytes(current_setting('maintenance_work_mem')) / 1024, "
        "pg_size_bytes(current_setting('effective_cache_size')) / 1024"
    ).one()
    if (wanted := min(kilobytes, cache // 2)) > allowed:
        # Parallel workers would keep the graph in /dev/shm, of which a container has little.
        settings = {"maintenance_work_mem": f"{wanted}kB", "max_parallel_maintenance_workers": "0"}
        set_for_transaction(connection, settings)


def _empty_vectors(connection: Connection, space: Space) -> None:
    connection.exec_driver_sql(f"DELETE FROM {_SHARED_VECTORS} WHERE namespace = {space.number}")
    _lock(connection, _graph(space))
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {_graph(space)}")


def _hold_vectors(connection: Connection, space: Space) -> None:
    """Keep the namespace's vectors from being replaced until this search ends."""
    _lock(connection, _graph(space), shared=True)
    generation = select(tables.namespaces.c.generation).filter_by(number=space.number)
    if connection.scalar(generation) != space.generation:
        raise EmbedderChanged(
            f"The namespace {space.name} moved to another embedder during the search. "
            "Search again, with that embedder."
        )


def _binary_rows(space: Space, parts: Sequence[int], vectors: Vectors) -> bytes:
    """The shared table's rows, in the binary format of COPY and of pgvector's `halfvec`."""
    dimensions = vectors.shape[1]
    fields: list[tuple[Any, Any]] = [
        (">i2", 3),
        *[(">i4", 8), (">i8", space.number)],
        *[(">i4", 8), (">i8", parts)],
        *[(">i4", 4 + 2 * dimensions), (">i2", dimensions), (">i2", 0)],
        ((">f2", (dimensions,)), vectors),
    ]
    rows = np.empty(len(parts), [(str(n), layout) for n, (layout, _) in enumerate(fields)])
    for n, (_, value) in enumerate(fields):
        rows[str(n)] = value
    return b"PGCOPY\n\xff\r\n\0" + bytes(8) + rows.tobytes() + b"\xff\xff"


def _few(connection: Connection, among: Select[Any]) -> list[int] | None:
    """The numbers of the chosen parts, or None if there are many."""
    numbers = numbers_from(connection, among.limit(_FEW_PARTS + 1))
    return numbers if len(numbers) <= _FEW_PARTS else None


def _has_table(connection: Connection, name: str) -> bool:
    # to_regclass() can miss a table that was made after this transaction began.
    query = "SELECT true FROM pg_class WHERE relname = :name AND pg_table_is_visible(oid)"
    return bool(connection.scalar(text(query), {"name": name}))


def _lock(connection: Connection, name: str, *, shared: bool = False) -> None:
    function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
    connection.exec_driver_sql(f"SELECT {function}({hashed(f'toolveto {name}')})")
