# mypy: disable-error-code="import-not-found"
"""One policy in each engine: deny these paths to these tools, and allow everything else.

Each engine builds its own request inside the timed loop, as its caller would have to.
"""

import asyncio
import json
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from serving import resident_mb, serve

Rules = list[tuple[str, str]]
Calls = list[tuple[str, dict[str, str]]]
AreAllowed = Callable[[Calls], list[bool]]

CASBIN_MODEL = """
[request_definition]
r = tool, path
[policy_definition]
p = tool, path, eft
[policy_effect]
e = !some(where (p.eft == deny))
[matchers]
m = r.tool == p.tool && r.path == p.path
"""


def toolveto(rules: Rules, as_value: Callable[[str], object] = str) -> AreAllowed:
    from toolveto import Call, Guard

    test = {"param_path": "path", "op": "equals"}
    tables = [
        {"kind": "denylist", "scope": tool, "matcher": test | {"value": as_value(path)}}
        for tool, path in rules
    ]
    check = Guard.from_dict({"rules": tables}).check
    return lambda calls: [check(Call(t, args, session="s")).verdict == "allow" for t, args in calls]


def toolkit(rules: Rules) -> AreAllowed:
    """A rule has one condition, so the tool and the path share a field."""
    return _toolkit([("eq", f"{tool} {path}") for tool, path in rules])


def toolkit_folded(rules: Rules) -> AreAllowed:
    """Faster, but a denial no longer says which rule it was."""
    return _toolkit([("in", {f"{tool} {path}" for tool, path in rules})])


def _toolkit(tests: list[tuple[str, Any]]) -> AreAllowed:
    from agent_os.policies import PolicyDocument, PolicyEvaluator

    conditions = ({"field": "call", "operator": op, "value": value} for op, value in tests)
    rules = [{"name": str(n), "condition": c, "action": "deny"} for n, c in enumerate(conditions)]
    evaluate = PolicyEvaluator([PolicyDocument(rules=rules, defaults={"action": "allow"})]).evaluate
    return lambda calls: [evaluate({"call": f"{t} {args['path']}"}).allowed for t, args in calls]


def pycasbin(rules: Rules) -> AreAllowed:
    """Indexed on both fields, so it looks at one rule at most."""
    from casbin import FastEnforcer, FileAdapter
    from casbin.model import FastModel

    model = FastModel([0, 1])
    model.load_model_from_text(CASBIN_MODEL)
    # From a file, since `add_policies` takes quadratic time on this model.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "policy.csv")
        file.write_text("".join(f"p, {tool}, {path}, deny\n" for tool, path in rules))
        enforcer = FastEnforcer(model, FileAdapter(str(file)), cache_key_order=[0, 1])
    return lambda calls: [enforcer.enforce(tool, args["path"]) for tool, args in calls]


def cedarpy(rules: Rules) -> AreAllowed:
    """Policies and entities are parsed once. The path is the resource, so there is no context."""
    from cedarpy import Entities, PolicySet, is_authorized

    forbid = 'forbid(principal, action == Action::"{}", resource == File::"{}");'
    text = "\n".join(forbid.format(*rule) for rule in rules)
    policies = PolicySet.from_str(f"permit(principal, action, resource);\n{text}")
    entities = Entities.from_json_str("[]")

    def is_allowed(tool: str, path: str) -> Any:
        request = {
            "principal": {"type": "Agent", "id": "a"},
            "action": {"type": "Action", "id": tool},
            "resource": {"type": "File", "id": path},
        }
        return is_authorized(request, policies, entities).allowed

    return lambda calls: [is_allowed(tool, args["path"]) for tool, args in calls]


def cpex(rules: Rules) -> AreAllowed:
    """It has plugins and no rules, so one plugin looks the call up in a set."""
    from cpex.framework import GlobalContext, PluginManager, ToolPreInvokePayload

    plugin = {
        "name": "deny",
        "kind": "cpex_plugin.Denylist",
        "hooks": ["tool_pre_invoke"],
        "mode": "sequential",
        "config": {"rules": rules},
    }
    PluginManager.reset()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plugins.yaml")
        file.write_text(json.dumps({"plugins": [plugin]}))
        manager = PluginManager(str(file))
    loop = asyncio.new_event_loop()
    loop.run_until_complete(manager.initialize())
    context = GlobalContext(request_id="r")

    async def are_allowed(calls: Calls) -> list[bool]:
        verdicts = []
        for tool, args in calls:
            payload = ToolPreInvokePayload(name=tool, args=args)
            result, _ = await manager.invoke_hook("tool_pre_invoke", payload, context)
            verdicts.append(result.continue_processing)
        return verdicts

    return lambda calls: loop.run_until_complete(are_allowed(calls))


ENGINES: dict[str, Callable[[Rules], AreAllowed]] = {
    "toolveto": toolveto,
    "toolveto, each value in a list": lambda rules: toolveto(rules, lambda path: [path]),
    "toolkit": toolkit,
    "toolkit, folded": toolkit_folded,
    "pycasbin": pycasbin,
    "cedarpy": cedarpy,
    "cpex": cpex,
}


class Decider:
    def __init__(self, name: str) -> None:
        self._engine = ENGINES[name]

    def load(self, rules: Rules) -> tuple[float, float]:
        """The seconds and megabytes that it takes to reach a first decision."""
        before, start = resident_mb(), time.perf_counter()
        self._are_allowed = self._engine(rules)
        self._are_allowed([(rules[0][0], {"path": "/"})])
        return time.perf_counter() - start, resident_mb() - before

    def decide(self, calls: Calls) -> tuple[float, list[bool]]:
        start = time.perf_counter()
        verdicts = self._are_allowed(calls)
        return time.perf_counter() - start, verdicts


if __name__ == "__main__":
    logging.disable()  # No engine pays for logging a denial.
    serve(Decider(sys.argv[1]))
