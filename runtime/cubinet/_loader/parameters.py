"""A kernel's arguments as one block of bytes, at the offsets that its cubin states."""

import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import itemgetter
from typing import Any

from .._errors import ArgumentError
from .._format.manifest import POINTER_DTYPES, SCALAR_CODES, TENSOR_MAP, KernelInfo, Parameter

SCRATCH = "scratch"

_CODES = SCALAR_CODES | dict.fromkeys(POINTER_DTYPES, "Q") | {TENSOR_MAP: "128s"}


class Packer:
    """Packs the constant parameters once, into the runs of bytes between the varying ones.

    A launch writes its block with `pack_into(memory, at, *arrange((*varying, scratch, *runs)))`.
    """

    def __init__(
        self, info: KernelInfo, varying: Sequence[str], constants: Collection[str]
    ) -> None:
        """A parameter named `scratch` that is in neither takes the scratch address."""
        names = {parameter.name for parameter in info.parameters}
        if odd := sorted((names ^ {*constants, *varying}) - (names & {SCRATCH})):
            raise ArgumentError(f"{info.name} and its caller disagree about {', '.join(odd)}")
        self._constants = [p for p in info.parameters if p.name in constants]
        self.constants = [p.name for p in self._constants]  # in the order that `pack` takes
        self.size = max((p.offset + p.size for p in info.parameters), default=0)

        whole, end = "<", 0
        for parameter in self._constants:
            whole += f"{parameter.offset - end}x{_CODES[parameter.type]}"
            end = parameter.offset + parameter.size
        self._pack_whole = struct.Struct(f"{whole}{self.size - end}x").pack

        place_of = {name: place for place, name in enumerate(varying)}
        runs = iter(range(len(varying) + 1, 2 * len(varying) + 3))
        cuts, block, order, end = "<", "<", [], 0
        for parameter in info.parameters:
            if parameter.name not in constants:
                if gap := parameter.offset - end:
                    cuts, block = f"{cuts}{gap}s", f"{block}{gap}s"
                    order.append(next(runs))
                cuts, block = f"{cuts}{parameter.size}x", block + _CODES[parameter.type]
                order.append(place_of.get(parameter.name, len(varying)))
                end = parameter.offset + parameter.size
        self._cut = struct.Struct(f"{cuts}{self.size - end}s").unpack
        self.pack_into = struct.Struct(f"{block}{self.size - end}s").pack_into
        self.arrange = picker([*order, next(runs)])

    def pack(self, *values: object) -> list[bytes]:
        try:
            return [*self._cut(self._pack_whole(*values))]
        except (struct.error, OverflowError):
            check_ranges(self._constants, dict(zip(self.constants, values, strict=True)))
            raise


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    """Like `itemgetter`, but it gives a sequence for one place, or none, too."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def check_ranges(parameters: Sequence[Parameter], values: Mapping[str, object]) -> None:
    """Names the value, if there is one, that its parameter's type cannot hold."""
    for parameter in parameters:
        value = values[parameter.name]
        try:
            struct.pack(f"<{_CODES[parameter.type]}", value)
        except (struct.error, OverflowError):
            raise out_of_range(parameter, value) from None


def out_of_range(parameter: Parameter, value: object) -> ArgumentError:
    return ArgumentError(f"{parameter.name} is out of range: {parameter.type} cannot hold {value}")
