"""`gated_delta_scan`: the gated delta rule over whole sequences."""

from typing import Any

from ..._calls.definition import Definition
from ..._calls.operation import operation
from ..._loader.catalog import Catalog
from .declaration import ARGUMENTS, REQUIRED, VARYING, check
from .plan import plan, variant


@operation(Definition("gated_delta_scan", 1, ARGUMENTS, REQUIRED, VARYING, check, variant, plan))
def gated_delta_scan(
    q: Any,
    k: Any,
    v: Any,
    g: Any,
    beta: Any,
    *,
    scale: float | None = None,
    normalize_qk: bool = False,
    A_log: Any = None,
    dt_bias: Any = None,
    beta_sigmoid: bool = False,
    initial_states: Any = None,
    cu_seq_lens: Any = None,
    return_final_states: bool = False,
    states: Any = None,
    state_slots: Any = None,
    has_initial_state: Any = None,
    batch_invariant: bool = False,
    out: Any = None,
    final_states: Any = None,
    workspace: Any = None,
    stream: Any = None,
    catalog: Catalog | None = None,
) -> Any:
    """Run the gated delta rule over whole sequences; docs/delta.md has the details.

    `q` and `k` are [batch, length, key_heads, key_dim], `v` [batch, length, value_heads,
    value_dim] and `beta` [batch, length, value_heads]. `g` is shaped like `beta`, or has one more
    axis of key_dim. With `cu_seq_lens`, batch and length are one packed axis.

    Returns an array shaped like `v`, or that and the states with `return_final_states` or
    `final_states`.
    """
