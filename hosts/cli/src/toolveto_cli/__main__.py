"""`python -m toolveto_cli`, for when the launcher is not on the PATH."""

import sys

from toolveto_cli import main

if __name__ == "__main__":
    sys.exit(main())
