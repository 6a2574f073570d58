"""The filter as a script for `python -S`, which saves setting up site-packages for each command."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    from toolveto_coding_agents._client import main

    main()
