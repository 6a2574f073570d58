"""Seeded policies, calls and results, from so few words that rules often meet."""

import itertools
import random
from datetime import UTC, timedelta

from reference.localtime import ZONES

WORDS = ["a", "b", "ab", "ba", "é\n"]
TOOLS = ["t1", "t2", "u"]
SCOPES = ["*", "*", "t1", "t*", "u", ["t2", "u"]]
STATEMENTS = ["p", "q", "r"]
ON_OPAQUE = ["ask", "deny", "ignore"]
DAYS = ["", "", "Mon-Fri", "Sun", "Sat,Mon", "Fri-Sun", "Sun-Tue,Thu"]
HOURS = ["", "09:00-17:00", "22:00-06:00", "02:00-03:00", "01:30-24:00", "00:00-02:30"]
OWNERS = ["user", "global", ["context.tenant", "user"], ["session", "context.tenant"]]
KINDS = [
    *("denylist", "ask", "ask", "allowlist", "allowlist", "allowlist", "rewrite", "rewrite"),
    *("quota", "quota", "gated-allowlist", "requires", "flow", "stop-gate"),
]


class Cases(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.ids = itertools.count()
        #: Most of a seed's rules are in this zone, and its calls start a day or two before a change
        #: of daylight saving time there.
        self.zone = self.choice(["Europe/Paris", "America/New_York"])
        change = self.choice(ZONES[self.zone][1:]).replace(tzinfo=UTC)
        self.start = change - timedelta(hours=self.randint(1, 40))

    def timezone(self):
        return self.maybe(0.9, timezone=self.choice([self.zone] * 8 + [*ZONES]))

    def schedule(self):
        return f"{self.choice(DAYS)} {self.choice(HOURS)}".strip() or "Sat"

    def later(self, now):
        """A later time, on the half hour or a second before it."""
        return (now + 1) // 1800 * 1800 + 1800 * self.choice([1, 1, 2, 3, 6]) - self.randint(0, 1)

    def maybe(self, chance, **keys):
        return keys if self.random() < chance else {}

    def some(self, make, least, most):
        return [make() for _ in range(self.randint(least, most))]

    def atom(self):
        return self.choice([*WORDS, 0, 1, 2, 3, "1", "2"])

    def value(self):
        if self.random() < 0.03:
            return {"table": "a"}
        return self.atom() if self.random() < 0.5 else self.some(self.atom, 0, 3)

    def test(self):
        if self.random() < 0.15:
            choices = [self.test, self.test, lambda: self.some(self.test, 1, 2)]
            return {"any": self.some(lambda: self.choice(choices)(), 1, 3)}
        if self.random() < 0.1:
            value = self.choice([self.schedule(), self.some(self.schedule, 1, 2)])
            return {"call_path": "time", "op": "during", "value": value, **self.timezone()}
        if self.random() < 0.08:
            return {"call_path": "user", "op": "equals", "value": self.choice("ab")}
        if self.random() < 0.08:
            return {"param_path": self.choice("xy"), "op": "equals", "value_from": "user"}
        op, values = self.choice(
            [
                ("equals", [*WORDS, 1, self.some(self.atom, 2, 5)]),
                ("contains", WORDS),
                ("regex", ["^a", "b$", "[12]"]),
                ("glob", ["a*", "?a", "*"]),
                (self.choice(["gt", "le"]), [0, 1, 2]),
            ]
        )
        return {"param_path": self.choice("xxy"), "op": op, "value": self.choice(values)}

    def selector(self, narrow=0.4):
        return {
            "scope": self.choice(SCOPES),
            **self.maybe(narrow, matcher=self.some(self.test, 1, 2)),
            **self.maybe(narrow / 2, unless=self.some(self.test, 1, 2)),
        }

    def rule(self):
        kind = self.choice(KINDS)
        table = {"id": f"r{next(self.ids)}", "kind": kind, **self.maybe(0.15, mode="shadow")}
        if kind == "stop-gate":
            return {**table, "needs": self.selector(), **self.maybe(0.8, since=self.selector())}
        table |= self.selector(0.9 if kind in ("denylist", "ask", "allowlist") else 0.5)
        table |= self.maybe(0.4, on_opaque=self.choice(ON_OPAQUE))
        if kind in ("quota", "requires", "flow", "gated-allowlist"):
            table |= self.maybe(0.5, action="ask")
        return table | self.settings(kind)

    def settings(self, kind):
        if kind == "rewrite":
            change = {self.choice("xy"): self.atom()}
            return self.choice([{"set": change}, {"defaults": change}, {"remove": list(change)}])
        if kind == "quota":
            period = self.choice(["day", "day", "week", "month"])
            table = self.maybe(0.6, period=period, **self.timezone())
            table |= self.maybe(0.5, per=self.choice(OWNERS)) | self.maybe(0.4, sum_param="amount")
            limits = self.maybe(0.5, limits={"free": 2, "pro": 6})
            plan = self.maybe(0.25, max_from="context.plan", **limits)
            return table | plan | self.maybe(0.6 if plan else 1, max=self.randint(1, 12))
        if kind == "gated-allowlist":
            paths = {"stmt_param": "statement", "result_path": "statements"}
            uses = self.maybe(0.5, uses=self.randint(1, 2))
            return {**paths, **uses, "source_tool": self.choice(SCOPES[2:])}
        if kind == "requires":
            first = self.selector()
            if self.random() < 0.5:
                passed = {"result_path": "status", "op": "equals", "value": "good"}
                first["matcher"] = [*first.get("matcher", []), passed]
            return {"first": first, **self.maybe(0.5, same="key")}
        return {"after": self.some(self.selector, 1, 2)} if kind == "flow" else {}

    def policy(self):
        return {
            "default": self.choice(["allow", "allow", "allow", "ask", "ask", "deny"]),
            "rules": self.some(self.rule, 0, 7),
            **self.maybe(0.3, on_opaque=self.choice(ON_OPAQUE)),
            **self.maybe(0.2, floor=self.some(lambda: self.selector(0.7), 2, 4)),
        }

    def files(self, top):
        """A policy's files by name. `top` may extend a diamond of bases, and include a file."""
        if self.random() < 0.5:
            return {top: self.policy()}
        lowest, left, right = (f"{top}-{name}" for name in ("lowest", "left", "right"))
        files = self.layer(lowest, [])
        for name in (left, right):
            files |= self.layer(name, self.choice([[], [lowest]]))
        bases = self.sample([lowest, left, right], self.randint(1, 2))
        return files | self.layer(top, bases, may_repeat_ids=True)

    def layer(self, name, bases, may_repeat_ids=False):
        if may_repeat_ids and self.random() < 0.5:
            self.ids = itertools.count()
        file = self.policy()
        file["rules"] = file["rules"][:4] or [self.rule()]
        if bases:
            file["extends"], default = bases, file.pop("default")
            file |= {} if default == "allow" else {"default": default}
        words = f"{name}-words"
        shared = {
            "values": {words: self.some(self.atom, 1, 2)},
            "rules": self.some(self.rule, 1, 3),
        }
        test = {"param_path": "x", "op": "equals", "value": {"ref": words}}
        shared["rules"][0] |= {} if "needs" in shared["rules"][0] else {"matcher": [test]}
        more = self.choice([[self.atom()], [{"ref": words}, self.atom()]])
        ids = [r["id"] for r in shared["rules"] if r["kind"] not in ("allowlist", "stop-gate")]
        file |= {"include": [f"{name}-shared"], **self.maybe(0.5, values={words: more})}
        file |= self.maybe(0.2, disable=[shared["rules"][-1]["id"]])
        file["exceptions"] = [self.exception(each) for each in ids * self.randint(0, 2)]
        return {name: file, f"{name}-shared": shared}

    def exception(self, rule):
        selector = {"scope": self.choice(SCOPES)} | self.maybe(
            0.9, matcher=self.some(self.test, 1, 2)
        )
        ends = self.start + timedelta(hours=self.randint(5, 60))
        until = self.maybe(0.3, until=ends.isoformat())
        return {"rule": rule, "reason": "Agreed.", **selector, **until}

    def session(self):
        return self.choice(["s1", "s1", "s2"])

    def call(self):
        statements = self.sample(STATEMENTS, self.randint(0, 2))
        return {
            "tool": self.choice(TOOLS),
            "aliases": [self.choice(TOOLS)] if self.random() < 0.1 else [],
            "session": self.session() if self.random() < 0.95 else None,
            "user": self.choice(["a", "a", "b", "b", None]),
            "context": {
                **self.maybe(0.9, tenant=self.choice("ab")),
                **self.maybe(0.8, plan=self.choice(["free", "pro", "pro", 3, "5", 8, -1])),
            },
            "args": {
                **self.maybe(0.9, x=self.value()),
                **self.maybe(0.8, y=self.value()),
                **self.maybe(0.9, amount=self.choice([-1, 0, 1, 2, "3", [1, 2]])),
                **self.maybe(0.9, key=self.choice("kl")),
                **self.maybe(0.9, statement=self.choice([statements, *STATEMENTS])),
            },
        }

    def result(self):
        data = {
            "statements": self.sample(STATEMENTS, self.randint(0, 3)),
            "status": self.choice(["good", "good", "bad"]),
        }
        return {"data": data, "error": self.random() < 0.15, "withheld": self.random() < 0.1}
