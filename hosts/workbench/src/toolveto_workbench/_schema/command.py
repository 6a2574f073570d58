"""`toolveto schema`: print a JSON Schema of the policy file."""

import contextlib
import json
import sys

import click

from toolveto_common import output


@click.command()
def schema() -> None:
    """Print a JSON Schema of the policy file, for editors.

    It covers the kinds, ops, stores, approvers and packs that are installed now. Save it, and
    start the policy with the line `#:schema ./toolveto.schema.json`.
    """
    from toolveto_workbench._schema.policy import policy_schema

    # Every plugin is imported, and what one prints must not end up in the file.
    with contextlib.redirect_stdout(sys.stderr):
        document = policy_schema(lambda problem: output.say(f"Left out: {problem}"))
    output.write(json.dumps(document, indent=2) + "\n")
