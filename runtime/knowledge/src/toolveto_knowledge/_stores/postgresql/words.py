"""The parts' words in PostgreSQL, ranked by BM25 in plain SQL."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Column,
    Connection,
    Double,
    MetaData,
    Select,
    Table,
    column,
    func,
    select,
    text,
)

from toolveto_knowledge._stores.index import Space
from toolveto_knowledge._stores.postgresql.statements import (
    WHOLE_ROWS,
    as_array,
    copy_in,
    hashed,
    is_in,
    numbers_from,
    set_for_transaction,
)

_metadata = MetaData()

_totals = Table(
    "toolveto_knowledge_word_totals",
    _metadata,
    Column("namespace", BigInteger, primary_key=True, autoincrement=False),
    Column("parts", BigInteger, nullable=False),
    Column("words", BigInteger, nullable=False),
    Column("batches", BigInteger, nullable=False),
)

#: A row for each term in a batch of parts that were written together. A term is kept as its hash.
#: A posting is the part's number, then 12 bits for the term's count, and 12 for the part's length.
_postings = Table(
    "toolveto_knowledge_postings",
    _metadata,
    Column("namespace", BigInteger, primary_key=True),
    Column("term", BigInteger, primary_key=True),
    Column("batch", BigInteger, primary_key=True),
    Column("postings", ARRAY(BigInteger), nullable=False),
)

#: Where each part's postings are, so that they can be removed.
_part_terms = Table(
    "toolveto_knowledge_part_terms",
    _metadata,
    Column("namespace", BigInteger, primary_key=True),
    Column("part", BigInteger, primary_key=True),
    Column("batch", BigInteger, nullable=False),
    Column("length", BigInteger, nullable=False),
    Column("terms", ARRAY(BigInteger), nullable=False),
)

# The postings of this many parts fit in a page.
_BATCH_PARTS = 1000
_LONGEST_PART = 2**12 - 1

# BM25, with k1 = 1.2 and b = 0.75. `OFFSET 0` keeps a subquery from being merged into
# the outer one, which would compute it again for each row.
_SCORES = f"""
    SELECT posting >> 24 AS part,
        weight * (posting >> 12 & 4095)::float8 / (
            (posting >> 12 & 4095)::float8 + 0.3 + per_word * (posting & 4095)::float8
        ) AS score
    FROM (
        SELECT weight, per_word, unnest(postings) AS posting
        FROM (
            SELECT wanted.term, 0.9 * parts::float8 / greatest(words, 1) AS per_word,
                2.2 * ln(1 + (parts - found + 0.5) / (found + 0.5)) AS weight
            FROM {_totals.name}, unnest(CAST(:terms AS bigint[])) AS wanted(term), LATERAL (
                SELECT sum(cardinality(postings))::float8 AS found FROM {_postings.name}
                WHERE namespace = :space AND term = wanted.term
            ) AS counted
            WHERE namespace = :space OFFSET 0
        ) AS weighed, LATERAL (
            SELECT postings FROM {_postings.name}
            WHERE namespace = :space AND term = weighed.term OFFSET 0
        ) AS batches
    ) AS hits
