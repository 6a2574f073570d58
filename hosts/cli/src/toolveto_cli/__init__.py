"""The toolveto command."""

from collections.abc import Sequence

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    # click is imported only now, so that a program which only resolves a policy is spared it.
    from toolveto_cli._app import run

    return run(argv)
