"""Commands that test, compare, learn and lint toolveto policies."""

__all__: list[str] = []
