"""From a valid `decode_attention` call to its variant and its launch."""

from collections.abc import Mapping

from ..._calls.call import Call, Facts, Launch
from ..._calls.tracing import maximum, minimum
from .._attention import MAX_TOKENS, MOST_PAGES, dtype_axes, scale_parameters
from .._tiled_attention import Splits, plan_tiled, rotary_parameters
from .declaration import queries_of
from .stream_k import OptionLevel, Problem, divide_work

_SCALES = "k_scale", "v_scale", "out_scale"
_PLAIN = "q", "k_cache", "v_cache", "seq_lens", "page_table", "v_page_table", "out"
_APPEND = "new_k", "new_v", "rope_cos", "rope_sin", "positions"
_OTHERS = "seq_starts", "sinks", "cu_q_lens", "draft_mask", "cache_indirection", "context_lens"
_POINTERS = {
    **{name: name for name in (*_PLAIN, *_APPEND, *_OTHERS)},
    **{f"{name}s": name for name in _SCALES},
    "lse": "lse_out",
}
# The pointers whose arrays the kernel copies to shared memory, the most often read first.
_METADATA = (
    *("k_scales", "v_scales", "out_scales", "seq_lens", "sinks", "cu_q_lens", "seq_starts"),
    *("context_lens", "positions", "draft_mask"),
)


def variant(call: Call) -> Mapping[str, object] | None:
    if 0 in call.arrays["q"].shape[:-1]:
        return None
    return {
        "head_dim": call.sizes["dim"],
        "page_size": call.sizes.get("page_size", "contiguous"),
        **dtype_axes(call, "q", "k_cache"),
        "mode": _mode(call),
    }


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    problem, kernels = _problem(call), dict(kernels)
    tall = kernels.pop("attend_tall", None)
    if tall and _wants_tall_tiles(call, problem, kernels):
        caches = {"k": "k_cache", "v": "v_cache"}
        splits = Splits.BY_SEQUENCE if problem.is_invariant else Splits.BY_BATCH
        return plan_tiled(
            call,
            "attend_tall",
            tall,
            sm_count,
            **caches,
            max_queries=problem.max_queries,
            splits=splits,
        )
    metadata = _place_metadata(call, min(facts["metadata_words"] for facts in kernels.values()))
    work = divide_work(
        problem._replace(max_queries=maximum(problem.max_queries, 1)),
        kernels,
        sm_count,
        _options_used(call, metadata),
    )
    values = {
        **work.parameters,
        **_sizes(call, problem),
        **_factors(call),
        **_cache_strides(call),
        **_query_strides(call, problem),
        **rotary_parameters(call),
        **{f"{name}_smem": metadata.get(name, 0) for name in _METADATA},
    }
    return Launch(work.kernel, work.blocks, work.scratch_bytes, _POINTERS, values)


def _mode(call: Call) -> str:
    if "cache_indirection" in call.arrays:
        return "beam"
    has_drafts = "cu_q_lens" in call.arrays or "draft_mask" in call.arrays or queries_of(call) != 1
    return "draft" if has_drafts else "decode"


def _problem(call: Call) -> Problem:
    sizes, mode = call.sizes, _mode(call)
    requests, queries = sizes["batch"], queries_of(call) if mode == "draft" else 1
    capacity = (
        sizes["max_pages"] * sizes["page_size"] if "page_size" in sizes else sizes["capacity"]
    )
    if mode == "beam":
        requests, queries = sizes["requests"], sizes["beams"]
        capacity = minimum(capacity, sizes["beam_tokens"])
    return Problem(
        mode=mode,
        requests=requests,
        max_queries=queries,
        kv_heads=sizes["kv_heads"],
        group=sizes["q_heads"] // sizes["kv_heads"],
        capacity=minimum(capacity, MAX_TOKENS),
        is_ragged="cu_q_lens" in call.arrays,
        appends="new_k" in call.arrays,
        is_invariant=call.options["batch_invariant"],
    )


