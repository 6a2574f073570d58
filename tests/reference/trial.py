"""Drives the real guard and the naive one through the same steps, and compares them at each.

By hand, for the seeds from FIRST up to LAST: python tests/reference/trial.py FIRST LAST
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from reference.cases import Cases
from reference.composing import layers_of
from reference.evaluator import Reference
from toolveto import Allow, Ask, Call, Deny, Guard, MemoryStore, Result
from toolveto.testing import Clock

CALLS = 100
ANSWERS = [*[Allow()] * 9, Deny("No."), Ask(), True, None]


class Trial:
    """One seed's policy and up to two forks. Calls overlap, and go to any of the guards."""

    def __init__(self, seed, folder):
        self.seed, self.cases = seed, Cases(seed)
        self.tally, self.steps, self.running, self.paused = Counter(), [], [], []
        self.answer, self.withhold = None, False
        self.clock = Clock(self.cases.start.timestamp())
        self.files, self.guards = {}, []
        for name in ("root", "fork", "last")[: self.cases.randint(1, self.cases.choice([1, 2, 3]))]:
            self.files |= self.cases.files(name)
            for each, file in self.files.items():
                (folder / each).write_text(json.dumps(file))
            if self.guards:
                parent, naive = self.guards[-1]
                real = parent.fork(folder / name)
            else:
                real = Guard.from_file(
                    folder / name, approver=self.approver, clock=self.clock, store=MemoryStore()
                )
                real.add("post_tool", "withhold", lambda call, result: not self.withhold)
                naive = None
            self.guards.append((real, Reference(layers_of(self.files, name), naive)))

    async def approver(self, decision):
        return self.answer

    def run(self):
        cases = self.cases
        for _ in range(CALLS):
            self.clock.advance(cases.later(self.clock()) - self.clock())
            self.steps.append(("time", self.clock()))
            # A paused call does not wait for ever, and expiry is not modelled.
            self.paused = [each for each in self.paused if self.clock() - each[2].time < 43_200]
            self.guards[-1][1].set_time(self.clock())
            if cases.random() < 0.02:  # Loading the same files again must change nothing.
                cases.choice(self.guards)[0].reload()
            depth = cases.randrange(len(self.guards))
            self.admit(depth, cases.call())
            while self.paused and cases.random() < 0.4:
                self.resume(*self.paused.pop(cases.randrange(len(self.paused))))
            while self.running and cases.random() < 0.7:
                self.finish(*self.running.pop(cases.randrange(len(self.running))))
            if cases.random() < 0.2:
                self.stop(depth, cases.session())
            if cases.random() < 0.02:
                self.forget(cases.session())
        self.guards[0][0].close()
        return self.tally

    def admit(self, depth, call):
        real, naive = self.guards[depth]
        self.answer, wait = self.cases.choice(ANSWERS), self.cases.random() < 0.2
        self.steps.append(("admit", depth, call, self.answer if wait else "pause"))
        sent = Call(**call)
        checked, expected = real.check(sent), naive.check(call)
        self.agree("check", checked.verdict, expected["verdict"])
        self.same(checked.call.args, expected["call"]["args"])
        self.same([ask.rule for ask in checked.asks], expected["asks"])
        objections = {o.rule: o.verdict for o in checked.shadow if o.verdict in ("ask", "deny")}
        self.same(objections, expected["shadow"])
        if checked.verdict == "deny":
            self.same(checked.rule, expected["rule"])
        approves = isinstance(self.answer, Allow) if wait else None
        decision = real.admit(sent, wait=wait)
        self.follow("admit", depth, call, decision, naive.admit(expected, approves))

    def resume(self, depth, call, decision, paused):
        real, naive = self.guards[depth]
        answer = self.cases.choice([Allow(), Allow(), Allow(), Deny("No.")])
        self.steps.append(("resume", depth, call, answer))
        expected = naive.admit(naive.check(call), isinstance(answer, Allow), paused)
        self.follow("resume", depth, call, real.resume(decision.request_id, answer), expected)

    def follow(self, step, depth, call, decision, expected):
        self.agree(step, decision.verdict, expected["verdict"])
        self.same(decision.call.args, expected["call"]["args"])
        if decision.verdict == "allow":
            self.running.append((depth, decision, expected["call"]))
        elif decision.verdict == "ask":
            self.paused.append((depth, call, decision, expected))

    def finish(self, depth, decision, call):
        real, naive = self.guards[depth]
        result = self.cases.result()
        self.steps.append(("finish", depth, call, result))
        self.withhold = result["withheld"]
        seen = real.finish(decision, Result(result["data"], "Failed." if result["error"] else None))
        naive.finish(call, result)
        outcome = "withheld" if seen.data is None else "error" if seen.error else "ok"
        expected = "withheld" if self.withhold else "error" if result["error"] else "ok"
        self.agree("finish", outcome, expected)

    def stop(self, depth, session):
        real, naive = self.guards[depth]
        self.steps.append(("stop", depth, session))
        self.agree("stop", real.stop(session=session).verdict, naive.stop(session))

    def forget(self, session):
        self.steps.append(("forget", session))
        self.guards[0][0].forget_session(session)
        self.guards[-1][1].forget_session(session)
        self.paused = [each for each in self.paused if each[1]["session"] != session]

    def agree(self, step, real, naive):
        self.same(real, naive)
        self.tally[f"{step} {real}"] += 1

    def same(self, real, naive):
        if real != naive:
            story = "\n".join(json.dumps(line, default=repr) for line in [self.files, *self.steps])
            raise AssertionError(f"{story}\nSeed {self.seed}: got {real!r}, expected {naive!r}.")


def compare(seeds):
    """How often each step had each outcome. Raises at the first difference."""
    with tempfile.TemporaryDirectory() as folder:
        return sum((Trial(seed, Path(folder)).run() for seed in seeds), Counter())


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    for outcome, count in sorted(compare(seeds).items()):
        print(f"{count:>9,} {outcome}")
    print(f"No difference in {len(seeds) * CALLS:,} calls.")
