"""The rule kind `clearance`: a tool needs a level, which a service knows for each person."""

import functools
import json
from urllib.parse import urlencode
from urllib.request import urlopen

import attrs

import toolveto


@toolveto.kind("clearance", blocking=True)
@attrs.frozen
class Clearance:
    url: str
    level: int
    cache_seconds: int = attrs.field(default=60, validator=attrs.validators.gt(0))

    @toolveto.hookimpl
    def pre_tool(self, call: toolveto.Call, ctx: toolveto.Context) -> toolveto.Deny | None:
        period = ctx.clock() // self.cache_seconds
        if not call.user or _level_of(self.url, call.user, period) < self.level:
            return toolveto.Deny(f"This needs clearance {self.level}.")
        return None


@functools.lru_cache(maxsize=1024)
def _level_of(url: str, user: str, period: float) -> int:
    """A person's level. `period` is part of the cache's key, so an answer expires with it."""
    try:
        with urlopen(f"{url}?{urlencode({'user': user})}", timeout=2) as response:
            return int(json.load(response)["level"])
    except OSError as error:
        raise toolveto.PluginError(f"the clearance service is down ({error})") from error
