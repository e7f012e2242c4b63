"""However the tokens are cut into ranges, those cover them, and the result is right."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubinet._calls.operation import OPERATIONS
from cubinet._ops.chunk_scan import ranges
from cubinet._ops.chunk_scan.ranges import Batch, Boundaries, choose_ranges

from .family import VARIANTS, Case, make_scan


@st.composite
def batches(draw):
    sequences, length = draw(st.integers(1, 300)), draw(st.integers(1, 40_000))
    is_packed = draw(st.booleans())
    return Batch(
        tokens=length if is_packed else sequences * length,
        sequences=sequences,
        is_packed=is_packed,
        in_place=draw(st.booleans()),
        is_invariant=draw(st.booleans()),
        head_groups=draw(st.integers(1, 200)),
        chunk_tokens=draw(st.sampled_from([32, 64])),
        sm_count=draw(st.sampled_from([1, 20, 132])),
        most_boundaries=draw(st.integers(0, 50)),
    )


@settings(max_examples=300)
@given(batches())
def test_every_range_has_tokens_and_every_token_a_range(batch):
    cut = choose_ranges(batch)
    end = cut.first_tokens + (cut.total - 1) * cut.tokens
    assert min(cut.first_tokens, cut.tokens) > 0
    assert end - cut.tokens < batch.tokens <= end or (cut.total, end) == (1, batch.tokens)
    if cut.boundaries is Boundaries.CUT_NOTHING and cut.total > 1:
        if batch.is_packed:
            assert batch.is_invariant  # where the kernel moves the ends
        else:
            assert cut.first_tokens % batch.length == 0 == cut.tokens % batch.length
    if cut.boundaries is Boundaries.RECOMPUTED:
        assert batch.sequences == 1 or not batch.in_place
        if batch.is_invariant:
            assert not batch.is_packed
            assert batch.sequences == 1 or batch.length % batch.chunk_tokens == 0
    if cut.boundaries in (Boundaries.PASSED, Boundaries.RELAYED):
        assert cut.total - 1 <= batch.most_boundaries and not batch.is_invariant


def test_many_short_sequences_are_cut_about_evenly():
    cut = choose_ranges(Batch(2048, 16, True, False, False, 40, 64, 132, 9))
    assert cut.total == 3 and cut.first_tokens - cut.tokens <= 2 * 64


def test_the_range_that_stores_the_final_state_is_the_shortest():
    cut = choose_ranges(Batch(512, 1, False, True, False, 40, 64, 132, 9))
    assert cut == (3, 256, 192, Boundaries.RECOMPUTED)


@pytest.mark.parametrize(
    ("tokens", "head_groups", "boundaries"),
    [
        (1000, 40, Boundaries.RECOMPUTED),
        (9000, 40, Boundaries.RELAYED),
        (30_000, 2, Boundaries.PASSED),
    ],
)
def test_a_relay_is_for_long_ranges_but_not_for_many(tokens, head_groups, boundaries):
    cut = choose_ranges(Batch(tokens, 1, False, True, False, head_groups, 64, 132, 99))
    assert cut.boundaries is boundaries


@pytest.fixture(
    params=["_REREADING_COST", "_RELAY_COST", "_PASSING_COST"],
    ids=["recomputed", "relayed", "passed"],
)
def check(request, monkeypatch):
    """Checks a scan with one kind of boundary made the cheapest."""
    from .device import check

    def forget():
        ranges._best_way.cache_clear()
        OPERATIONS["chunk_scan"].forget_plans()

    monkeypatch.setattr(ranges, request.param, -1e6)
    forget()
    yield check
    forget()


@pytest.mark.gpu
@pytest.mark.parametrize("axes", VARIANTS["chunk_scan"], ids=lambda axes: str([*axes.values()]))
def test_every_variant_cuts_a_sequence_whose_slot_it_overwrites(check, scan, axes):
    check(scan, make_scan(Case((453,), pool="fp32", decay="weak", gate=True, **axes)))


@pytest.mark.gpu
@pytest.mark.sanitizer
@pytest.mark.parametrize(
    "case",
    [
        Case((130,), pool="bf16"),
        Case((512,), pool="fp32", has_initial=(False,)),
        Case((500,), pool="fp32", slots=(-1,)),
        Case((250,), packed=True, padding=(37, 230), pool="fp32"),
        Case((90,), packed=True, padding=(400, 3), pool="fp32"),
        Case((0,), packed=True, padding=(300, 200), pool="fp32"),
        Case((13, 0, 243, 0, 5, 200, 50), packed=True, initial="fp16", skip="head"),
        Case((170,) * 3, initial="fp32"),
        Case((170,) * 3, pool="fp32", has_initial=(True, False, True)),
        Case((64, 200, 56, 330, 2, 400), packed=True, pool="fp32", slots=(3, 1, 0, -1, 4, 2)),
    ],
    ids=lambda case: f"{case.lengths}{case.padding}",
)
def test_boundaries_anywhere_in_the_sequences(check, scan, case):
    call = make_scan(replace(case, decay="weak"))
    for _ in range(2):  # the second finds scratch memory as the first has left it
        check(scan, call)


@pytest.mark.gpu
def test_a_state_of_zeros_crosses_a_boundary(check, scan):
    call = make_scan(Case((400,), pool="fp32", has_initial=(False,)))
    call["x"][:, :300] = 0
    check(scan, call)
