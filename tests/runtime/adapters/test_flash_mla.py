"""`flash_mla_with_kvcache` against float64."""

import inspect

import pytest

import cubinet

from .tensors import (
    LATENT,
    ROPE,
    Maker,
    assert_lse_near,
    assert_near,
    attention,
    band,
    by_sequence,
    exact,
    on_the_host,
    torch,
)

compat = pytest.importorskip("cubinet.compat")
decode = compat.flash_mla_with_kvcache

LENGTHS = [70, 0, 2, 128]
BATCH, PAGE, WIDTH, TOP_K = len(LENGTHS), 64, LATENT + ROPE, 80
E4M3 = torch.float8_e4m3fn


def make_call(device, q_len=1, heads=16, kv_heads=1, sparse=False, fp8=False, **options):
    """Lists among `options` become tensors."""
    make = Maker(device)
    call = {
        "q": make.normal(BATCH, q_len, heads, WIDTH),
        "k_cache": make.normal(2 * BATCH, PAGE, kv_heads, WIDTH),
        "block_table": make.table(BATCH, 2),
        "cache_seqlens": make.integers(LENGTHS),
        "head_dim_v": LATENT,
        "tile_scheduler_metadata": compat.get_mla_metadata()[0],
    }
    if sparse:
        slots = torch.randint(
            -99, 2 * BATCH * PAGE, (BATCH, q_len, TOP_K), generator=make.generator
        )
        slots[0, 0, :64] = slots[1, -1] = -1
        call["indices"] = slots.clamp(min=-1).int().to(device)
        call |= {"block_table": None, "cache_seqlens": None}
    if fp8:
        call["k_cache"] = call["k_cache"].to(E4M3)
        call["descale_k"] = torch.tensor([0.75], device=device)
    for name, value in options.items():
        call[name] = torch.tensor(value, device=device) if isinstance(value, list) else value
    if "topk_length" in call:
        call["topk_length"] = call["topk_length"].int()
    return call


def seen_by_row(call):
    """For each sequence, its keys [tokens, kv_heads, dim] and which of them each query sees."""
    cache, q_len = exact(call["k_cache"]) * float(call.get("descale_k", 1)), call["q"].shape[1]
    if "indices" not in call:
        for keys, length in zip(by_sequence(cache, call["block_table"]), LENGTHS, strict=True):
            yield keys[:length], band(q_len, length, right=0 if call.get("causal") else -1)
        return
    counts = call["topk_length"].tolist() if "topk_length" in call else [TOP_K] * BATCH
    for slots, count in zip(call["indices"].cpu().long(), counts, strict=True):
        chosen = slots[:, :count].flatten()
        own = torch.arange(q_len).repeat_interleave(count) == torch.arange(q_len)[:, None]
        yield cache.flatten(0, 1)[chosen], own & (chosen >= 0)


def check(call, out, lse):
    scale = call.get("softmax_scale", WIDTH**-0.5)
    results = [
        attention(q, keys, keys[..., :LATENT], visible, scale=scale)
        for q, (keys, visible) in zip(call["q"], seen_by_row(call), strict=True)
    ]
    exact_out, exact_lse = map(torch.stack, zip(*results, strict=True))
    exact_lse[exact_lse == -torch.inf] = torch.inf
    if "attn_sink" in call:
        exact_out /= 1 + (exact(call["attn_sink"]) - exact_lse).exp().nan_to_num(0)[..., None]
    assert_near(out, exact_out)
    assert_lse_near(lse, exact_lse.transpose(1, 2))
    assert out.is_contiguous() and lse.is_contiguous()


CASES = {
    "step": {},
    "scale": {"softmax_scale": 0.11, "heads": 3, "causal": True},
    "causal drafts": {"q_len": 3, "causal": True},
    "queries that see all": {"q_len": 3},
    "more rows than a model has heads": {"q_len": 2, "heads": 128},
    "two KV heads": {"q_len": 2, "heads": 6, "kv_heads": 2},
    "two KV heads, causal": {"q_len": 2, "heads": 6, "kv_heads": 2, "causal": True},
    "e4m3": {"fp8": True, "is_fp8_kvcache": True, "enable_batch_invariant": True},
    "sparse": {"q_len": 2, "sparse": True},
    "sparse with lengths": {"q_len": 2, "sparse": True, "topk_length": [70, 80, 0, 1]},
    "sinks": {"heads": 4, "sparse": True, "attn_sink": [4.0, -torch.inf, torch.inf, 0.5]},
}


