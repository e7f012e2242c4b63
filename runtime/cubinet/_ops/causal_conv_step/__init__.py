"""`causal_conv_step`: a short causal convolution for the next tokens of each sequence."""

from typing import Any

from ..._calls.definition import Definition
from ..._calls.operation import operation
from ..._loader.catalog import Catalog
from .declaration import ARGUMENTS, REQUIRED, VARYING, check
from .plan import plan, variant


@operation(Definition("causal_conv_step", 1, ARGUMENTS, REQUIRED, VARYING, check, variant, plan))
def causal_conv_step(
    states: Any,
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    state_slots: Any = None,
    accepted: Any = None,
    out: Any = None,
    workspace: Any = None,
    stream: Any = None,
    catalog: Catalog | None = None,
) -> Any:
    """Convolve each sequence's next tokens, and update its state; docs/conv.md has the details.

    `states` is [slots, channels, history], `x` [batch, channels] or [batch, tokens, channels], and
    `weight` [channels, width]. Returns an array shaped like `x`.
    """
