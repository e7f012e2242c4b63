"""A call takes the leanest kernel that offers all that it uses."""

import pytest

from .family import Case, make_call

APPEND = {"append": True, "rotary_dim": 64, "given_positions": True}


@pytest.fixture
def kernel_of(attend):
    return lambda **changes: attend.launched("plain", **changes).kernel


def arguments(lengths=(40,) * 6, **fields):
    return vars(make_call(Case(lengths, dtype="fp16", **fields)))


@pytest.mark.parametrize(
    ("fields", "kernel"),
    [
        ({}, "attend_plain"),
        ({"lse": False, "window": 9, "scales": "host", "v_page_table": True}, "attend_plain"),
        ({"q_heads": 16}, "attend_plain"),
        ({"append": True}, "attend_append"),
        (APPEND, "attend_append"),
        ({"batch_invariant": True}, "attend_invariant"),
        ({"batch_invariant": True, "lengths": (0,) * 3000}, "attend_invariant"),
        ({"batch_invariant": True, "append": True}, "attend_8"),
        ({"batch_invariant": True, "q_heads": 18}, "attend_16"),
        ({"q_heads": 18}, "attend_16"),
        ({"q_heads": 32}, "attend_16"),
        ({"q_heads": 34}, "attend_32"),
        ({"q_heads": 80}, "attend_32"),
        ({"q_heads": 80, **APPEND}, "attend_32"),
        ({"batch_invariant": True, "q_heads": 32}, "attend_16"),
        ({"batch_invariant": True, "q_heads": 34}, "attend_16"),
    ],
    ids=str,
)
def test_calls_without_options(kernel_of, fields, kernel):
    assert kernel_of(**arguments(**fields)) == kernel


@pytest.mark.parametrize("append", [{}, APPEND], ids=["plain", "append"])
@pytest.mark.parametrize(
    "option",
    [
        {"starts": (0,) * 6},
        {"sinks": True},
        {"softcap": 30.0},
        {"scales": "device"},
        {"fp8_out": True},
        {"batch_invariant": True, "sinks": True},
    ],
    ids=str,
)
def test_any_option_takes_the_general_kernel(kernel_of, option, append):
    assert kernel_of(**arguments(**option, **append)) == "attend_8"


def test_lengths_that_shared_memory_cannot_hold_take_the_general_kernel(kernel_of):
    assert kernel_of(**arguments((0,) * 3000)) == "attend_8"


@pytest.mark.parametrize(
    ("fields", "kernel"),
    [
        ({"q_len": 4}, "attend_16"),
        ({"q_len": 8}, "attend_32"),
        ({"q_len": 9}, "attend_tall"),
        ({"q_len": 2, "q_heads": 34}, "attend_tall"),
        ({"q_len": 9, "draft_counts": (1,) * 6}, "attend_tall"),
        ({"q_len": 40, "mask": "tree", "window": 9, "sinks": True}, "attend_tall"),
        ({"q_len": 40, "append": True}, "attend_tall"),
        ({"q_len": 40, "fp8_out": True}, "attend_32"),
        ({"q_len": 40, "batch_invariant": True}, "attend_tall"),
        ({"q_len": 2, "batch_invariant": True}, "attend_tall"),
        ({"q_len": 40, "batch_invariant": True, "fp8_out": True}, "attend_16"),
    ],
    ids=str,
)
def test_many_drafts_take_tall_tiles_unless_they_need_what_those_lack(kernel_of, fields, kernel):
    assert kernel_of(**arguments(**fields)) == kernel
