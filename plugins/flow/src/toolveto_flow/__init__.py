"""Kinds `flow`, `requires` and `stop-gate`. Each module registers its own."""
