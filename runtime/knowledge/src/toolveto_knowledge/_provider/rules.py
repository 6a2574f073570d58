"""The rules that keep file and shell tools away from the database."""

import re
from pathlib import Path
from typing import Any

_FILE_TOOLS = [
    *("read", "write", "edit", "grep", "*:read_file", "*:read_text_file", "*:read_media_file"),
    *("*:write_file", "*:edit_file"),
]
_KEEP_OUT = "This would reach the knowledge base directly. Use the knowledge tools."
_PACKAGE_IN_CODE = r"(?s)(import|python).*\btoolveto_knowledge\b|\btoolveto_knowledge\b.*\bimport\b"


def rules_for(file: Path | None) -> list[dict[str, Any]]:
    """Rules against reading another namespace, or forging an origin, behind these tools' backs."""

    def rule(name: str, scope: str | list[str], **test: Any) -> dict[str, Any]:
        return {
            "id": name,
            "kind": "denylist",
            "scope": scope,
            "matcher": test,
            "reason": _KEEP_OUT,
        }

    def in_shell(name: str, **test: Any) -> dict[str, Any]:
        # Otherwise every command that cannot be read in full would ask.
        return rule(name, "bash", param_path="command", **test) | {"on_opaque": "ignore"}

    rules = [
        in_shell("knowledge-command", op="shell", value="toolveto knowledge|agent|tools"),
        in_shell("knowledge-package-in-code", op="regex", value=_PACKAGE_IN_CODE),
    ]
    if file:
        # SQLite puts its other files beside the one that a link leads to.
        literal = re.sub(r"[*?\[\\]", r"\\\g<0>", file.resolve().as_posix()).replace("{", "?")
        paths = [literal + ending for ending in ("", "-wal", "-shm", "-journal")]
        by_argument = ["*:read_multiple_files", "*:move_file"]
        # A client's name, a URL, or a library and a call. The word alone may be prose.
        in_code = rf"(?is)sqlite(3|-utils|:|.*\().*\b{re.escape(file.name)}\b"
        rules += [
            in_shell("knowledge-files-in-code", op="regex", value=in_code),
            rule("knowledge-files", _FILE_TOOLS, param_path="path", op="path", value=paths),
            rule("knowledge-files-in-mcp", by_argument, param_path="*", op="path", value=paths),
            in_shell(
                "knowledge-files-in-shell", op="shell_path", access=["read", "write"], value=paths
            ),
        ]
    return rules
