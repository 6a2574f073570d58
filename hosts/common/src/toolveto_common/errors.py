"""The error that a user can fix."""

import importlib

from toolveto import ToolvetoError


class InputError(ToolvetoError):
    """A file or an argument cannot be used. The message has the place, the cause and the fix."""


def require_oauth_extra(purpose: str, *modules: str) -> None:
    """Refuse, with the command that installs them, unless these modules can be imported."""
    try:
        for module in modules:
            importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs the oauth extra. In toolveto's source, run `pip install '.[oauth]'`."
        ) from None
