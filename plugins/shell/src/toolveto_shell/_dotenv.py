"""Several programs are called `dotenv`, and Node's reads its words in a way of its own."""

from __future__ import annotations

from toolveto_shell._bash.words import Word


def as_node_reads(words: list[Word]) -> tuple[bool, list[Word]]:
    """Whether these arguments print a variable, and the command that they name.

    Until `--`, it takes flags from anywhere, and each takes the next word unless that is a flag.
    """
    prints = wants_value = False
    is_pythons = any(word.text == "run" for word in words[:3])
    command: list[Word] = []
    for at, word in enumerate(words):
        if word.text == "--":
            return prints, command + words[at + 1 :]
        name, equals, _ = word.text.partition("=")
        if name.startswith("--"):
            prints |= name == "--p"
            wants_value = not (equals or name.startswith("--no-"))
        elif name.startswith("-"):
            prints |= "p" in name and not (is_pythons and _belongs_to_the_command(words, at))
            wants_value = not equals and name[1:].isalpha()
        elif wants_value:
            wants_value = False
        else:
            command.append(word)
    return prints, command


def _belongs_to_the_command(words: list[Word], at: int) -> bool:
    """As in `dotenv run flask run -p 5000`. Node's `-p` would need the name of a variable."""
    inline = words[at].text.partition("=")[2]
    value = inline or "".join(word.text for word in words[at + 1 : at + 2])
    is_hidden = any(word.computed or word.glob for word in words[at : at + 2])
    return not (is_hidden or (value.isidentifier() and (value.isupper() or "_" in value)))
