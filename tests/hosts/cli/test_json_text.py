import json
from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from toolveto_common import json_text

KEYS = st.text(max_size=3) | st.integers() | st.none()
VALUES = st.recursive(
    st.none()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=3)
    | st.sampled_from(["é" * 40_000, [0] * 3000, dict.fromkeys(range(3000))]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@given(VALUES)
def test_writing_in_steps_gives_what_one_step_would(value):
    assert json_text.dump(value) == json.dumps(value)
    assert json_text.dump_readable(value) == json.dumps(value, ensure_ascii=False)


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,20})\.[0-9]{1,20}([eE]-?[0-9]{1,3})?", fullmatch=True))
def test_an_exact_number_keeps_its_value(digits):
    written = json_text.dump(json_text.parse(f'{{"a": [{digits}]}}', exact=True))
    assert json.loads(written, parse_float=Decimal) == {"a": [Decimal(digits)]}


def test_a_number_that_a_double_holds_is_a_plain_float():
    numbers = json_text.parse("[0.1, 1.10, 1e2, 0.30000000000000004]", exact=True)
    assert set(map(type, numbers)) == {float}
