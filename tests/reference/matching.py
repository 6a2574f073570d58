"""What the policy reference says of selectors, done naively: each test on each piece.

A call here is a plain dict of `tool`, `aliases`, `args`, `user`, `session` and `context`.
One from a rule's history also has its `time`.
"""

import fnmatch
import re

from reference.localtime import Now, is_during, on_the_wall

NO, MAYBE, YES = 0, 1, 2


def listed(value):
    return value if isinstance(value, list) else [value]


def in_scope(selector, call):
    for pattern in listed(selector["scope"]):
        for name in (call["tool"], *call["aliases"]):
            if name == pattern or (pattern.endswith("*") and name.startswith(pattern[:-1])):
                return True
    return False


def ways(tests):
    """Each way in which tests can hold. An `any` stays only where its choices read one path."""
    found = [[]]
    for test in tests:
        by_path, others = {}, []
        for choice in _choices(test):
            inner = ways(choice)
            if len(inner) == 1 and len(paths_of(inner[0])) == 1:
                by_path.setdefault(path_of(inner[0][0]), []).append(inner[0])
            else:
                others += inner
        choices = [[{"any": same}] for same in by_path.values()] + others
        found = [way + choice for way in found for choice in choices or [[test]]]
    return found


def _choices(test):
    for choice in map(listed, test.get("any", [])):
        yield from _choices(choice[0]) if len(choice) == 1 and "any" in choice[0] else [choice]


def restricts(selector, call):
    """NO, MAYBE or YES: whether any piece matches, and neither `unless` nor an exception has it."""
    live = [each for each in selector.get("exceptions", []) if in_scope(each, call)]
    unlesses = [way for way in ways(selector.get("unless", [])) if way]
    excuses = [*unlesses, *(way for each in live for way in ways(each.get("matcher", [])))]

    def answer(matcher):
        apart = [each for each in unlesses if not paths_of(each) & paths_of(matcher)]
        if permit([{"scope": "*", "matcher": each} for each in apart], call):
            return NO
        return _restricts_unless({"scope": selector["scope"], "matcher": matcher}, excuses, call)

    return max(map(answer, ways(selector.get("matcher", []))))


def _restricts_unless(selector, excuses, call):
    answers, matcher = [_restricts(selector, call)], selector["matcher"]
    if any(not each or not _restricts(selector | {"unless": each}, call) for each in excuses):
        return NO
    answers += [_restricts(selector | {"unless": each}, call) for each in excuses]
    for path in paths_of(matcher):
        pool = [
            tests
            for tests in excuses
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
    selectors = [
        each | {"matcher": way}
        for each in selectors
        if in_scope(each, call)
        for way in ways(each.get("matcher", []))
    ]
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
    return any(_is_taken(unless, call) for unless in ways(selector.get("unless", [])))


def _is_taken(unless, call):
    return bool(unless) and all(
        any(judge(unless, path, piece, call) for piece in pieces(call, path))
        for path in paths_of(unless)
    )


def _covers(selector, call, path, piece):
    matcher = selector["matcher"]
    for unless in ways(selector.get("unless", [])):
        if _is_taken(unless, call):
            if not paths_of(unless) & paths_of(matcher):
                return False
            if path in paths_of(unless) and judge(unless, path, piece, call):
                return False
    return judge(matcher, path, piece, call) == YES


def path_of(test):
    if "any" in test:
        return path_of(test["any"][0][0])
    return test.get("param_path") or test["call_path"]


def paths_of(tests):
    return {path_of(test) for test in tests}


def pieces(call, path):
    if path == "time":
        return [call.get("time", Now.seconds)]
    if path == "user":
        return [call["user"]] if call["user"] else []
    return listed(call["args"].get(path, []))


def judge(tests, path, piece, call):
    """False beats opaque, which beats true."""
    return min(_judge_one(test, piece, call) for test in tests if path_of(test) == path)


def _judge_one(test, piece, call):
    if "any" in test:
        return max(min(_judge_one(each, piece, call) for each in way) for way in test["any"])
    value = call["user"] if "value_from" in test else test["value"]
    if value is None or (isinstance(piece, dict) and test["op"] != "equals"):
        return MAYBE
    text, op = str(piece), test["op"]
    if op in ("gt", "le"):
        return YES * ((int(text) > value) == (op == "gt")) if text.isdigit() else MAYBE
    checks = {
        "during": lambda: any(is_during(each, on_the_wall(piece, test)) for each in listed(value)),
        "equals": lambda: text in map(str, listed(value)),
        "contains": lambda: value in text,
        "regex": lambda: re.search(value.replace("$", r"\Z"), text) is not None,
        "glob": lambda: fnmatch.fnmatchcase(text, value),
    }
    return YES * checks[op]()
