"""The toolveto command."""

import atexit
import gc
from collections.abc import Sequence

__all__ = ["main"]

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    # Starting makes many objects and little garbage, so looking for that would waste a tenth of it.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # click is imported only now, so that a program which only resolves a policy is spared it.
    from toolveto_cli._app import run

    if argv is None:  # The process is this command's, so what it has imported is never garbage.
        gc.freeze()
    return run(argv)