def _wants_tall_tiles(call: Call, problem: Problem, others: Mapping[str, Facts]) -> bool:
    """The other kernels would read the cache once for each of their tiles of rows. But they alone
    write FP8. With batch_invariant the kernel must not depend on the number of drafts."""
    if call.dtype("out") == "fp8_e4m3":
        return False
    rows = problem.group * problem.max_queries
    return problem.is_invariant or bool(rows > max(facts["rows"] for facts in others.values()))


def _options_used(call: Call, metadata: Mapping[str, int]) -> OptionLevel:
    """The least that the kernel must offer; options.cuh says what each level leaves out."""
    if (
        call.arrays.keys() & {*_OTHERS, *_SCALES}
        or call.options["softcap"] is not None
        or call.dtype("out") == "fp8_e4m3"
    ):
        return OptionLevel.ALL
    appends = "new_k" in call.arrays
    if call.options["batch_invariant"]:
        return OptionLevel.ALL if appends else OptionLevel.INVARIANT
    if "seq_lens" not in metadata:
        return OptionLevel.ALL
    return OptionLevel.APPEND if appends else OptionLevel.NONE


def _sizes(call: Call, problem: Problem) -> dict[str, int]:
    return {
        "requests": problem.requests,
        "max_queries": minimum(problem.max_queries, MAX_TOKENS),
        "packed_queries": call.arrays["q"].shape[0],
        "kv_heads": problem.kv_heads,
        "group": problem.group,
        "capacity": problem.capacity,
        "page_size": call.sizes.get("page_size", 0),
        "k_pages": minimum(call.arrays["k_cache"].shape[0], MOST_PAGES),
        "v_pages": minimum(call.arrays["v_cache"].shape[0], MOST_PAGES),
        "out_is_fp8": call.dtype("out") == "fp8_e4m3",
    }


def _factors(call: Call) -> dict[str, float]:
    return {
        "scale": call.option("scale", call.sizes["dim"] ** -0.5),
        "softcap": call.option("softcap", 0.0),
        "window": minimum(call.option("window", MAX_TOKENS), MAX_TOKENS),
        **scale_parameters(call, *_SCALES),
    }


def _cache_strides(call: Call) -> dict[str, int]:
    v_table = "v_page_table" if "v_page_table" in call.arrays else "page_table"
    return {
        **call.named_strides("k_cache", "k", "page token head", in_bytes=True),
        **call.named_strides("v_cache", "v", "page token head", in_bytes=True),
        **call.named_strides("cache_indirection", "indirection", "request beam"),
        "table_stride": call.strides("page_table", 1)[0],
        "v_table_stride": call.strides(v_table, 1)[0],
    }


def _query_strides(call: Call, problem: Problem) -> dict[str, int]:
    """The kernel sees each array with a row for each query as [request, query, head]."""
    strides: dict[str, int] = {}
    for name, prefix, has_heads in (
        *((name, name, True) for name in ("q", "out", "new_k", "new_v")),
        ("lse_out", "lse", True),
        ("draft_mask", "mask", False),
        ("positions", "positions", False),
    ):
        first, second, third = call.strides(name, 3, in_bytes=prefix == name and has_heads)
        has_query_axis = len(call.arrays["q"].shape) == 4
        request, query, head = (first, second, third) if has_query_axis else (first, 0, second)
        if problem.is_ragged:
            request, query = 0, first
        elif problem.mode == "beam":
            request, query = first * problem.max_queries, first
        strides |= {f"{prefix}_request_stride": request, f"{prefix}_query_stride": query}
        if has_heads:
            strides[f"{prefix}_head_stride"] = head
    return strides


def _place_metadata(call: Call, room: int) -> dict[str, int]:
    """Gives each small array a place in the kernel's shared memory, while there is room."""
    places, used = {}, 0
    for pointer in _METADATA:
        array = call.arrays.get(_POINTERS[pointer])
        if array is None or 0 in array.shape or any(stride < 0 for stride in array.strides):
            continue
        words = 1 + sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True))
        if used + words <= room:
            places[pointer] = used << 16 | words
            used += words
    return places
