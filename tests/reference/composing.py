"""What the docs say of `extends`, `include`, values and exceptions, done naively on plain data."""

from datetime import datetime


def layers_of(files, name):
    """The layers of a file, the lowest first. Each is a policy with nothing left to look up."""
    bases = {}
    for base in files[name].get("extends", []):
        bases |= {layer["name"]: layer for layer in layers_of(files, base)}
    file, values = files[name], {}
    included = [files[each] for each in file.get("include", [])]
    for each in (*bases.values(), *included, file):
        values |= {key: fill(value, values) for key, value in each.get("values", {}).items()}
    rules = [
        rule | {"exceptions": _exceptions_to(rule, file, values)}
        for each in included
        for rule in each["rules"]
        if rule["id"] not in file.get("disable", [])
    ]
    own = {key: values[key] for each in (*included, file) for key in each.get("values", {})}
    layer = fill({"default": "allow", **file, "rules": rules + file["rules"], "values": {}}, values)
    return [*bases.values(), layer | {"name": name, "bases": list(bases), "values": own}]


def fill(written, values):
    if isinstance(written, dict):
        if list(written) == ["ref"]:
            return values[written["ref"]]
        return {key: fill(item, values) for key, item in written.items()}
    if not isinstance(written, list):
        return written
    filled = [(item, fill(item, values)) for item in written]
    return [each for old, new in filled for each in (new if type(old) is not type(new) else [new])]


def _exceptions_to(rule, file, values):
    return [
        fill(each, values) | {"ends": datetime.fromisoformat(each.get("until", "9999-01-01"))}
        for each in file.get("exceptions", [])
        if each["rule"] == rule["id"]
    ]
