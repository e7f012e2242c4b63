"""However the line is cut into ranges, they cover it, and the result is right."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cubinet
from cubinet._scan import ranges
from cubinet._scan.ranges import Borders, Line, choose_ranges

from .family import VARIANTS, Case, make_scan


@st.composite
def lines(draw):
    sequences, length = draw(st.integers(1, 300)), draw(st.integers(1, 40_000))
    is_packed = draw(st.booleans())
    return Line(
        tokens=length if is_packed else sequences * length,
        sequences=sequences,
        is_packed=is_packed,
        in_place=draw(st.booleans()),
        teams=draw(st.integers(1, 200)),
        chunk_tokens=draw(st.sampled_from([32, 64])),
        sm_count=draw(st.sampled_from([1, 20, 132])),
        most_borders=draw(st.integers(0, 50)),
    )


@given(lines())
def test_every_range_has_tokens_and_every_token_a_range(line):
    cut = choose_ranges(line)
    end = cut.first_tokens + (cut.total - 1) * cut.tokens
    assert min(cut.first_tokens, cut.tokens) > 0
    assert end - cut.tokens < line.tokens <= end or (cut.total, end) == (1, line.tokens)
    if cut.borders is Borders.CUT_NOTHING and cut.total > 1:
        assert (
            not line.is_packed and cut.first_tokens % line.length == 0 == cut.tokens % line.length
        )
    if cut.borders is Borders.SKIMMED:
        assert line.sequences == 1 or not line.in_place
    if cut.borders is Borders.RELAYED:
        assert cut.total - 1 <= line.most_borders


def test_a_line_of_many_short_sequences_is_cut_about_evenly():
    cut = choose_ranges(Line(2048, 16, True, False, 40, 64, 132, 9))
    assert cut.total == 3 and cut.first_tokens - cut.tokens <= 2 * 64


@pytest.fixture(params=["_REREADING_COST", "_RELAY_COST"], ids=["skimmed", "relayed"])
def check(request, monkeypatch):
    """Checks a scan with one kind of border made the cheapest."""
    from .device import check

    monkeypatch.setattr(ranges, request.param, -1e6)
    cubinet.record().stop()  # forgets the plans
    yield check
    cubinet.record().stop()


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
    ],
    ids=lambda case: f"{case.lengths}{case.padding}",
)
def test_borders_anywhere_in_the_sequences(check, scan, case):
    call = make_scan(replace(case, decay="weak"))
    for _ in range(2):  # the second finds scratch memory as the first has left it
        check(scan, call)
