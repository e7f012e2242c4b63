"""`gated_delta_step`: the gated delta rule for one token of each sequence, or a few drafts."""

from typing import Any

from ..._calls.definition import Definition
from ..._calls.operation import operation
from ..._loader.catalog import Catalog
from .declaration import ARGUMENTS, REQUIRED, VARYING, check
from .plan import plan, variant


@operation(Definition("gated_delta_step", 1, ARGUMENTS, REQUIRED, VARYING, check, variant, plan))
def gated_delta_step(
    states: Any,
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
    state_slots: Any = None,
    accepted: Any = None,
    out: Any = None,
    workspace: Any = None,
    stream: Any = None,
    catalog: Catalog | None = None,
) -> Any:
    """Advance each sequence's state by one token, in place; docs/delta.md has the details.

    `states` is [slots, value_heads, value_dim, key_dim], `q` and `k` [batch, key_heads, key_dim],
    `v` [batch, value_heads, value_dim] and `beta` [batch, value_heads]. `g` is shaped like `beta`,
    or has one more axis of key_dim. Draft tokens add an axis after the batch, also to
    `state_slots`. Returns an array shaped like `v`.
    """
