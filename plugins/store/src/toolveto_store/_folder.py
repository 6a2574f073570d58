"""The folder that holds the store's files."""

import contextlib
from pathlib import Path

#: Beside a policy, and so most often inside a repository.
OWN_FOLDER = ".toolveto"


def create_private_folder(folder: Path) -> None:
    """Make a folder for its owner alone. Git is told to ignore toolveto's own."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.name == OWN_FOLDER:
        with contextlib.suppress(FileExistsError), (folder / ".gitignore").open("x") as file:
            file.write("# toolveto's state and keys.\n*\n")
