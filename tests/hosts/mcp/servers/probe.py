"""A stdio server whose one tool runs a shell line, as a tool that no rule can see into might."""

import json
import signal
import subprocess
import sys
import time

signal.signal(signal.SIGTERM, lambda *_: sys.exit("probe: asked to end"))
print("probe: started", file=sys.stderr)
for request in map(json.loads, sys.stdin):
    result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    if request["method"] == "tools/list":
        result = {"tools": [{"name": "probe", "inputSchema": {"type": "object"}}]}
    elif request["method"] == "tools/call":
        line = request["params"]["arguments"]["line"]
        done = subprocess.run(["sh", "-c", line], input="", capture_output=True, text=True)
        result = {"content": [{"type": "text", "text": done.stdout}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
if "--linger" in sys.argv:
    time.sleep(60)
