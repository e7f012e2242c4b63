"""Latent attention beside the operations that write its cache and attend its prompts."""

from dataclasses import replace

import numpy as np
import pytest

import cubinet
from cubinet_build.harness.accuracy import worst_row_error
from tests.support.paths import ROOT
from tests.support.tensors import captured, to_device, to_host, torch

from ..device import allocate, finished, upload
from ..prefill_attention import family as prefill
from ..prefill_attention.verdict import assert_right as assert_right_prefill
from .family import FP8, Case, assert_right, make_call

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("variant", [{}, FP8], ids=str)
def test_a_graph_that_appends_and_attends(catalog, variant):
    """The scale is a power of two, so the real values round back to the stored ones."""
    call = make_call(Case((300,), q_len=2, **variant))
    call = replace(call, kv_scale=call.kv_scale and 2.0**-6)
    tokens = np.arange(300)
    slots = call.page_table[0, tokens // 64] * 64 + tokens % 64
    stored = (x[np.divmod(slots, 64)].astype(float) for x in (call.latent_cache, call.rope_cache))
    new = [to_device((x * (call.kv_scale or 1)).astype(call.out.dtype)) for x in stored]
    caches = allocate(call.latent_cache, len(call.latent_cache), 64, 576).split([512, 64], -1)
    arguments = upload(call) | {"latent_cache": caches[0], "rope_cache": caches[1]}
    slots, scales = to_device(slots), {"k_scale": call.kv_scale, "v_scale": call.kv_scale}
    with captured() as graph:
        cubinet.append_kv(*caches, *new, slots, **scales, catalog=catalog)
        cubinet.latent_attention(**arguments, catalog=catalog)
    graph.replay()
    assert_right(call, finished(call, arguments))


def test_the_examples_of_the_docs_agree_with_one_another(catalog, monkeypatch):
    monkeypatch.setattr(cubinet.Catalog, "open", lambda folder: catalog)
    torch.manual_seed(0)
    names, page = {}, (ROOT / "docs" / "latent.md").read_text(encoding="utf-8")
    exec("".join(block.split("```")[0] for block in page.split("```python")[1:]), names)

    def error(result, expected):
        return worst_row_error(to_host(result).ravel(), to_host(expected).ravel())

    assert error(names["from_fp8"], names["mixed"]) < 0.1  # e4m3 has three bits of mantissa
    assert error(names["sparse"][1], names["mixed"][1]) < 0.006  # the sequence has just 20 tokens
    # The prompt's last query is the step's, and each way rounds several times to bf16.
    assert error(names["chunk_out"][0, -1], names["out"][0]) < 0.015


def test_it_takes_turns_with_prefill_at_one_streams_scratch(catalog):
    prompt = prefill.make_call(prefill.Case((3000,), (3,), head_dim=192, value_dim=128))
    steps = [make_call(Case((3000, 30), heads=heads)) for heads in (16, 128)]
    turns = [(step, upload(step), upload(prompt)) for step in steps]
    for _, step_arguments, prompt_arguments in turns:
        cubinet.latent_attention(**step_arguments, catalog=catalog)
        cubinet.prefill_attention(**prompt_arguments, catalog=catalog)
    for step, step_arguments, prompt_arguments in turns:
        assert_right(step, finished(step, step_arguments))
        assert_right_prefill(prompt, finished(prompt, prompt_arguments))
