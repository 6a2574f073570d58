"""The contract check for a detector, which works under any test runner."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from toolveto import PluginError
from toolveto.testing import ContractError
from toolveto_dlp._detectors import choose, plugin_finder
from toolveto_dlp._scanner import Scanner

__all__ = ["check_detector"]

_ODD_TEXTS = ("", " ", "'\"\\", "a\x00\n", "é\U0001f600", "\ud800", "x" * 5000, "9" * 5000)


def check_detector(
    detector: Any, *, hits: Mapping[str, Sequence[str]], misses: Iterable[str] = ()
) -> None:
    """Check a detector, given as its name in `detect`, its function or its Regex.

    `hits` maps each example text to the values that should be found in it, in order. Nothing
    should be found in `misses`. Raises ContractError with every check that fails.
    """
    if isinstance(misses, str) or any(isinstance(each, str) for each in hits.values()):
        raise TypeError("misses, and each value of hits, must be a list of texts. Put it in [].")
    is_name = isinstance(detector, str)
    name = detector if is_name else getattr(detector, "__name__", "regex").strip("<>")[:39]
    try:
        chosen = choose([name]) if is_name else ([], [plugin_finder(name, detector)])
    except (ValueError, PluginError) as error:
        raise ContractError(f"the detector {name!r}", {"loads": str(error)}) from error
    scanner = Scanner(*chosen, (), ())
    examples = {**hits, **dict.fromkeys(misses, ())}

    def found(text: str) -> list[str]:
        return [text[start:end] for start, _, end, _ in scanner.scan_one(text)]

    def compare(text: str, expected: list[str]) -> Iterator[str]:
        if (actual := found(text)) != expected:
            yield f"in {text!r} it found {actual!r}, not {expected!r}"

    def fits_the_examples() -> Iterator[str]:
        if not any(examples.values()):
            yield "hits is empty. Give a text, with the values to find in it"
        for text, values in examples.items():
            yield from compare(text, list(values))

    def finds_every_hit() -> Iterator[str]:
        # Stopping at the first hit fails here, and so does counting bytes instead of characters.
        for text in hits:
            yield from compare(f"é\U0001f600\n{text}\n\n{text}", found(text) * 2)

    def takes_odd_texts() -> Iterator[str]:
        cut_short = (text[:end] for text in hits for end in range(min(len(text), 200)))
        for text in (*_ODD_TEXTS, *cut_short):
            try:
                found(text)
            except PluginError as error:
                yield f"on {text[:60]!r}, {error}"

    def is_repeatable() -> Iterator[str]:
        for text in examples:
            unseen = f"{text}\n"
            yield from compare(unseen, found(unseen))

    checks = (fits_the_examples, finds_every_hit, takes_odd_texts, is_repeatable)
    if failures := {each.__name__: cause for each in checks if (cause := _first_fault(each))}:
        raise ContractError(f"the detector {name!r}", failures)


def _first_fault(check: Callable[[], Iterator[str]]) -> str | None:
    try:
        return next(check(), None)
    except PluginError as error:
        return str(error)
