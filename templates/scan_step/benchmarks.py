"""The cases of workloads.toml, as `cubinet bench` runs them."""

import math
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import cubinet

from .scan_modules import cases, scan_benchmarks

Call = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    heads: int
    batch: int
    groups: int = 1
    head_dim: int = 64
    state_size: int = 128
    state_dtype: str = "fp32"
    tokens: int = 1  # of each sequence; several are drafts, and each has a slot

    forms: ClassVar[Sequence[str]] = ()

    @property
    def read_bytes(self) -> int:
        """The states; the tokens' own arrays are too small to count."""
        return math.prod(self._states_shape) * int(cases.DTYPES[self.state_dtype].itemsize)

    @property
    def written_bytes(self) -> int:
        return self.tokens * self.read_bytes

    @property
    def flops(self) -> int:
        """Two multiply-adds a token for each element of the states: to update and to read it."""
        return 4 * self.tokens * math.prod(self._states_shape)

    def input_sets(self, gpu: Any, count: int) -> list[Call]:
        parameters = scan_benchmarks.layer_parameters(self.heads)
        for name in ("D", "dt_bias"):  # FlashInfer's step takes these only in the type of dt
            parameters[name] = parameters[name].astype(cases.DTYPES["bf16"])
        leading = (self.batch, self.tokens) if self.tokens > 1 else (self.batch,)
        slots = np.random.default_rng(0).permutation(self.batch * self.tokens).astype(np.int32)
        shared = {name: gpu.array(value) for name, value in parameters.items()}
        shared |= {"state_slots": gpu.array(slots.reshape(leading)), "dt_softplus": True}
        if self.tokens > 1:
            shared["accepted"] = gpu.array(1 + np.arange(self.batch, dtype=np.int32) % self.tokens)
        pool_shape = len(slots), *self._states_shape[1:]
        sizes = self.heads, self.head_dim, self.groups, self.state_size
        return [
            shared
            | scan_benchmarks.token_arrays(gpu, leading, *sizes)
            | {"states": gpu.normal(pool_shape, cases.DTYPES[self.state_dtype])}
            for _ in range(count)
        ]

    def launch(self, inputs: Call, form: str, catalog: cubinet.Catalog, stream: int) -> None:
        cubinet.scan_step(**inputs, catalog=catalog, stream=stream)

    @property
    def _states_shape(self) -> tuple[int, ...]:
        return self.batch, self.heads, self.head_dim, self.state_size


def benchmarks() -> Iterator[Workload]:
    with Path(__file__).with_name("workloads.toml").open("rb") as file:
        groups = tomllib.load(file)
    for group, workloads in groups.items():
        for name, fields in workloads.items():
            yield Workload(name, group, **fields)
