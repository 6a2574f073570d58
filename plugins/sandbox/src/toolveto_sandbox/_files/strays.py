"""Hidden files that a program has moved to where no search goes, such as into `node_modules`.

Their masks moved with them, but the next sandbox would not find them without this list.
"""

import json
import os
import tempfile
from collections.abc import Collection

from toolveto_sandbox import SandboxError
from toolveto_sandbox._files.own import FOLDERS

_VERSION = 1


def remembered() -> list[str]:
    path = FOLDERS.user_state_path / "sandbox.json"
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != _VERSION:
            raise ValueError(f"its version is {stored['version']}")
        return [each for each in map(os.fspath, stored["strays"]) if os.path.lexists(each)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise SandboxError(
            f"{path} lists files to hide, and cannot be read ({error}). Repair or delete it."
        ) from None


def remember(paths: Collection[str]) -> None:
    if paths and not {*paths} <= {*(known := remembered())}:
        folder = FOLDERS.user_state_path
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            json.dump({"version": _VERSION, "strays": sorted({*known, *paths})}, draft)
        os.replace(draft.name, folder / "sandbox.json")