@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_the_results_are_flash_mlas(catalog, device, options):
    call = make_call(device, **options)
    check(call, *decode(**call, catalog=catalog))


@pytest.mark.parametrize("case", ["causal drafts", "queries that see all", "two KV heads"])
def test_the_result_goes_to_out(catalog, device, case):
    call = make_call(device, **CASES[case])
    given = torch.full_like(call["q"][..., :LATENT], torch.nan).contiguous()
    out, lse = decode(**call, out=given, catalog=catalog)
    assert out is given
    check(call, out, lse)


def test_queries_with_any_strides(catalog, device):
    call = make_call(device, q_len=3)
    call["q"] = call["q"].permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0)
    for each in call, call | {"causal": True}:
        check(each, *decode(**each, catalog=catalog))


def test_the_old_interface_by_position(catalog, device):
    call = make_call(device, q_len=2, softmax_scale=0.05, causal=True)
    metadata, splits = compat.get_mla_metadata(call["cache_seqlens"], 2 * 16, 1)
    assert metadata.dtype == splits.dtype == torch.int32
    assert metadata.ndim == 2 and splits.shape == (BATCH + 1,)
    first_five = list(call.values())[:5]
    check(call, *decode(*first_five, metadata, splits, 0.05, True, catalog=catalog))


def test_the_positions_are_those_of_the_new_interface_and_of_vllms_copy():
    parameters = inspect.signature(decode).parameters.values()
    assert " ".join(p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD) == (
        "q k_cache block_table cache_seqlens head_dim_v tile_scheduler_metadata num_splits "
        "softmax_scale causal is_fp8_kvcache indices attn_sink extra_k_cache "
        "extra_indices_in_kvcache topk_length extra_topk_length out enable_batch_invariant"
    )
    metadata, splits = compat.get_mla_metadata()
    assert metadata == compat.FlashMLASchedMeta()
    assert metadata.tile_scheduler_metadata is None and splits is None


@pytest.mark.parametrize("case", ["queries that see all", "sparse with lengths"])
def test_it_compiles_into_one_graph(catalog, device, case):
    torch.compiler.reset()
    call = make_call(device, **CASES[case])
    compiled = torch.compile(decode, fullgraph=True, backend="aot_eager")
    check(call, *compiled(**call, catalog=catalog))


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype)


INDICES = zeros(BATCH, 1, 4, dtype=torch.int32)
SCALED_TOKENS = zeros(8, PAGE, 1, 656, dtype=torch.uint8)


@on_the_host
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extra_k_cache": zeros(1)}, "support extra_k_cache"),
        ({"extra_indices_in_kvcache": INDICES}, "support extra_indices_in_kvcache"),
        ({"extra_topk_length": INDICES}, "support extra_topk_length"),
        ({"descale_q": zeros(1)}, "support descale_q"),
        ({"k_cache": SCALED_TOKENS, "is_fp8_kvcache": True}, "is_fp8_kvcache.*656 bytes"),
        ({"k_cache": SCALED_TOKENS.view(E4M3), "is_fp8_kvcache": True}, "is_fp8_kvcache"),
        ({"k_cache": SCALED_TOKENS}, "k_cache has shape"),
        ({"k_cache": zeros(8, PAGE, 3, WIDTH)}, "16 heads cannot share k_cache's 3"),
        ({"head_dim_v": WIDTH}, "head_dim_v is 576"),
        ({"block_table": None}, "block_table must be a torch.Tensor"),
        ({"cache_seqlens": zeros(BATCH, dtype=torch.int64)}, "cache_seqlens has dtype"),
        ({"indices": INDICES, "causal": True}, "causal must be False with indices"),
        ({"indices": INDICES[:, 0]}, "indices has shape"),
        ({"topk_length": INDICES[:, 0, 0]}, "topk_length needs indices"),
        ({"attn_sink": zeros(3)}, "attn_sink has shape"),
        ({"out": zeros(BATCH, 1, 16, WIDTH)[..., :LATENT]}, "out must be contiguous"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_served_is_refused_by_name(device, change, message):
    with pytest.raises(cubinet.ArgumentError, match=message):
        decode(**make_call(device) | change)
