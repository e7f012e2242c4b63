"""Small cases that together use every feature of a variant."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .cases import INT32_MAX, Case, make_call
from .reference import Call

# Empty, one token, around the edge of a tile, and long enough to be split among blocks.
LENGTHS = (77, 0, 1, 16, 33, 400)
ODD_PAGE_SIZE = 24  # for the variant that takes any


def plain_case(axes: Mapping[str, Any], lengths: tuple[int, ...] = LENGTHS) -> Case:
    """The simplest case that runs on the variant; with beams, `lengths` are the requests'."""
    page_size = axes["page_size"]
    case = Case(
        lengths=lengths,
        head_dim=axes["head_dim"],
        page_size={"contiguous": None, "any": ODD_PAGE_SIZE}.get(page_size, page_size),
        dtype=axes["dtype"],
        cache_dtype=axes["cache_dtype"],
        scales=None if axes["cache_dtype"] == "same" else "host",
    )
    if axes["mode"] == "beam":
        return with_beams(case, 2)
    return replace(case, q_len=2) if axes["mode"] == "draft" else case


def with_beams(case: Case, beams: int) -> Case:
    requests = case.lengths[:: case.beams]
    lengths = tuple(length for length in requests for _ in range(beams))
    return replace(case, lengths=lengths, beams=beams, shared_context=True)


def feature_cases(axes: Mapping[str, Any]) -> dict[str, Case]:
    plain = plain_case(axes)
    # Under rotation every draft needs a position, so no sequence is shorter than its drafts.
    appending = replace(plain_case(axes, (77, 0, 2, 16, 33, 200)), append=True)
    cases = {
        "plain": plain,
        "no LSE": replace(plain, lse=False),
        "16 heads a group": replace(plain, q_heads=16, kv_heads=1, scale=0.05),
        "37 heads a group": replace(plain, q_heads=37, kv_heads=1),
        "window and left padding": replace(
            plain, window=50, starts=tuple(length // 2 for length in plain.lengths)
        ),
        "sinks and softcap": replace(plain, sinks=True, softcap=2.0),
        "device scales and e4m3 output": replace(plain, scales="per_head", fp8_out=True),
        "batch invariance": replace(plain, batch_invariant=True),
        "append": appending,
        "rotation": replace(appending, rotary_dim=plain.head_dim),
        "rotation and device scales": replace(appending, rotary_dim=16, scales="device"),
        "partial interleaved rotation": replace(
            appending,
            rotary_dim=plain.head_dim // 2 - 2,
            rope_interleaved=True,
            rope_in_fp32=False,
            given_positions=True,
        ),
    }
    cases["batch invariance of a large group, with rotation"] = replace(
        cases["rotation"], q_heads=37, kv_heads=1, batch_invariant=True
    )
    if plain.page_size:
        cases["masked pages and a V table"] = replace(plain, masked_pages=True, v_page_table=True)
    if axes["mode"] == "draft":
        ragged = replace(appending, q_len=40, draft_counts=(40, 0, 1, 0, 7, 3))
        cases["ragged drafts"] = replace(ragged, append=False)
        cases["trees without an append"] = replace(ragged, append=False, mask="tree", window=9)
        cases["trees"] = replace(ragged, mask="tree", window=9, rotary_dim=plain.head_dim)
    if axes["mode"] == "beam":
        cases["five beams"] = with_beams(plain_case(axes, (77, 0, 1)), 5)
        cases["no shared context"] = replace(plain, shared_context=False)
    return {label: replace(case, seed=seed) for seed, (label, case) in enumerate(cases.items())}


def invalid_call(axes: Mapping[str, Any]) -> Call:
    """A batch in which some sequences point outside the table, the pool or the beams."""
    call = make_call(replace(plain_case(axes, (40, 50, 60, 70)), shared_context=False))
    first_rows = np.arange(0, len(call.seq_lens), len(call.seq_lens) // 4)
    call.seq_lens[first_rows[0]] = INT32_MAX
    if call.page_table is not None:
        call.page_table[first_rows[1], 0] = len(call.k_cache)
    if call.cache_indirection is not None:
        call.cache_indirection[2, 1, 30] = call.cache_indirection.shape[1]
    return call
