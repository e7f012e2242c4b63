"""A recording gives what its function gives, and the function runs only where a branch differs."""

from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubinet._calls.tracing import (
    Specialised,
    ceil_div,
    fixed,
    maximum,
    minimum,
    tabulated,
    untraced,
    where,
)


class Pair(NamedTuple):
    first: object
    second: object


def arithmetic(sizes, name):
    a, b = sizes[0], sizes[-1]
    shared = a * b - 3 * a + (7 - b)
    quotient, remainder = untraced(divmod)(shared, maximum(b, 1))
    if a % 3 == 0 and b:
        return Pair(ceil_div(a, b), (name, 100 // b, 100 % b))
    lowest_bit = (a & -a) | (1 << minimum(maximum(b, 0), 8))
    return Pair(where(shared >= a, quotient, remainder + 0), (lowest_bit, shared * 1, 0.5))


@given(
    st.lists(
        st.tuples(st.lists(st.integers(-9, 9), min_size=1, max_size=3), st.sampled_from("'\"\n")),
        max_size=30,
    )
)
def test_any_calls_give_the_functions_own_results(calls):
    specialised = Specialised(arithmetic)
    for sizes, name in calls:
        result = specialised(tuple(sizes), name)
        assert result == arithmetic(sizes, name) and type(result) is Pair


def test_only_a_new_branch_or_a_new_fixed_value_runs_the_function():
    runs = []

    def plan(heads, batch):
        runs.append(heads)
        return fixed(heads) * minimum(batch, 50) + (1 if batch > 100 else 0)

    specialised = Specialised(plan)
    assert [specialised(8, batch) for batch in range(200)][::99] == [0, 400, 401]
    assert len(runs) == 2
    assert specialised(4, 3) == 12 and len(runs) == 3


def test_a_check_that_passed_when_it_was_recorded_still_refuses():
    def checked(size):
        if size % 8:
            raise ValueError(f"{size} of {[size]} is odd")
        return (size,)

    specialised = Specialised(checked)
    assert specialised(16) == (16,)
    with pytest.raises(ValueError, match=r"^17 of \[17\] is odd"):
        specialised(17)


def test_a_tabulated_function_runs_once_for_the_same_arguments_traced_or_not():
    runs = []

    @tabulated
    def search(size):
        runs.append(size)
        return size.bit_length()

    specialised = Specialised(lambda size: (search(size // 8),))
    assert [specialised(size) for size in (8, 9, 64)] == [(1,), (1,), (4,)]
    assert search(8) == 4 and runs == [1, 8]
    with pytest.raises(TypeError, match="unhashable"):
        search([])
