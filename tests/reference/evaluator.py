"""A naive guard, which does what the docs say and shares no code with the real one.

It has no index, cache or store. Each rule keeps a history of the calls that it saw, and reads all
of it for each answer. A result is a dict of `data`, `error` and `withheld`.
"""

from unittest.mock import ANY

from reference.localtime import Now, period_of
from reference.matching import MAYBE, NO, YES, in_scope, listed, permit, restricts

MAX_STOP_VETOES = 3
CLAIMING = ("quota", "flow", "requires", "gated-allowlist", "stop-gate")


class Rule:
    """`denylist`, `ask` and `allowlist`, and what all kinds have in common."""

    def __init__(self, table, policy):
        self.table, self.id, self.kind = table, table["id"], table["kind"]
        self.shadow = table.get("mode") == "shadow"
        self.on_opaque = table.get("on_opaque", policy.get("on_opaque", "ask"))
        self.action = table.get("action", "ask" if self.kind == "ask" else "deny")
        #: Pairs of a call and its result, or None for the moment at which it was admitted.
        self.history = []

    def opinion(self, call):
        """None, "allow", "ask", "deny", or "doubt" for an ask that only an opaque value causes."""
        match = NO if self.kind == "allowlist" else restricts(self.table, call)
        if match == MAYBE:
            return {"ask": "doubt", "deny": "deny", "ignore": None}[self.on_opaque]
        return self.objection(call) if match == YES else None

    def objection(self, call):
        return self.action

    def fires(self, call):
        return restricts(self.table, call) >= (YES if self.on_opaque == "ignore" else MAYBE)

    def keeps_working(self, session):
        return False

    def must_record(self, call):
        return False

    def watched(self):
        return []

    def loses_sight(self, before, after):
        """Whether a rewrite takes a call away from what this rule counts or remembers."""
        if self.shadow or self.kind not in CLAIMING:
            return False
        escapes = (restricts(w, before) and not restricts(w, after) for w in self.watched())
        return (self.fires(before) and not self.fires(after)) or any(escapes)

    def note(self, call, result=None):
        self.history.append(({**call, "time": Now.seconds, "original": call}, result))

    def past(self, session):
        return [(call, result) for call, result in self.history if call["session"] == session]

    def finished(self, session):
        return [(call, result) for call, result in self.past(session) if result]


class Rewrite(Rule):
    def objection(self, call):
        return None

    def rewrite(self, call):
        removed = self.table.get("remove", [])
        kept = {key: value for key, value in call["args"].items() if key not in removed}
        return {**call, "args": self.table.get("defaults", {}) | kept | self.table.get("set", {})}


class Stateful(Rule):
    """It looks again when the call is about to run. Only its own ask can be approved."""

    def objection(self, call):
        if call["session"] is None:
            return "deny"
        return self.action if self.objects(call) else None

    def may_claim(self, call, approved):
        return (approved and self.action == "ask") or self.objection(call) is None


class Quota(Stateful):
    def objection(self, call):
        if not self.can_count(call):
            return "deny"
        spent = sum(
            self.amount(earlier)
            for earlier, result in self.history
            if not result
            and self.owner(earlier) == self.owner(call)
            and period_of(earlier["time"], self.table) == period_of(Now.seconds, self.table)
        )
        return self.action if spent + self.amount(call) > self.limit(call) else None

    def may_claim(self, call, approved):
        return self.can_count(call) and super().may_claim(call, approved)

    def can_count(self, call):
        return None not in (*self.owner(call), self.limit(call))

    def owner(self, call):
        known = {**call, "global": "all", "context.tenant": call["context"].get("tenant")}
        return [known[each] for each in listed(self.table.get("per", "session"))]

    def limit(self, call):
        plan = call["context"].get("plan")
        if "max_from" not in self.table or plan is None:
            return self.table.get("max")
        if "limits" in self.table:
            return self.table["limits"].get(plan)
        return int(plan) if str(plan).isdigit() else None

    def amount(self, call):
        if "sum_param" not in self.table:
            return 1
        return sum(max(0, int(n)) for n in listed(call["args"].get(self.table["sum_param"], [])))


class Flow(Stateful):
    def watched(self):
        return self.table["after"]

    def must_record(self, call):
        return any(restricts(after, call) for after in self.table["after"])

    def objects(self, call):
        seen = [each for each, result in self.finished(call["session"]) if not result["withheld"]]
        return all(any(restricts(after, each) for each in seen) for after in self.table["after"])


