"""Ops `sql` and `sql_table`: what a statement does, and which tables it touches."""

from toolveto_sql import _sql_op, _table_op  # noqa: F401 (importing registers them)

__all__: list[str] = []
