"""Kinds `quota`, `loop`, `truncate` and `rewrite`. Each module registers its own."""
