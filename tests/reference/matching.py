"""What the policy reference says of selectors, done naively: each test on each piece.

A call here is a plain dict of `tool`, `aliases`, `args`, `user` and `session`.
"""

import fnmatch
import re

NO, MAYBE, YES = 0, 1, 2


def listed(value):
    return value if isinstance(value, list) else [value]


def in_scope(selector, call):
    for pattern in listed(selector["scope"]):
        for name in (call["tool"], *call["aliases"]):
            if name == pattern or (pattern.endswith("*") and name.startswith(pattern[:-1])):
                return True
    return False


def restricts(selector, call):
    """NO, MAYBE or YES: whether any piece matches, and neither `unless` nor an exception has it."""
    answers, matcher = [_restricts(selector, call)], selector.get("matcher", [])
    live = [each for each in selector.get("exceptions", []) if in_scope(each, call)]
    excuses = [each.get("matcher", []) for each in live]
    if any(not each or not _restricts(selector | {"unless": each}, call) for each in excuses):
        return NO
    for path in paths_of(matcher) if live else ():
        pool = [
            tests
            for tests in (*excuses, selector.get("unless", []))
            if paths_of(tests) & paths_of(matcher) == {path}
            and all(_all_hold(tests, other, call) for other in paths_of(tests) - {path})
        ]
        left = (
            answer
            for piece in pieces(call, path)
            if (answer := judge(matcher, path, piece, call)) != YES
            or not any(judge(tests, path, piece, call) == YES for tests in pool)
        )
        answers.append(max(left, default=NO))
    return min(answers)


def _all_hold(tests, path, call):
    return {judge(tests, path, piece, call) for piece in pieces(call, path)} == {YES}


def _restricts(selector, call):
    if not in_scope(selector, call):
        return NO
    matcher, unless = selector.get("matcher", []), selector.get("unless", [])
    if not matcher and not unless:
        return YES

    def best(path, excusing):
        answers = [
            (judge(matcher, path, piece, call), excusing and judge(unless, path, piece, call))
            for piece in pieces(call, path)
        ]
        return max((match for match, excuse in answers if not match == excuse == YES), default=NO)

    match = min((best(path, False) for path in paths_of(matcher)), default=YES)
    others_hold = all(_all_hold(unless, p, call) for p in paths_of(unless) - paths_of(matcher))
    if not unless or not others_hold:
        return match
    shared = paths_of(unless) & paths_of(matcher)
    return min(match, max((best(path, True) for path in shared), default=NO))


def permit(selectors, call):
    """Whether the selectors, pooled, surely cover every piece."""
    selectors = [each for each in selectors if in_scope(each, call)]
    if any(not each.get("matcher") and not _is_excepted(each, call) for each in selectors):
        return True

    def cover_all(pool, path):
        found = pieces(call, path)
        return {any(_covers(each, call, path, piece) for each in pool) for piece in found} == {True}

    def pool_for(path):
        return [
            each
            for each in selectors
            if path in paths_of(each.get("matcher", []))
            and all(cover_all([each], other) for other in paths_of(each["matcher"]) - {path})
        ]

    paths = {path for each in selectors for path in paths_of(each.get("matcher", []))}
    return any(cover_all(pool_for(path), path) for path in paths)


def _is_excepted(selector, call):
    unless = selector.get("unless", [])
    return bool(unless) and all(
        any(judge(unless, path, piece, call) for piece in pieces(call, path))
        for path in paths_of(unless)
    )


def _covers(selector, call, path, piece):
    matcher, unless = selector["matcher"], selector.get("unless", [])
    if _is_excepted(selector, call):
        if not paths_of(unless) & paths_of(matcher):
            return False
        if path in paths_of(unless) and judge(unless, path, piece, call):
            return False
    return judge(matcher, path, piece, call) == YES


def path_of(test):
    return test.get("param_path") or test["call_path"]


def paths_of(tests):
    return {path_of(test) for test in tests}


def pieces(call, path):
    if path == "user":
        return [call["user"]] if call["user"] else []
    return listed(call["args"].get(path, []))


def judge(tests, path, piece, call):
    """False beats opaque, which beats true."""
    return min(_judge_one(test, piece, call) for test in tests if path_of(test) == path)


def _judge_one(test, piece, call):
    value = call["user"] if "value_from" in test else test["value"]
    if value is None or (isinstance(piece, dict) and test["op"] != "equals"):
        return MAYBE
    text, op = str(piece), test["op"]
    if op in ("gt", "le"):
        return YES * ((int(text) > value) == (op == "gt")) if text.isdigit() else MAYBE
    checks = {
        "equals": lambda: text in map(str, listed(value)),
        "contains": lambda: value in text,
        "regex": lambda: re.search(value.replace("$", r"\Z"), text) is not None,
        "glob": lambda: fnmatch.fnmatchcase(text, value),
    }
    return YES * checks[op]()
