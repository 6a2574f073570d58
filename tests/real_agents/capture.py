"""Capture the real agents' hook payloads anew, for tests/support/hook_payloads.py.

Run `PYTHONPATH=tests uv run python -m real_agents.capture`.
"""

import json
import re
import sys
import tempfile

from real_agents import Mcp, Project, Read, Shell, SubAgent
from real_agents.mcp_server import __file__ as server_file
from support.hook_payloads import CAPTURED, HOSTS, OUTPUT

_STOPS = ("Stop", "AfterAgent", "agentStop")
#: What differs from run to run, and its neutral form.
_VARYING = {
    r"\d{4}-\d\d-\d\dT[\d:.]+Z": "2026-12-25T10:00:00.000Z",
    r'(?<="timestamp": )\d+': "1798192800000",
    r'(?<="duration_ms": )\d+': "1",
    r"(?<=PGID: )\d+": "100",
    r'(?<=_path": ")/home/user/[^"]+|(?<=Path": ")/home/user/[^"]+': "/absent/transcript.jsonl",
}
_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\ba[0-9a-f]{16}\b|ses_\w+")


def _payloads(agent, root):
    """The events around each sort of call, told apart by its file, and at a stop and a prompt."""
    below = SubAgent([Shell("cat for-delegated")])
    steps = {
        "shell": Shell("cat for-shell"),
        "failed_shell": Shell("cat for-failed_shell; (exit 3)"),
        "read": Read("for-read"),
        "mcp": Mcp("show", {"path": "for-mcp"}),
        "failed_mcp": Mcp("fail", {"path": "for-failed_mcp"}),
        "delegated": below,
    }
    files = {f"for-{sort}": OUTPUT for sort in steps}
    project = Project(agent, root, policy='default = "allow"', files=files, capture=True)
    run = project.run(*steps.values())
    assert run.status == 0, run
    found = {}
    for sort in steps:
        events = [e.payload for e in run.hooks if f"for-{sort}" in json.dumps(_input(e.payload))]
        found[sort] = dict(zip(["before", "after"], events, strict=False))
    found["stop"] = [event.payload for event in run.hooks if {*event.argv} & {*_STOPS}][-1]
    found["prompt"] = next(event.payload for event in run.hooks if "prompt" in event.payload)
    return _neutral(json.dumps(found, indent=1), project)


def _input(payload):
    return payload.get("tool_input", payload.get("toolArgs"))


def _neutral(text, project):
    places = {
        project.folder: "/p",
        project.home: "/home/user",
        sys.executable: "/usr/bin/python",
        server_file: "/srv/server.py",
    }
    for place, neutral in places.items():
        text = text.replace(str(place), neutral)
    for pattern, neutral in _VARYING.items():
        text = re.sub(pattern, neutral, text)
    ids = {}
    return _ID.sub(lambda found: ids.setdefault(found[0], f"id-{len(ids) + 1}"), text) + "\n"


if __name__ == "__main__":
    CAPTURED.mkdir(exist_ok=True)
    for name in sorted({*HOSTS} - {"cursor"}):
        with tempfile.TemporaryDirectory() as folder:
            (CAPTURED / f"{name}.json").write_text(_payloads(name, folder))
