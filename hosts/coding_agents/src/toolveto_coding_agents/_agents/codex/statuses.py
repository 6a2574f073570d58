"""A command's exit status, which Codex leaves out of its hook's event but keeps in its records."""

import contextlib
import json
import os
import time
from pathlib import Path

from toolveto_coding_agents.agent import open_named

# A record holds the command's output, of which Codex keeps up to a mebibyte.
_TAIL_BYTES = 4 << 20
#: Codex writes its records in the background, so one can be a little behind the hook.
_WAITS = (0, 0.02, 0.1)


def recorded_status(transcript: Path, call_id: str) -> int | None:
    """The status of the command with that id, if the end of the transcript has it."""
    for seconds in _WAITS:
        time.sleep(seconds)
        try:
            with open_named(transcript) as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                lines = [line for line in file if call_id.encode() in line]
        except OSError:
            return None
        for line in reversed(lines):
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                item = json.loads(line)["payload"]["item"]
                is_meant = (item["type"], item["id"]) == ("CommandExecution", call_id)
                if is_meant and isinstance(item["exit_code"], int):
                    return item["exit_code"]
    return None
