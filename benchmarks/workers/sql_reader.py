"""The `sql` op on one text, under whichever toolveto runs this."""

import time

from serving import serve

from toolveto import Call, Guard

TEST = {"param_path": "sql", "op": "sql", "value": ["drop", "unbounded"], "dialect": "postgres"}


class SqlReader:
    def __init__(self) -> None:
        self._guard = Guard.from_dict(
            {"rules": [{"kind": "denylist", "scope": "*", "matcher": TEST}]}
        )

    def judge(self, sql: str, verdict: str) -> float:
        """The seconds of CPU time that it takes to reach the verdict."""
        start = time.process_time()
        decision = self._guard.check(Call("query", {"sql": sql}))
        seconds = time.process_time() - start
        if decision.verdict != verdict or decision.failed:
            raise RuntimeError(f"Expected {verdict}, but got {decision.verdict}: {decision.reason}")
        return seconds


if __name__ == "__main__":
    serve(SqlReader())
