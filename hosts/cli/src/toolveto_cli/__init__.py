"""The toolveto command."""

from collections.abc import Sequence

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    # Imported here, so that a host that only resolves a policy does not pay for click.
    from toolveto_cli._app import run

    return run(argv)
