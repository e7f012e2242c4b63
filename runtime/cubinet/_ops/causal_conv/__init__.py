"""`causal_conv`: a short causal convolution of each channel, over whole sequences."""

from typing import Any

from ..._calls.definition import Definition
from ..._calls.operation import operation
from ..._loader.catalog import Catalog
from .declaration import ARGUMENTS, REQUIRED, VARYING, check
from .plan import plan, variant


@operation(Definition("causal_conv", 1, ARGUMENTS, REQUIRED, VARYING, check, variant, plan))
def causal_conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    initial_states: Any = None,
    cu_seq_lens: Any = None,
    return_final_states: bool = False,
    states: Any = None,
    state_slots: Any = None,
    has_initial_state: Any = None,
    out: Any = None,
    final_states: Any = None,
    workspace: Any = None,
    stream: Any = None,
    catalog: Catalog | None = None,
) -> Any:
    """Convolve each channel with its own causal filter; docs/conv.md has the details.

    `x` is [batch, length, channels], `weight` [channels, width], and a state [channels, history].
    With `cu_seq_lens`, batch and length are one packed axis.

    Returns an array shaped like `x`, or that and the states with `return_final_states` or
    `final_states`.
    """
