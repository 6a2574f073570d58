"""What a log keeps beside its file."""

import re
from pathlib import Path

_ROTATED = re.compile(r"\d{12}\.jsonl(\.gz)?")


def lock_path(log: Path) -> Path:
    return log.with_name(f"{log.name}.lock")


def rotation_folder(log: Path) -> Path:
    """A folder, so that one path protects every file that will be in it."""
    return log.with_name(f"{log.name}.old")


def rotated_path(log: Path, last_seq: int) -> Path:
    """Padded, so that a shell's wildcard gives the files in order."""
    return rotation_folder(log) / f"{last_seq:012}.jsonl"


def rotated_files(log: Path) -> list[Path]:
    """Oldest first."""
    return sorted(file for file in rotation_folder(log).glob("*") if _ROTATED.fullmatch(file.name))
