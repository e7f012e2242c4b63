"""From the shapes of a latent attention to its launch."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubinet._ops.latent_attention.plan import plan

from .planning import SM_COUNTS, array, assert_launchable, call_of, facts_of


@pytest.fixture(scope="module")
def variant(variants_in):
    (only,) = variants_in("sm_90a", {"latent_attention": [{}]})
    return only


def launch_of(variant, heads, queries, *, batch=4, form="fixed", sm_count=132, pages=99, **options):
    rows = (batch * queries,) if form == "packed" else (batch, queries)
    arrays = {
        "q_latent": array("bf16", *rows, heads, 512),
        "q_rope": array("bf16", *rows, heads, 64),
        "latent_cache": array("bf16", pages, 64, 512),
        "rope_cache": array("bf16", pages, 64, 64),
        "seq_lens": array("int32", batch),
        "page_table": array("int32", batch, 32),
        "cu_q_lens": array("int32", batch + 1) if form == "packed" else None,
        "token_indices": array("int32", batch * queries, 2048) if form == "sparse" else None,
    }
    call = call_of("latent_attention", **arrays, scale=0.1, **options)
    return plan(call, facts_of(variant), sm_count)


SHAPES = {
    "heads": st.integers(1, 256),
    "queries": st.integers(1, 200),
    "batch": st.integers(1, 2**12),
    "form": st.sampled_from(["fixed", "packed", "sparse"]),
}


@given(
    **SHAPES,
    pages=st.integers(1, 2**33),
    sm_count=st.sampled_from(SM_COUNTS),
    batch_invariant=st.booleans(),
)
def test_any_call_is_launchable_and_its_slots_fit(variant, **shapes):
    launch = launch_of(variant, **shapes)
    assert_launchable(launch, variant)
    facts, values = facts_of(variant)[launch.kernel], launch.values
    ranges, teams = launch.grid
    assert ranges >= 2 and teams <= facts["max_teams"] and ranges * teams <= facts["max_blocks"]
    assert values["invariant_splits"] <= facts["max_invariant_splits"]
    slots = 2 * ranges * teams * max(values["invariant_splits"], 1)
    slot_bytes = values["slot_rows"] * facts["slot_row_bytes"]
    assert facts["scratch_header_bytes"] + slots * slot_bytes <= launch.scratch_bytes
    rows = shapes["heads"] * (1 if shapes["form"] == "sparse" else shapes["queries"])
    assert values["slot_rows"] >= min(rows, facts["rows"])


@given(**SHAPES)
def test_with_batch_invariant_the_splits_depend_on_the_heads_alone(variant, heads, **shapes):
    alone = launch_of(variant, heads, 1, batch=1, batch_invariant=True)
    among_others = launch_of(variant, heads, **shapes, batch_invariant=True)
    assert among_others.kernel == alone.kernel
    assert among_others.values["invariant_splits"] == alone.values["invariant_splits"] > 0


@pytest.mark.parametrize(
    ("heads", "queries", "form", "kernel", "grid"),
    [
        (8, 2, "fixed", "latent_16", (132, 1)),
        (16, 2, "fixed", "latent_32", (132, 1)),
        (16, 2, "packed", "latent_32", (132, 1)),
        (16, 4, "sparse", "latent_16", (132, 1)),
        (33, 1, "fixed", "latent_64", (132, 1)),
        (128, 2, "fixed", "latent_64_pairs", (33, 4)),
        (128, 2, "packed", "latent_64_pairs", (66, 2)),
        (128, 64, "sparse", "latent_64_pairs", (64, 2)),  # 64 ranges split no query
    ],
)
def test_the_lowest_tile_is_taken_and_every_team_has_work(
    variant, heads, queries, form, kernel, grid
):
    launch = launch_of(variant, heads, queries, form=form)
    assert (launch.kernel, launch.grid) == (kernel, grid)


@pytest.mark.parametrize(("form", "box_tokens"), [("fixed", 64), ("sparse", 0)])
def test_tma_loads_pages_but_not_sparse_tokens(variant, form, box_tokens):
    launch = launch_of(variant, 128, 1, form=form)
    assert launch.values["box_tokens"] == box_tokens
    assert all((tiling is not None) == bool(box_tokens) for tiling in launch.tensor_maps.values())


@pytest.mark.parametrize(("batch", "ranges"), [(128, 64), (64, 64), (130, 65), (127, 66), (32, 66)])
def test_a_few_sms_stay_idle_if_equal_sequences_are_then_not_split(variant, batch, ranges):
    assert launch_of(variant, 128, 1, batch=batch).grid == (ranges, 2)
