"""Ops `sql` and `sql_table`: what a statement does, and which tables it touches."""

from toolveto_sql import _ops  # noqa: F401 (importing registers them)

__all__: list[str] = []
