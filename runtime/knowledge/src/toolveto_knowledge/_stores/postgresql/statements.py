"""Quick ways to pass many values to and from PostgreSQL, and its settings."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from sqlalchemy import ColumnElement, Connection, Select, any_, func, literal, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.types import NullType

#: A table's option. A row of up to 8,160 bytes then stays in its page, uncompressed.
WHOLE_ROWS = "toast_tuple_target = 8160"


def copy_in(connection: Connection, target: str, rows: bytes) -> None:
    """Run `COPY target` with these rows."""
    try:
        with (
            contextlib.closing(connection.connection.cursor()) as cursor,
            cursor.copy(f"COPY {target}") as copy,
        ):
            copy.write(rows)
    except psycopg.Error as error:
        raise DBAPIError(None, None, error) from error  # As for any other statement.


def numbers_from(connection: Connection, query: Select[Any]) -> list[int]:
    # One array is much quicker to receive than many rows.
    return connection.scalar(select(func.array_agg(query.subquery().c[0]))) or []


def set_for_transaction(connection: Connection, settings: Mapping[str, str]) -> None:
    connection.exec_driver_sql(
        "; ".join(f"SET LOCAL {name} = '{value}'" for name, value in settings.items())
    )


def as_array(numbers: Sequence[int]) -> str:
    """An array as text, which is much quicker to send than a list."""
    return f"{{{','.join(map(str, numbers))}}}"


def is_in(number: ColumnElement[Any], numbers: Sequence[int]) -> ColumnElement[bool]:
    return number == any_(untyped(as_array(numbers)))


def untyped(value: str) -> ColumnElement[Any]:
    """A parameter that the server parses once. One typed as text would be cast for each row."""
    return literal(value, NullType())


def hashed(name: str) -> int:
    """64 bits that stand for a term or a lock."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)
