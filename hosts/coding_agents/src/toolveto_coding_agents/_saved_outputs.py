"""Files in which Claude Code has saved a large output, before any hook has seen it."""

import asyncio
import contextlib
import copy
import json
import os
import re
from pathlib import Path
from typing import Any

from toolveto import MAX_RESULT_BYTES, Call, Denied, Guard
from toolveto_coding_agents._dialects import Event
from toolveto_common import json_text


async def redact_saved_outputs(guard: Guard, call: Call, event: Event) -> None:
    """Pass each file through the rules for the call that made it, which a later read would miss."""
    for path in _saved_by(event):
        await asyncio.to_thread(_redact, guard, call, path)


def _saved_by(event: Event) -> list[Path]:
    """A server's text can name any file, so only those in the session's own folder count."""
    folder, response = event.output_folder, event.response
    if folder is None:
        return []
    if event.mcp_names:
        blocks = response if isinstance(response, list) else [{"text": response}]
        texts = [block.get("text") for block in blocks if isinstance(block, dict)]
    else:
        texts = [response.get("persistedOutputPath")] if isinstance(response, dict) else []
    pattern = re.escape(folder + os.sep) + r"[\w.-]*\w"
    named = (name for text in texts if isinstance(text, str) for name in re.findall(pattern, text))
    return [path for path in map(Path, set(named)) if path.is_file() and not path.is_symlink()]


def _redact(guard: Guard, call: Call, path: Path) -> None:
    with path.open("rb") as file:
        value = _value_in(file.read(MAX_RESULT_BYTES + 1).decode(errors="replace"))
    try:
        kept = guard.redact(call, copy.deepcopy(value))  # A rule may change it in place.
    except Denied as denied:
        kept = denied.error.message
    if kept != value:
        is_text = isinstance(kept, str)
        path.write_bytes((kept if is_text else json.dumps(kept, indent=2)).encode(errors="replace"))


def _value_in(text: str) -> Any:
    """Structured content is saved as JSON, whose escapes could hide a secret."""
    if text.startswith(("{", "[")):
        with contextlib.suppress(json_text.JsonError):
            return json_text.parse(text)
    return text