class Requires(Stateful):
    def watched(self):
        return self.parts()[:1]

    def parts(self):
        first = self.table["first"]
        on_result = [test for test in first.get("matcher", []) if "result_path" in test]
        on_call = [test for test in first.get("matcher", []) if test not in on_result]
        return {**first, "matcher": on_call}, on_result

    def must_record(self, call):
        on_call, on_result = self.parts()
        return on_result and restricts(on_call, call)

    def objects(self, call):
        (on_call, on_result), same = self.parts(), self.table.get("same")
        if same and same not in call["args"]:
            return True
        for earlier, result in reversed(self.finished(call["session"])):
            is_same = earlier["args"].get(same) == call["args"].get(same)
            if is_same and permit([on_call], earlier) and not result["error"]:
                passes = all(result["data"][t["result_path"]] == t["value"] for t in on_result)
                if not (passes and result["withheld"]):
                    return not passes
        return True


class Gate(Rule):
    def opinion(self, call):
        if not restricts(self.table, call):
            return None
        wanted = listed(call["args"].get(self.table["stmt_param"], []))
        if wanted and call["session"] is None:
            return "deny"
        if not wanted or not all(self.is_usable(value, call["session"]) for value in wanted):
            return self.action
        return "allow" if permit([self.table], call) else None

    def fires(self, call):
        return restricts(self.table, call) != NO

    def may_claim(self, call, approved):
        return self.opinion(call) in (None, "allow") or (approved and self.action == "ask")

    def is_usable(self, value, session):
        left = 0
        for call, result in self.past(session):
            if not result:
                left -= value in listed(call["args"].get(self.table["stmt_param"], []))
            elif in_scope({"scope": self.table["source_tool"]}, call) and succeeded(result):
                recorded = value in result["data"][self.table["result_path"]]
                left = self.table.get("uses", float("inf")) if recorded else left
        return left > 0


class StopGate(Rule):
    def watched(self):
        return [self.table[key] for key in ("needs", "since") if key in self.table]

    def opinion(self, call):
        return None

    def must_record(self, call):
        return "since" in self.table and restricts(self.table["since"], call)

    def fires(self, call):
        return True

    def may_claim(self, call, approved):
        return True

    def keeps_working(self, session):
        since = self.table.get("since")
        satisfied, running, outdated = since is not None, [], []
        for call, result in self.past(session):
            if not result:
                if restricts(self.table["needs"], call) == YES:
                    running.append(id(call["original"]))
                continue
            changes = since and restricts(since, call)
            passes = not result["error"] and restricts(self.table["needs"], call) == YES
            passes = passes and id(call["original"]) not in outdated
            # A call that does both is a change, unless `since` has no matcher.
            if changes and (not passes or "matcher" in since):
                satisfied, outdated = False, running.copy()
            elif passes and not result["withheld"]:
                satisfied = True
        return not satisfied


KINDS = {
    "rewrite": Rewrite,
    "quota": Quota,
    "flow": Flow,
    "requires": Requires,
    "gated-allowlist": Gate,
    "stop-gate": StopGate,
}


def succeeded(result):
    return not (result["error"] or result["withheld"])


def rewritten(layers, call):
    """A call after some layers' rewrites, and the positions of the layers that had a turn."""
    changers = set()
    for position, (_, rules) in reversed(list(enumerate(layers))):
        for rule in rules:
            if rule.kind == "rewrite" and not rule.shadow and rule.fires(call):
                call = rule.rewrite(call)
                changers.add(position)
    return call, changers


def judge_layer(layer, call, asks, shadow):
    """A list that holds the name of whatever denies the call, or else None. It adds to `asks`."""
    (policy, rules), said = layer, set()
    for rule in rules:
        opinion = rule.opinion(call)
        if rule.shadow:
            if opinion not in (None, "allow"):
                shadow[rule.id] = "deny" if opinion == "deny" else "ask"
            continue
        if opinion == "deny":
            return [rule.id]
        if opinion in ("ask", "doubt"):
            asks.append((policy["name"], rule))
        said.add(opinion)
    for rule in rules if call["session"] is None else ():
        if rule.must_record(call):
            if not rule.shadow:
                return [rule.id]
            shadow[rule.id] = "deny"
    if "floor" in policy and not permit(policy["floor"], call):
        return ["floor"]
    allowlists = [r.table for r in rules if r.kind == "allowlist" and not r.shadow]
    if not (said & {"allow", "ask"} or permit(allowlists, call)):
        if policy["default"] == "deny":
            return [None]
        if policy["default"] == "ask" and "doubt" not in said:
            asks.append((policy["name"], None))
    return None


