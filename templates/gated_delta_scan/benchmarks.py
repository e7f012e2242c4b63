"""The cases of workloads.toml, as `cubinet bench` runs them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import cubinet

from .borrowed import batches, mamba_benchmarks
from .cases import DTYPES, Call, unit_vectors

_BF16, _FP32 = DTYPES["bf16"], DTYPES["fp32"]
_DRAWN_TOKENS = 251  # of the arrays that the host draws, which then repeat


def layer_parameters(heads: int, channels: Sequence[int]) -> dict[str, NDArray[np.float32]]:
    """Gated DeltaNet and KDA initialise these as Mamba-2 does. `channels` is () or (key_dim,)."""
    shape = heads, *channels
    rates = -mamba_benchmarks.layer_parameters(heads)["A"]
    bias = mamba_benchmarks.layer_parameters(math.prod(shape))["dt_bias"]
    return {"A_log": np.log(rates), "dt_bias": bias.reshape(shape)}


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    heads: Sequence[int]  # of keys, and of values
    lengths: Sequence[Sequence[int]]
    head_dim: int = 128
    decay: str = "head"

    forms: ClassVar[Sequence[str]] = ()

    @cached_property
    def offsets(self) -> NDArray[np.int32]:
        return np.cumsum([0, *batches.shuffled_batch(self.lengths)[0]], dtype=np.int32)

    @property
    def tokens(self) -> int:
        return int(self.offsets[-1])

    @property
    def read_bytes(self) -> int:
        """q, k, v, beta, g and the initial states."""
        key_heads, heads = self.heads
        narrow = (2 * key_heads + heads) * self.head_dim + heads
        token = narrow * _BF16.itemsize + heads * math.prod(self._channels) * _FP32.itemsize
        return self.tokens * token + self._state_bytes

    @property
    def written_bytes(self) -> int:
        """The result and the final states."""
        return self.tokens * self.heads[1] * self.head_dim * _BF16.itemsize + self._state_bytes

    @property
    def flops(self) -> int:
        """Three multiply-adds a token for each element of the state: S·k, the update and S·q."""
        return 6 * self.tokens * self.heads[1] * self.head_dim**2

    def input_sets(self, gpu: Any, count: int) -> list[Call]:
        offsets, drawn = gpu.array(self.offsets), self._drawn_arrays()
        value_shape = self.tokens, self.heads[1], self.head_dim
        return [
            {
                **{name: gpu.array(array) for name, array in drawn.items()},
                "v": gpu.normal(value_shape, _BF16),
                "cu_seq_lens": offsets,
                "initial_states": gpu.normal(self._state_shape, _FP32),
                "out": gpu.empty(value_shape, _BF16),
                "final_states": gpu.empty(self._state_shape, _FP32),
            }
            for _ in range(count)
        ]

    def launch(self, inputs: Call, form: str, catalog: cubinet.Catalog, stream: int) -> None:
        cubinet.gated_delta_scan(**inputs, catalog=catalog, stream=stream)

    def _drawn_arrays(self) -> Call:
        """Unit queries and keys, and the gates of a freshly initialised layer."""
        rng, (key_heads, heads) = np.random.default_rng(0), self.heads

        def normal(*shape: int) -> NDArray[np.float32]:
            return rng.standard_normal((_DRAWN_TOKENS, *shape), np.float32)

        layer = layer_parameters(heads, self._channels)
        rates = np.exp(layer["A_log"]).reshape(heads, *[1] * len(self._channels))
        arrays = {
            "q": unit_vectors(normal(key_heads, self.head_dim)).astype(_BF16),
            "k": unit_vectors(normal(key_heads, self.head_dim)).astype(_BF16),
            "g": -rates * np.logaddexp(0, normal(heads, *self._channels) + layer["dt_bias"]),
            "beta": (1 / (1 + np.exp(-normal(heads)))).astype(_BF16),
        }
        return {n: np.resize(array, (self.tokens, *array.shape[1:])) for n, array in arrays.items()}

    @property
    def _channels(self) -> tuple[int, ...]:
        return (self.head_dim,) if self.decay == "channel" else ()

    @property
    def _state_shape(self) -> tuple[int, ...]:
        return len(self.offsets) - 1, self.heads[1], self.head_dim, self.head_dim

    @property
    def _state_bytes(self) -> int:
        return math.prod(self._state_shape) * _FP32.itemsize


def benchmarks() -> Iterator[Workload]:
    yield from batches.read_workloads(Path(__file__).parent, Workload)
