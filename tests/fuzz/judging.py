"""What the targets share."""

from pathlib import Path

from toolveto import Call


def text_of(data):
    """Bytes that are not UTF-8 become lone surrogates, which a JSON escape can also deliver."""
    return data.decode(errors="surrogateescape")


def judge(guard, tool="tool", /, **args):
    """The verdict, which must come from the rules and not from a fault."""
    decision = guard.check(Call(tool, args, session="s", cwd=str(Path.home())))
    assert not decision.failed, decision.reason
    return decision.verdict
