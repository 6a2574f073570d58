"""Offers hook.py's `measure`, so that it times the hook of the environment that this runs in."""

import importlib
import sys
from pathlib import Path

from serving import serve

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    serve(importlib.import_module("hook"))
