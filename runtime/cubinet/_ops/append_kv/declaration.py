"""What makes an `append_kv` call valid."""

from ..._calls.call import Call
from ..._calls.declaration import HALF, Argument, Input, Memory, Updated
from ..._errors import ArgumentError
from .._attention import SCALE

VECTOR_VALUES = 8  # that a thread moves

_MEMORY = Memory(aligned_items=VECTOR_VALUES)

# Latents and their rope parts have no axis of heads.
ARGUMENTS: dict[str, Argument] = {
    "new_k": Input(HALF, "tokens kv_heads dim | tokens dim", _MEMORY),
    "new_v": Input(("new_k",), "tokens kv_heads value_dim | tokens value_dim", _MEMORY),
    "k_cache": Updated(
        ("new_k", "fp8_e4m3", "int8"), "pages page_size kv_heads dim | pages page_size dim", _MEMORY
    ),
    "v_cache": Updated(
        ("k_cache",), "pages page_size kv_heads value_dim | pages page_size value_dim", _MEMORY
    ),
    "slots": Input(("int32", "int64"), "tokens"),
    "k_scale": SCALE,
    "v_scale": SCALE,
}
REQUIRED = "k_cache", "v_cache", "new_k", "new_v", "slots"
VARYING = "tokens", "pages", "page_size"  # a cache without pages has one for each sequence


def check(call: Call) -> None:
    for name, size in ("new_k", call.sizes["dim"]), ("new_v", call.sizes["value_dim"]):
        if size % VECTOR_VALUES:
            raise ArgumentError(f"{name} has heads of {size}, not a multiple of {VECTOR_VALUES}")
    shape = call.arrays["new_k"].shape
    for name, more_axes in ("new_v", 0), ("k_cache", 1), ("v_cache", 1):
        if len(call.arrays[name].shape) != len(shape) + more_axes:
            raise ArgumentError(
                f"{name} has shape {list(call.arrays[name].shape)}, and new_k {list(shape)}: "
                "either both have an axis of heads, or neither"
            )
    if len(shape) == 2:
        _check_latent_scales(call)


def _check_latent_scales(call: Call) -> None:
    """`latent_attention` applies its one scale to both caches, so one alone is a mistake."""
    given = [n for n in ("k_scale", "v_scale") if n in call.arrays or call.options[n] is not None]
    if len(given) == 1:
        raise ArgumentError("latent caches take both k_scale and v_scale, or neither")
    for name in given:
        if name in call.arrays and call.arrays[name].shape not in ((), (1,)):
            raise ArgumentError(f"{name} must be a single value, since the caches have no heads")
