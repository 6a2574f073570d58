"""Ready-made policies, each named `toolveto:NAME` in `include` or after `-p`."""

from pathlib import Path

__all__: list[str] = []

CODING_AGENT = Path(__file__).with_name("coding-agent.toml")
OPERATIONS = Path(__file__).with_name("operations.toml")
SAFE_COMMANDS = Path(__file__).with_name("safe-commands.toml")
USER = Path(__file__).with_name("user.toml")
