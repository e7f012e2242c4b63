"""All that an operation is made of."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from .call import Call, Facts, Launch
from .declaration import Argument, Input


class Definition(NamedTuple):
    """The three functions are pure, and may be run on traced numbers: see `tracing`."""

    name: str  # also that of its family
    interface: int  # of the family: the one whose parameters `plan` fills
    # Sizes come from the first array that has them, so an array that disagrees is the later one.
    arguments: Mapping[str, Argument]
    required: tuple[str, ...]  # the arrays that cannot be None
    varying: tuple[str, ...]  # the dimensions that change from step to step
    check: Callable[[Call], None]  # refuses what the declaration cannot
    # The axes of the variant that serves the call, or None if there is nothing to compute.
    variant: Callable[[Call], Mapping[str, object] | None]
    # From the call, the facts of the variant's kernels by name, and the GPU's number of SMs.
    plan: Callable[[Call, Mapping[str, Facts], int], Launch]

    @property
    def arrays(self) -> dict[str, Input]:
        """The arguments that may be arrays."""
        return {name: each for name, each in self.arguments.items() if isinstance(each, Input)}
