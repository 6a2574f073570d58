"""An agent loop in which every tool call and every stop goes through a guard."""

__all__: list[str] = []
