"""Where contenders meet: one case's inputs, which all of them are given."""

import importlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, ClassVar

import torch

import cubinet
from cubinet_build.harness.floor import floor_kernel, time_floor
from cubinet_build.harness.gpu import DeviceArray, Gpu, View
from cubinet_build.harness.timing import Launch, set_count, time_launches

from .results import FLOOR, OURS, Outcome

# Rounding attention's probabilities to FP8 errs by 0.04; a wrong mask or scale errs by far more.
_WRONG_ABOVE = 0.1

Tensors = Mapping[str, Any]
Bind = Callable[[Tensors], Callable[[], object]]  # makes a peer's views, and returns the bare call


class Unsupported(Exception):
    """The peer cannot run this case."""


class Arena(ABC):
    peers: ClassVar[Sequence[str]]

    def __init__(self, workload: Any, catalog: cubinet.Catalog, gpu: Gpu) -> None:
        self._workload, self._catalog, self._gpu = workload, catalog, gpu

    def measure(self, contender: str) -> Outcome:
        try:
            if contender != FLOOR:
                return self._measure(contender)
            moved = self._workload.read_bytes, self._workload.written_bytes
            return Outcome("ok", time_floor(self._gpu, floor_kernel(self._catalog), *moved))
        except Unsupported as reason:
            return Outcome("unsupported", detail=str(reason))
        except cubinet.KernelNotFound as miss:
            return Outcome("unsupported", detail=f"not in the catalog: {miss.command or miss}")
        except Exception as error:
            detail = f"{type(error).__name__}: {error}"
            return Outcome("failed" if self._gpu.is_usable() else "crashed", detail=detail)

    def eager_calls(self) -> dict[str, Launch]:
        """Of each contender that can run the case, on PyTorch tensors."""
        (inputs,) = self._workload.input_sets(self._gpu, 1)
        calls = {}
        for contender in (OURS, *self.peers):
            with suppress(Unsupported):
                calls[contender] = self._eager_call(contender, inputs)
        return calls

    @abstractmethod
    def _measure(self, contender: str) -> Outcome:
        """Times the contender, and checks what it wrote."""

    @abstractmethod
    def _eager_call(self, contender: str, inputs: Any) -> Launch: ...

    @cached_property
    def _input_sets(self) -> Sequence[Any]:
        moved = self._workload.read_bytes + self._workload.written_bytes
        return list(self._workload.input_sets(self._gpu, set_count(moved)))


def judged(microseconds: float, token_error: float, state_error: float = 0.0) -> Outcome:
    for what, error in (("token", token_error), ("state", state_error)):
        if not error <= _WRONG_ABOVE:
            return Outcome("wrong", microseconds, detail=f"the worst {what} errs by {error:.3g}")
    return Outcome("ok", microseconds, token_error)


def time_allocating_calls(gpu: Gpu, calls: Sequence[Callable[[], Any]]) -> tuple[float, Any]:
    """Also returns the last call's result. All are kept, or PyTorch would give each call the
    memory that the one before has left in L2."""
    kept: list[Any] = [None] * len(calls)

    def launch(index: int) -> None:
        kept[index] = calls[index]()

    launches = [partial(launch, index) for index in range(len(calls))]
    for each in launches * 2:  # so that PyTorch's pool has grown before the capture
        each()
    return time_launches(gpu, launches), kept[-1]


def peer_module(name: str) -> Any:
    package = name.partition(".")[0]
    if importlib.util.find_spec(package) is None:
        raise Unsupported(f"{package} is not installed")
    return importlib.import_module(name)


def as_tensors(arguments: Mapping[str, Any]) -> dict[str, Any]:
    def converted(value: Any) -> Any:
        if isinstance(value, View):
            return _as_tensor(value.array).as_strided(value.shape, value.strides, value.offset)
        return _as_tensor(value) if isinstance(value, DeviceArray) else value

    return {name: converted(value) for name, value in arguments.items()}


def _as_tensor(array: DeviceArray) -> torch.Tensor:
    """A view, passed as bytes because not every PyTorch takes e4m3 through DLPack."""
    interface = {
        "version": 2,
        "data": (array.address, False),
        "shape": (array.nbytes,),
        "typestr": "|u1",
    }
    owner = SimpleNamespace(__cuda_array_interface__=interface, array=array)
    stored = torch.as_tensor(owner, device="cuda")
    return stored.view(getattr(torch, array.dtype.name)).view(array.shape)
