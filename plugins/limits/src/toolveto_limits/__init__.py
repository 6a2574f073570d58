"""Kinds `quota`, `loop`, `truncate`, `withhold` and `rewrite`, and the op `during`."""
