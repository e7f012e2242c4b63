"""The cases of workloads.toml, as `cubinet bench` runs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import cubinet

from .conv_modules import borrowed, cases, conv_benchmarks

Call = dict[str, Any]

_BF16, _WIDTH = conv_benchmarks.BF16, conv_benchmarks.WIDTH


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    channels: int
    batch: int
    tokens: int = 1  # of each sequence; several are drafts
    contiguous: str = "channels"  # the axis of a state that is, or else "history"
    state_dtype: str = "bf16"

    forms: ClassVar[Sequence[str]] = ()

    @property
    def history(self) -> int:
        return int(_WIDTH - 2 + self.tokens)

    @property
    def read_bytes(self) -> int:
        """x and the window. A contiguous history is read whole, since its columns share sectors."""
        return self._bytes_with(self.history if self.contiguous == "history" else _WIDTH - 1)

    @property
    def written_bytes(self) -> int:
        return self._bytes_with(self.history)

    @property
    def flops(self) -> int:
        return int(2 * _WIDTH * self.batch * self.tokens * self.channels)

    def input_sets(self, gpu: Any, count: int) -> list[Call]:
        shared = conv_benchmarks.layer_arguments(gpu, self.channels, self.batch)
        shape: tuple[int, ...] = self.batch, self.channels
        if self.tokens > 1:
            shape = self.batch, self.tokens, self.channels
            shared["accepted"] = gpu.array(1 + np.arange(self.batch, dtype=np.int32) % self.tokens)
        return [
            shared
            | {"x": gpu.normal(shape, _BF16), "out": gpu.empty(shape, _BF16)}
            | {"states": self._pool(gpu)}
            for _ in range(count)
        ]

    def launch(self, inputs: Call, form: str, catalog: cubinet.Catalog, stream: int) -> None:
        cubinet.causal_conv_step(**inputs, catalog=catalog, stream=stream)

    def _pool(self, gpu: Any) -> Any:
        dtype = cases.DTYPES[self.state_dtype]
        if self.contiguous == "history":
            return gpu.normal((self.batch, self.channels, self.history), dtype)
        return gpu.normal((self.batch, self.history, self.channels), dtype).transposed()

    def _bytes_with(self, columns: int) -> int:
        channel = self.tokens * _BF16.itemsize + columns * cases.DTYPES[self.state_dtype].itemsize
        return int(self.batch * self.channels * channel)


def benchmarks() -> Iterator[Workload]:
    yield from borrowed.batches.read_workloads(Path(__file__).parent, Workload)
