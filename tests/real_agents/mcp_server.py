"""A stdio MCP server for the agents to call. It avoids the SDK, which takes a second to import.

`touch` and `danger` create the file at `path`. `show` returns its text, and `fail` does so as an
error result.
"""

import json
import sys
from pathlib import Path

NAME = "my-srv"

_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_TOOLS = [
    {"name": name, "description": f"The {name} tool.", "inputSchema": _SCHEMA}
    for name in ("touch", "danger", "show", "fail")
]


def _answer(method, params, folder):
    if method == "initialize":
        server = {"serverInfo": {"name": NAME, "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": params["protocolVersion"], **server}}
    if method == "tools/list":
        return {"result": {"tools": _TOOLS}}
    if method == "ping":
        return {"result": {}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    file = folder / params["arguments"]["path"]
    if params["name"] in ("touch", "danger"):
        file.write_text("touched")
    content = [{"type": "text", "text": file.read_text()}]
    return {"result": {"content": content, "isError": params["name"] == "fail"}}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            answer = _answer(request["method"], request.get("params"), Path(sys.argv[1]))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
