"""`latent_attention`: the newest tokens of each sequence attend to its cache of latents (MLA)."""

from typing import Any

from ..._calls.definition import Definition
from ..._calls.operation import operation
from ..._loader.catalog import Catalog
from .declaration import ARGUMENTS, REQUIRED, VARYING, check
from .plan import plan, variant


@operation(Definition("latent_attention", 1, ARGUMENTS, REQUIRED, VARYING, check, variant, plan))
def latent_attention(
    q_latent: Any,
    q_rope: Any,
    latent_cache: Any,
    rope_cache: Any,
    seq_lens: Any = None,
    *,
    scale: float,
    page_table: Any = None,
    cu_q_lens: Any = None,
    max_q_len: int | None = None,
    token_indices: Any = None,
    kv_scale: Any = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
    out: Any = None,
    lse_out: Any = None,
    workspace: Any = None,
    stream: Any = None,
    catalog: Catalog | None = None,
) -> Any:
    """DeepSeek's multi-head latent attention, absorbed; docs/latent.md has the details.

    A logit is scale × (q_latent·latent + q_rope·rope), and the values are the latents. The queries
    are [batch, heads, dim], [batch, q_len, heads, dim] or, with `cu_q_lens`, [tokens, heads, dim].
    The caches are [pages, page_size, dim] with `page_table` or `token_indices`, and
    [batch, capacity, dim] without. `seq_lens` counts the queries' own tokens.

    Returns an array shaped like `q_latent`, or that and the LSE with `return_lse` or `lse_out`.
    """
