"""Serving clients: the terminal, editors and HTTP."""
