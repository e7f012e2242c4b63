"""The cases of workloads.toml, as `cubinet bench` runs them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import cubinet

from .scan_modules import batches, cases, scan_benchmarks

Call = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    heads: Sequence[int]  # of keys, and of values
    batch: int
    tokens: int = 1
    head_dim: int = 128
    state_dtype: str = "fp32"
    decay: str = "head"

    forms: ClassVar[Sequence[str]] = ()

    @property
    def read_bytes(self) -> int:
        """A state of each sequence, and q, k, v, g and beta."""
        (key_heads, heads), decays = self.heads, self.head_dim if self.decay == "channel" else 1
        values = (2 * key_heads + heads) * self.head_dim + heads * (decays + 1)
        return self._state_bytes + 2 * self.batch * self.tokens * values

    @property
    def written_bytes(self) -> int:
        """The state and the result after each token."""
        return self.tokens * (self._state_bytes + 2 * self.batch * self.heads[1] * self.head_dim)

    @property
    def flops(self) -> int:
        """Three multiply-adds a token for each element of the states: S·k, the update and S·q."""
        return 6 * self.tokens * self._state_elements

    def input_sets(self, gpu: Any, count: int) -> list[Call]:
        (key_heads, heads), dim, bf16 = self.heads, self.head_dim, cases.DTYPES["bf16"]
        tokens = (self.batch, self.tokens) if self.tokens > 1 else (self.batch,)
        channels = (dim,) if self.decay == "channel" else ()
        rng, slots = np.random.default_rng(0), math.prod(tokens)
        layer = scan_benchmarks.layer_parameters(heads, channels)
        layer["state_slots"] = 1 + rng.permutation(slots).astype(np.int32).reshape(tokens)
        if self.tokens > 1:
            layer["accepted"] = rng.integers(1, self.tokens + 1, self.batch, np.int32)
        shared = {name: gpu.array(value) for name, value in layer.items()}
        shared |= {"normalize_qk": True, "beta_sigmoid": True}
        shapes = {"q": (key_heads, dim), "k": (key_heads, dim), "g": (heads, *channels)}
        shapes |= {"beta": (heads,), "v": (heads, dim), "out": (heads, dim)}
        return [
            shared
            | {name: gpu.normal((*tokens, *shape), bf16) for name, shape in shapes.items()}
            | {"states": gpu.normal((1 + slots, heads, dim, dim), cases.DTYPES[self.state_dtype])}
            for _ in range(count)
        ]

    def launch(self, inputs: Call, form: str, catalog: cubinet.Catalog, stream: int) -> None:
        cubinet.gated_delta_step(**inputs, catalog=catalog, stream=stream)

    @property
    def _state_bytes(self) -> int:
        return self._state_elements * int(cases.DTYPES[self.state_dtype].itemsize)

    @property
    def _state_elements(self) -> int:
        return self.batch * self.heads[1] * self.head_dim**2


def benchmarks() -> Iterator[Workload]:
    yield from batches.read_workloads(Path(__file__).parent, Workload)
