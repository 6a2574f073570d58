"""Kinds `quota`, `loop`, `truncate` and `rewrite`. Each module registers its own."""

__all__: list[str] = []
