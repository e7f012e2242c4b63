"""From a valid `latent_attention` call to its variant and its launch. Provisional."""

from collections.abc import Mapping

from ..._calls.call import Call, Facts, Launch
from .._attention import dtype_axes


def variant(call: Call) -> Mapping[str, object] | None:
    if 0 in call.arrays["q_latent"].shape[:-1]:
        return None
    sizes = {name: call.sizes[name] for name in ("latent_dim", "rope_dim")}
    return sizes | dtype_axes(call, "q_latent", "latent_cache")


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    return Launch("attend", sm_count, 0, {"out": "out"}, {})
