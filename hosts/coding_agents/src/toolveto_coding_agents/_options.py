"""The hook's command line."""

from typing import NamedTuple


class Options(NamedTuple):
    host: str = ""
    #: The host's name for the event, for payloads that do not say or cannot be read.
    event: str | None = None
    policy: str | None = None
    #: The host's narrower events are hooked too, and will put an ask to the user.
    defers_asks: bool = False
    #: What is wrong with the line. The rest is still read, to fail in the host's own form.
    fault: str | None = None


def read_options(argv: list[str]) -> Options:
    options = Options()
    words = iter(argv)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in ("-p", "--policy"):
            options = options._replace(policy=value if equals else next(words, ""))
        elif flag == "--timeout":  # The client has read it.
            if not equals:
                next(words, None)
        elif word == "--defer-asks":
            options = options._replace(defers_asks=True)
        elif word.startswith("-") or options.event:
            options = options._replace(fault=f"the argument {word!r} is unknown. See --help.")
        elif options.host:
            options = options._replace(event=word)
        else:
            options = options._replace(host=word)
    return options
