"""`append_kv`: writes new tokens' keys and values to their slots of a cache."""

from typing import Any

from ..._calls.definition import Definition
from ..._calls.operation import operation
from ..._loader.catalog import Catalog
from .declaration import ARGUMENTS, REQUIRED, VARYING, check
from .plan import plan, variant


@operation(Definition("append_kv", 1, ARGUMENTS, REQUIRED, VARYING, check, variant, plan))
def append_kv(
    k_cache: Any,
    v_cache: Any,
    new_k: Any,
    new_v: Any,
    slots: Any,
    *,
    k_scale: Any = None,
    v_scale: Any = None,
    workspace: Any = None,
    stream: Any = None,
    catalog: Catalog | None = None,
) -> Any:
    """Write tokens to a KV cache, quantised if that is; docs/prefill.md has the details.

    The caches are [pages, page_size, kv_heads, dim], and `new_k` and `new_v`
    [tokens, kv_heads, dim]. A token's slot is page × page_size + offset. One that is negative or
    out of range writes nothing.

    For `latent_attention`, K is the latents and V their rope parts, all without the axis of heads.
    """
