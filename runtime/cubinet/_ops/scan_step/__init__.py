"""`scan_step`: Mamba-2's recurrence for the next tokens of each sequence."""

from math import inf
from typing import Any

from ..._calls.definition import Definition
from ..._calls.operation import operation
from ..._loader.catalog import Catalog
from .declaration import ARGUMENTS, REQUIRED, VARYING, check
from .plan import plan, variant


@operation(Definition("scan_step", 2, ARGUMENTS, REQUIRED, VARYING, check, variant, plan))
def scan_step(
    states: Any,
    x: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    *,
    D: Any = None,
    z: Any = None,
    dt_bias: Any = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, inf),
    state_slots: Any = None,
    accepted: Any = None,
    out: Any = None,
    workspace: Any = None,
    stream: Any = None,
    catalog: Catalog | None = None,
) -> Any:
    """Advance each sequence's state by its next tokens, in place; docs/scan.md has the details.

    `states` is [slots, heads, dim, state], `x` [batch, heads, dim], `dt` [batch, heads], and `B`
    and `C` [batch, groups, state]. For several tokens, those four have an axis of tokens after the
    batch. Returns an array shaped like `x`.
    """
