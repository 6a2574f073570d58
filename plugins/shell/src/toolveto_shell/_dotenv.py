"""Several programs are called `dotenv`, and Node's reads its words in a way of its own."""

from __future__ import annotations

from toolveto_shell.bash.words import Word


def as_node_reads(words: list[Word]) -> tuple[bool, list[Word]]:
    """Whether these arguments print a variable, and the command that they name.

    Until `--`, it takes flags from anywhere, and each takes the next word unless that is a flag.
    """
    prints = wants_value = False
    command: list[Word] = []
    for at, word in enumerate(words):
        if word.text == "--":
            return prints, command + words[at + 1 :]
        name, equals, _ = word.text.partition("=")
        if name.startswith("--"):
            prints |= name == "--p"
            wants_value = not (equals or name.startswith("--no-"))
        elif name.startswith("-"):
            prints |= "p" in name
            wants_value = not equals and name[1:].isalpha()
        elif wants_value:
            wants_value = False
        else:
            command.append(word)
    return prints, command
