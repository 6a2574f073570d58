"""A governed tool runtime, with file, shell and web tools."""

__all__: list[str] = []