"""


class WordIndex:
    """The words of every namespace. Each has statistics of its own."""

    def create_tables(self, connection: Connection) -> None:
        _metadata.create_all(connection)
        connection.exec_driver_sql(f"ALTER TABLE {_postings.name} SET ({WHOLE_ROWS})")

    def add_space(self, connection: Connection, space: Space) -> None:
        row = {"namespace": space.number, "parts": 0, "words": 0, "batches": 0}
        connection.execute(_totals.insert().values(row))

    def add_words(
        self, connection: Connection, space: Space, terms: Mapping[int, Sequence[str]]
    ) -> None:
        parts = list(terms)
        for start in range(0, len(parts), _BATCH_PARTS):
            batch = {part: terms[part] for part in parts[start : start + _BATCH_PARTS]}
            _add_batch(connection, space, batch)

    def remove_words(self, connection: Connection, space: Space, parts: Sequence[int]) -> None:
        # Rows are changed by their address, so that no estimate leads to a scan of the namespace.
        statement = f"""
            WITH gone AS (
                DELETE FROM {_part_terms.name}
                WHERE namespace = :space AND part = ANY(CAST(:parts AS bigint[])) RETURNING *
            ), changed AS MATERIALIZED (
                SELECT address, kept
                FROM (SELECT DISTINCT batch, unnest(terms) AS term FROM gone) AS touched, LATERAL (
                    SELECT ctid AS address, ARRAY(
                        SELECT posting FROM unnest(postings) AS posting
                        WHERE posting >> 24 <> ALL(CAST(:parts AS bigint[]))
                    ) AS kept
                    FROM {_postings.name}
                    WHERE namespace = :space AND term = touched.term AND batch = touched.batch
                    OFFSET 0
                ) AS found
            ), emptied AS (
                DELETE FROM {_postings.name} WHERE ctid = ANY(ARRAY(
                    SELECT address FROM changed WHERE cardinality(kept) = 0
                ))
            ), shortened AS (
                UPDATE {_postings.name} SET postings = kept FROM changed
                WHERE ctid = address AND cardinality(kept) > 0
            )
            UPDATE {_totals.name}
            SET parts = parts - (SELECT count(*) FROM gone),
                words = words - (SELECT coalesce(sum(length), 0) FROM gone)
            WHERE namespace = :space
        """
        set_for_transaction(connection, {"jit": "off"})
        connection.execute(text(statement), {"space": space.number, "parts": as_array(parts)})

    def rank_by_words(
        self,
        connection: Connection,
        space: Space,
        terms: Sequence[str],
        count: int,
        among: Select[tuple[int]] | None,
    ) -> list[int]:
        scores = (
            text(_SCORES)
            .bindparams(space=space.number, terms=as_array([hashed(term) for term in terms]))
            .columns(column("part", BigInteger), column("score", Double))
            .subquery("scores")
        )
        part = scores.c.part
        ranking = select(part).group_by(part).order_by(func.sum(scores.c.score).desc(), part)
        if among is not None:
            # Not a join: the planner cannot count the postings, and would nest loops.
            ranking = ranking.where(is_in(part, numbers_from(connection, among)))
        set_for_transaction(connection, {"jit": "off", "work_mem": "64MB"})
        return list(connection.scalars(ranking.limit(count)))


def _add_batch(connection: Connection, space: Space, terms: Mapping[int, Sequence[str]]) -> None:
    lengths = {part: min(len(words), _LONGEST_PART) for part, words in terms.items()}
    batch = connection.execute(
        _totals.update()
        .where(_totals.c.namespace == space.number)
        .values(
            parts=_totals.c.parts + len(terms),
            words=_totals.c.words + sum(lengths.values()),
            batches=_totals.c.batches + 1,
        )
        .returning(_totals.c.batches)
    ).scalar_one()
    hashes = {term: str(hashed(term)) for term in set().union(*terms.values())}
    postings: defaultdict[str, list[str]] = defaultdict(list)
    part_rows = []
    for part, words in terms.items():
        counts = Counter(map(hashes.__getitem__, words))
        packed = {
            times: str(part << 24 | min(times, _LONGEST_PART) << 12 | lengths[part])
            for times in set(counts.values())
        }
        for term, times in counts.items():
            postings[term].append(packed[times])
        listed = ",".join(counts)
        part_rows.append(f"{space.number}\t{part}\t{batch}\t{lengths[part]}\t{{{listed}}}\n")
    posting_rows = [
        f"{space.number}\t{term}\t{batch}\t{{{','.join(postings[term])}}}\n"
        for term in sorted(postings)
    ]
    copy_in(connection, f"{_part_terms.name} FROM STDIN", "".join(part_rows).encode())
    copy_in(connection, f"{_postings.name} FROM STDIN", "".join(posting_rows).encode())
