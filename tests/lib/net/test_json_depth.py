"""The depth check agrees with the plain recursive definition, and needs no recursion itself."""

from hypothesis import given, seed
from hypothesis import strategies as st

from services.lib.net.json_depth import is_deeper_than

values = st.recursive(
    st.none() | st.integers() | st.text("[{x", max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=20,
)


def depth(value):
    if isinstance(value, dict):
        return depth(list(value.values()))
    return 1 + max(map(depth, value), default=0) if isinstance(value, list | tuple) else 0


@seed(1)
@given(values)
def test_the_check_is_exact(value):
    for levels in range(depth(value) + 2):
        assert is_deeper_than(value, levels) == (depth(value) > levels)


def test_a_value_past_the_recursion_limit_is_measured():
    value = []
    for _ in range(10_000):
        value = [value]
    assert is_deeper_than(value, 10_000)
    assert not is_deeper_than(value, 10_001)
