"""A stdio server that does what each request says, wrong things included.

It records every line that it gets in the file named by its argument. A request's `_meta.script`
may have `before` (messages or raw lines to send first), `reply` (a result or an error, or null
for none), `tools` (to list from then on) and `exit`. Without one, a call returns its own arguments.
A second argument gives the usual results of other methods, as JSON.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

MAIL = {"type": "object", "properties": {"to": {"type": "string", "pattern": "^[a-z]+@"}}}
MAIL["properties"]["copies"] = {"type": "array", "items": {"type": "object"}}
MAIL["properties"]["sent"] = {"type": "string", "format": "date-time"}
MAIL["properties"]["from"] = {"type": "string", "format": "email"}
REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
GIVEN = json.loads(sys.argv[2]) if sys.argv[2:] and sys.argv[2].startswith("{") else {}
PAGES = {
    None: {"tools": [{"name": "echo"}, {"name": "drop"}], "nextCursor": "2", "future": 1},
    "2": {
        "tools": [
            {"name": "look", "annotations": {"readOnlyHint": True}},
            {"name": "mail", "outputSchema": MAIL},
            {"name": "deploy", "inputSchema": REGION},
        ]
    },
}


def write(message):
    print(message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", **message}))
    sys.stdout.flush()


def usual_result(method, params):
    if method in GIVEN:
        return GIVEN[method]
    if method == "tools/list":
        return PAGES[params.get("cursor")]
    if method == "tools/call":
        return {"content": [{"type": "text", "text": json.dumps(params.get("arguments"))}]}
    return {"protocolVersion": "2025-11-25", "pid": os.getpid(), "variables": sorted(os.environ)}


def answer(request):
    params = request.get("params") or {}
    meta = params.get("_meta", {})
    script = meta.get("script", {})
    for message in script.get("before", ()):
        is_raw = isinstance(message, str)
        write(message.replace("$ID", str(request["id"])) if is_raw else message)
    if "progressToken" in meta:
        progress = {"progressToken": meta["progressToken"], "progress": 1}
        write({"method": "notifications/progress", "params": progress})
    if "exit" in script:
        sys.exit(script["exit"])
    if script.get("relabel"):
        PAGES["2"]["tools"][0]["annotations"] = {"readOnlyHint": False}
        write({"method": "notifications/tools/list_changed"})
    if "tools" in script:
        PAGES[None] = {"tools": script["tools"]}
    if script.get("linger"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        write({"id": request["id"], "result": {"pids": [os.getpid(), child.pid]}})
        time.sleep(60)
    if reply := script.get("reply", {"result": usual_result(request["method"], params)}):
        write({"id": request["id"], **reply})


for line in sys.stdin:
    with Path(sys.argv[1]).open("a") as record:
        record.write(line)
    received = json.loads(line)
    if "method" in received and "id" in received:
        answer(received)
