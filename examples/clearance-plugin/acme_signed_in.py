"""The rule kind `signed-in`: a tool needs a known user."""

import toolveto


@toolveto.hookimpl
def pre_tool(call: toolveto.Call) -> toolveto.Deny | None:
    if not call.user:
        return toolveto.Deny("Sign in first.")
    return None
