"""Guards with many rules on one tool. It runs under this checkout and under the release."""

import time
from collections.abc import Sequence
from typing import Any

from serving import serve

from toolveto import Call, Guard


class ManyRules:
    def __init__(self) -> None:
        self._guards: dict[int, Guard] = {}

    def load(self, policy: dict[str, Any]) -> None:
        self._guards[len(policy["rules"])] = Guard.from_dict(policy)

    def decide(self, size: int, texts: list[str], folder: str) -> tuple[float, Sequence[str]]:
        """The CPU seconds that a call takes, and each verdict."""
        check = self._guards[size].check
        start = time.thread_time()
        verdicts = [check(Call("tool", {"text": text}, cwd=folder)).verdict for text in texts]
        return (time.thread_time() - start) / len(texts), verdicts


if __name__ == "__main__":
    serve(ManyRules())
