"""Changing JSON so that it is still JSON. Changed bytes seldom get past the parser."""

import json
import random

_ODD_VALUES = json.dumps(
    [
        *(None, True, False, 0, -1, 1.5, 10**400, float("nan"), float("inf")),
        *("", " ", "a", "*", "\0", "\ud800", "{", "[1]", [], {}, [None], [[]], [{}], {"a": None}),
    ]
)


def mutate_json(data, seed, words, mutate_bytes):
    """The data with one value set or removed, in its first JSON object. None if it has none."""
    head, brace, rest = data.partition(b"{")
    try:
        text = (brace + rest).decode()
        document, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None
    chance = random.Random(seed)
    places = list(_places(document))
    if not places:
        return None
    container, key = chance.choice(places)
    word = chance.choice(words).decode(errors="replace")
    old, roll = container[key], chance.random()
    if roll < 0.1:
        del container[key]
    elif roll < 0.4 and isinstance(old, str):
        changed = mutate_bytes(old.encode(errors="replace"), len(old) + 16)
        container[key] = changed.decode(errors="replace")
    else:
        if roll > 0.8 and isinstance(container, dict):
            key = word
        other, other_key = chance.choice(places)
        odd = chance.choice(json.loads(_ODD_VALUES))
        copied = json.loads(json.dumps(other[other_key]))
        container[key] = chance.choice([odd, odd, odd, word, copied, [old], {word: old}])
    return head + (json.dumps(document, separators=(",", ":")) + text[end:]).encode()


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
