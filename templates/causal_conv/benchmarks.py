"""The cases of workloads.toml, as `cubinet bench` runs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import cubinet

from .borrowed import batches
from .cases import DTYPES, Call

BF16, WIDTH = DTYPES["bf16"], 4


def layer_arguments(gpu: Any, channels: int, sequences: int) -> Call:
    """What a case's input sets share."""
    return {
        "weight": gpu.normal((channels, WIDTH), BF16),
        "bias": gpu.normal((channels,), BF16),
        "activation": "silu",
        "state_slots": gpu.array(np.random.default_rng(0).permutation(sequences).astype(np.int32)),
    }


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    channels: int
    lengths: Sequence[Sequence[int]]
    channels_first: bool = False  # x and the result are contiguous along the tokens

    forms: ClassVar[Sequence[str]] = ()

    @cached_property
    def seq_lens(self) -> NDArray[np.int32]:
        lengths: NDArray[np.int32] = batches.shuffled_batch(self.lengths)[0]
        return lengths

    @property
    def read_bytes(self) -> int:
        """x and the states."""
        return int((self.seq_lens + WIDTH - 1).sum()) * self.channels * BF16.itemsize

    @property
    def written_bytes(self) -> int:
        return self.read_bytes

    @property
    def flops(self) -> int:
        return 2 * WIDTH * int(self.seq_lens.sum()) * self.channels

    def input_sets(self, gpu: Any, count: int) -> list[Call]:
        sequences, tokens = len(self.seq_lens), int(self.seq_lens.sum())
        shared = layer_arguments(gpu, self.channels, sequences) | {
            "cu_seq_lens": gpu.array(np.cumsum([0, *self.seq_lens], dtype=np.int32)),
            "has_initial_state": gpu.array(np.ones(sequences, bool)),
        }

        def by_token(make: Any) -> Any:
            if self.channels_first:
                return make((self.channels, tokens), BF16).transposed()
            return make((tokens, self.channels), BF16)

        return [
            shared
            | {"x": by_token(gpu.normal), "out": by_token(gpu.empty)}
            | {"states": gpu.normal((sequences, WIDTH - 1, self.channels), BF16).transposed()}
            for _ in range(count)
        ]

    def launch(self, inputs: Call, form: str, catalog: cubinet.Catalog, stream: int) -> None:
        cubinet.causal_conv(**inputs, catalog=catalog, stream=stream)


def benchmarks() -> Iterator[Workload]:
    yield from batches.read_workloads(Path(__file__).parent, Workload)
