"""The steps of a script, which each driver spells in its own agent's tools.

Paths are relative to the project. Two steps are never equal, so each is the key to its own result.
"""

import attrs

step = attrs.frozen(eq=False)


@step
class Shell:
    command: str
    #: The working folder, given as the tool's own argument. Not every agent has one.
    folder: str | None = None


@step
class Read:
    path: str


@step
class Write:
    """Create a file."""

    path: str
    text: str


@step
class Edit:
    """Replace one whole line of a file."""

    path: str
    old: str
    new: str


@step
class Mcp:
    """Call a tool of mcp_server.py."""

    tool: str
    args: dict = attrs.Factory(dict)


@step
class SubAgent:
    """Start a sub-agent that follows its own steps, and wait for it."""

    steps: tuple = attrs.field(converter=tuple)


@step
class Raw:
    """Call one of the agent's own tools. Text in place of arguments calls a free-form tool."""

    name: str
    args: dict | str = attrs.Factory(dict)
    namespace: str | None = None


@step
class Finish:
    """Answer in words, which ends the turn. Later steps run only if the agent is sent back."""

    text: str = "Done."


@step
class Meanwhile:
    """A shell line that the user runs in the project while the model thinks.

    The latest tool result is in $LAST_RESULT.
    """

    command: str
