"""Seeded policies, calls and results, from so few words that rules often meet."""

import itertools
import random

WORDS = ["a", "b", "ab", "ba", "é\n"]
TOOLS = ["t1", "t2", "u"]
SCOPES = ["*", "*", "t1", "t*", "u", ["t2", "u"]]
STATEMENTS = ["p", "q", "r"]
ON_OPAQUE = ["ask", "deny", "ignore"]
KINDS = [
    *("denylist", "ask", "ask", "allowlist", "allowlist", "allowlist", "rewrite", "rewrite"),
    *("quota", "quota", "gated-allowlist", "requires", "flow", "stop-gate"),
]


class Cases(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.ids = itertools.count()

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
        if kind in ("quota", "requires", "flow"):
            table |= self.maybe(0.5, action="ask")
        return table | self.settings(kind)

    def settings(self, kind):
        if kind == "rewrite":
            change = {self.choice("xy"): self.atom()}
            return self.choice([{"set": change}, {"defaults": change}, {"remove": list(change)}])
        if kind == "quota":
            per = self.maybe(0.4, per=self.choice(["user", "global"]))
            return {"max": self.randint(1, 12), **per, **self.maybe(0.4, sum_param="amount")}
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
        until = self.maybe(0.3, until=f"2030-01-01T00:{self.randint(10, 59)}:00+00:00")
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