class Reference:
    """A decision is a dict of `verdict`, `call`, `rule`, `asks` and `shadow`."""

    def __init__(self, policies, parent=None):
        """`policies` are the layers of one guard, from `layers_of`."""
        own = [(p, [KINDS.get(t["kind"], Rule)(t, p) for t in p["rules"]]) for p in policies]
        self.stacks = [*(parent.stacks if parent else []), own]
        self.layers = [layer for stack in self.stacks for layer in stack]
        self.rules = [rule for _, rules in self.layers for rule in rules]
        self.vetoes = parent.vetoes if parent else {}

    def set_time(self, now):
        Now.seconds = now
        for rule in self.rules:
            exceptions = rule.table.get("exceptions", [])
            rule.table["exceptions"] = [e for e in exceptions if now < e["ends"].timestamp()]

    def check(self, call):
        asks, shadow, forms = [], {}, []

        def decision(verdict, rule=None):
            asked = [rule and rule.id for _, rule in asks] if verdict == "ask" else []
            found = {"verdict": verdict, "call": call, "rule": rule, "shadow": shadow}
            return found | {"asks": asked, "askers": set(asks)}

        for depth, stack in reversed(list(enumerate(self.stacks))):
            given, (call, changers) = call, rewritten(stack, call)
            parents = [layer for each in self.stacks[:depth] for layer in each]
            for position, base in enumerate(stack[:-1]):
                own = [
                    each for each in stack if each is base or each[0]["name"] in base[0]["bases"]
                ]
                strangers = [at for at in changers if not any(stack[at] is each for each in own)]
                if min(strangers, default=position) < position and rewritten(own, call)[0] != call:
                    return decision("deny", "guard")
                if strangers:
                    forms.append((base, rewritten(parents + own, given)[0]))
        for layer in self.layers:
            if denier := judge_layer(layer, call, asks, shadow):
                return decision("deny", *denier)
        for (policy, rules), form in forms:
            if form != call:
                also = []
                if denier := judge_layer((policy, rules), form, also, {}):
                    return decision("deny", *denier)
                if any(rule.loses_sight(form, call) for rule in rules):
                    return decision("deny", ANY)
                asks += [ask for ask in also if ask not in asks]
        return decision("ask" if asks else "allow")

    def admit(self, decision, approves, paused=None):
        """Go on from `check`. `approves` is None to pause, and `paused` is the ask to resume."""
        if decision["verdict"] == "deny":
            return decision
        if decision["asks"] and approves is None:
            return decision
        if (decision["asks"] or paused) and not approves:
            return {**decision, "verdict": "deny"}
        if paused and decision["asks"]:
            same_rules = decision["askers"] <= paused["askers"]
            if not same_rules or decision["call"] != paused["call"]:
                return decision
        call, approved = decision["call"], decision["asks"]
        fired = [rule for rule in self.rules if rule.kind in CLAIMING and rule.fires(call)]
        willing = [rule for rule in fired if rule.may_claim(call, rule.id in approved)]
        if any(rule not in willing and not rule.shadow for rule in fired):
            return {**decision, "verdict": "deny"}
        for rule in willing:
            rule.note(call)
        return {**decision, "verdict": "allow"}

    def finish(self, call, result):
        for rule in self.rules:
            rule.note(call, result)

    def stop(self, session):
        if not any(rule.kind == "stop-gate" for rule in self.rules):
            return "allow"
        vetoes = self.vetoes.pop(session, 0)
        objected = any(rule.keeps_working(session) for rule in self.rules if not rule.shadow)
        if objected and vetoes < MAX_STOP_VETOES:
            self.vetoes[session] = vetoes + 1
            return "deny"
        return "allow"

    def forget_session(self, session):
        self.vetoes.pop(session, None)
        for rule in self.rules:
            if "session" in listed(rule.table.get("per", "session")):
                rule.history = [pair for pair in rule.history if pair[0]["session"] != session]
