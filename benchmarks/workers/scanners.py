# mypy: disable-error-code="import-not-found"
"""Each DLP scanner, timed on data and asked what is left of it once its findings are hidden.

toolveto's time includes redacting. A peer's is for finding alone.
"""

import functools
import json
import marshal
import sys
import time
from collections.abc import Callable
from typing import Any, Protocol

from serving import serve

WITHOUT_PHONE = ("CreditCard", "Email", "Iban", "Ip", "UsSsn")


def as_text(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(data)


class Scanner(Protocol):
    def prepare(self, data: Any) -> Callable[[], Any]:
        """The work to be timed, which returns the findings."""

    def hide(self, text: str, findings: Any) -> str: ...


class Toolveto:
    def __init__(self, group: str) -> None:
        from toolveto import Guard

        self._guard = Guard.from_dict({"rules": [{"kind": "dlp", "scope": "*", "detect": [group]}]})

    def prepare(self, data: Any) -> Callable[[], Any]:
        from toolveto import Call, Result

        # A fresh copy, since Python remembers the hash of a string that it has seen.
        result = Result(marshal.loads(marshal.dumps(data)))
        decision = self._guard.admit(Call("read", session="s"))
        return lambda: self._guard.finish(decision, result)

    def hide(self, text: str, findings: Any) -> str:
        if findings.error:
            raise RuntimeError(findings.error.message)
        return as_text(findings.data)


class Presidio:
    """The recognisers alone: no language model, no context scoring and no threshold."""

    def __init__(self, *names: str) -> None:
        import tldextract
        from presidio_analyzer import predefined_recognizers

        # Its check of a domain would otherwise fetch the list of public suffixes.
        tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
        self._recognisers = [getattr(predefined_recognizers, f"{n}Recognizer")() for n in names]

    def prepare(self, data: Any) -> Callable[[], Any]:
        text = as_text(data)
        return lambda: [
            hit
            for recogniser in self._recognisers
            for hit in recogniser.analyze(text, recogniser.supported_entities, None)
        ]

    def hide(self, text: str, findings: Any) -> str:
        characters = list(text)
        for hit in findings:
            characters[hit.start : hit.end] = "*" * (hit.end - hit.start)
        return "".join(characters)


class DetectSecrets:
    """Its default plugins, called directly: no file, no filters and no checks over the network."""

    def __init__(self) -> None:
        from detect_secrets.settings import default_settings, get_plugins

        with default_settings():
            self._plugins = get_plugins()

    def prepare(self, data: Any) -> Callable[[], Any]:
        text = as_text(data)
        return lambda: [
            secret
            for number, line in enumerate(text.split("\n"))
            if line
            for plugin in self._plugins
            for secret in plugin.analyze_line("result", line, number)
        ]

    def hide(self, text: str, findings: Any) -> str:
        lines = text.split("\n")
        for secret in findings:
            lines[secret.line_number] = lines[secret.line_number].replace(secret.secret_value, "*")
        return "\n".join(lines)


SCANNERS: dict[str, Callable[[], Scanner]] = {
    "toolveto, pii": functools.partial(Toolveto, "pii"),
    "toolveto, secrets": functools.partial(Toolveto, "secrets"),
    "Presidio": functools.partial(Presidio, *WITHOUT_PHONE, "Phone"),
    "Presidio, no phone": functools.partial(Presidio, *WITHOUT_PHONE),
    "detect-secrets": DetectSecrets,
}


class Worker:
    def __init__(self, name: str) -> None:
        self._scanner = SCANNERS[name]()

    def scan(self, data: Any, planted: str, at_least: float) -> tuple[float, int]:
        """The mean seconds of scans that fill `at_least`, and how often `planted` is left."""
        times: list[float] = []
        while not times or sum(times) < at_least:
            work = self._scanner.prepare(data)
            start = time.perf_counter()
            findings = work()
            times.append(time.perf_counter() - start)
        return sum(times) / len(times), self._scanner.hide(as_text(data), findings).count(planted)

    def count_found(self, cases: list[tuple[str, str]]) -> int:
        """How many of the values no longer stand whole in their texts."""
        return sum(self.scan(text, value, 0)[1] == 0 for text, value in cases)


if __name__ == "__main__":
    serve(Worker(sys.argv[1]))
