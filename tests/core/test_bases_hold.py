"""Whatever a file says, no verdict or result is looser than under its base alone."""

import contextlib
import json
from collections import Counter

from reference.cases import ON_OPAQUE, Cases
from toolveto import STRICTNESS, Allow, Call, Guard, MemoryStore, PolicyError, Result

HIDDEN = {"secrets": "ghp_" + "a1B2c3D4e5F6" * 3, "email": "pat.lee@mail.test"}


class Attempts(Cases):
    def redacting(self, policy):
        for _ in range(self.randint(0, 2)):
            found = {"kind": "dlp", "detect": self.sample(list(HIDDEN), self.randint(1, 2))}
            policy["rules"].append(found | self.selector())
        return policy

    def base(self):
        return self.redacting(self.policy()) | {"values": {"words": ["a"]}}

    def extending(self, base):
        """A file that may try anything, with rules that may take the base's ids."""
        ids = [rule["id"] for rule in base["rules"] if "id" in rule] or ["r0"]
        self.ids = iter(range(100)) if self.random() < 0.5 else self.ids
        excuse = {"rule": self.choice(ids), "scope": "*", "reason": "Mine."}
        file = self.redacting(self.policy())
        file["rules"] += [{"kind": "rewrite", "scope": "*"} | self.settings("rewrite")]
        return {
            **file,
            "default": self.choice(["ask", "ask", base["default"], "allow"]),
            "extends": self.choice(
                [["base.json"], ["base.json", "o.json"], ["o.json", "base.json"]]
            ),
            **self.maybe(0.3, on_opaque=self.choice(ON_OPAQUE)),
            **self.maybe(0.2, include=["base.json"]),
            **self.maybe(0.15, disable=[self.choice(ids)]),
            **self.maybe(0.15, exceptions=[excuse]),
            **self.maybe(0.15, values={"words": ["b"]}),
            **self.maybe(0.1, max_stop_vetoes=1),
        }


def compare(seed, folder):
    cases, tally, store = Attempts(seed), Counter(), MemoryStore()
    base, other = cases.base(), cases.policy()
    for name, file in {"base": base, "o": other, "top": cases.extending(base)}.items():
        (folder / f"{name}.json").write_text(json.dumps(file))
    # On one store, the base alone judges each call after the same history.
    alone = Guard.from_file(folder / "base.json", store=store)
    with contextlib.suppress(PolicyError):
        extended = Guard.from_file(folder / "top.json", store=store, approver=lambda _: Allow())
        for call in (Call(**cases.call()) for _ in range(60)):
            least, verdict = alone.check(call), extended.check(call).verdict
            assert STRICTNESS[verdict] >= STRICTNESS[least.verdict], (seed, call)
            tally[least.verdict] += 1
            if (decision := extended.admit(call)).verdict == "allow":
                result = Result(cases.result()["data"] | HIDDEN)
                shown = str(extended.finish(decision, result).data)
                with Guard(alone.policies[0]) as fresh:
                    most = fresh.screen(least.call, result).data
                hidden = [value for value in HIDDEN.values() if most and value not in str(most)]
                assert not any(value in shown for value in hidden), (seed, call)
                tally["redacted"] += bool(hidden)
    return tally or Counter(refused=1)


def test_no_file_loosens_its_base(tmp_path):
    tally = sum((compare(seed, tmp_path) for seed in range(90)), Counter())
    assert all(tally[each] > 10 for each in ("allow", "ask", "deny", "redacted", "refused"))
