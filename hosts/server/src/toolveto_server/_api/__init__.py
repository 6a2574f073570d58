"""The HTTP API, through which an agent in any language uses a guard."""
