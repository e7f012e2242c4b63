"""The cases of workloads.toml, as `cubinet bench` runs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import cubinet

from . import decode

Arguments = dict[str, Any]

_DTYPES: dict[str, np.dtype[Any]] = decode.cases.DTYPES


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    heads: int
    lengths: Sequence[Sequence[int]]
    latent_dim: int = 512
    rope_dim: int = 64
    page_size: int = 64
    dtype: str = "bf16"
    cache_dtype: str = "same"
    q_len: int = 1
    top_k: int | None = None  # only with one query a sequence, and no more than its length

    forms: ClassVar[Sequence[str]] = ("batch_invariant",)

    @cached_property
    def seq_lens(self) -> NDArray[np.int32]:
        lengths: NDArray[np.int32] = decode.batches.shuffled_batch(self.lengths)[0]
        return lengths

    @cached_property
    def page_table(self) -> NDArray[np.int32]:
        starts = np.zeros_like(self.seq_lens)
        in_use = decode.batches.pages_in_use(starts, self.seq_lens, self.page_size)
        table: NDArray[np.int32] = decode.batches.shuffled_pages(in_use)
        return table

    @cached_property
    def token_indices(self) -> NDArray[np.int32]:
        """In no order, as an indexer's top-k leaves them."""
        rng = np.random.default_rng(2)
        tokens = [rng.permutation(length)[: self.top_k] for length in self.seq_lens]
        columns, offsets = np.divmod(tokens, self.page_size)
        pages = np.take_along_axis(self.page_table, columns, 1)
        return np.asarray(pages * self.page_size + offsets, np.int32)

    @property
    def read_bytes(self) -> int:
        """The queries, and the tokens that they see."""
        tokens = int(self.seq_lens.clip(0, self.top_k).sum())
        return (2 * self._rows + tokens * self._cache_type.itemsize) * self._width

    @property
    def written_bytes(self) -> int:
        return 2 * self._rows * self.latent_dim

    @property
    def flops(self) -> int:
        """Q·Kᵀ and P·V, for each query and each token that it sees."""
        seen = (self.seq_lens[:, None] - np.arange(self.q_len)).clip(0, self.top_k)
        return 2 * self.heads * (self._width + self.latent_dim) * int(seen.sum())

    @property
    def scale(self) -> float:
        """Gives the logits of standard normal inputs a variance of 1."""
        return float(self._width**-0.5)

    def input_sets(self, gpu: Any, count: int) -> list[Arguments]:
        """Like the layers of a model, the sets have their own queries and pool, and share the
        lengths and tables."""
        rows, q_type = (len(self.seq_lens), self.q_len, self.heads), _DTYPES[self.dtype]
        slots = int(self.page_table.max()) + 1, self.page_size
        tables = ["token_indices"] if self.top_k else ["seq_lens", "page_table"]
        shared = {name: gpu.array(getattr(self, name)) for name in tables}

        def input_set() -> Arguments:
            q = gpu.normal((*rows, self._width), q_type)
            pool = gpu.normal((*slots, self._width), self._cache_type)
            return shared | {
                "q_latent": q[..., : self.latent_dim],
                "q_rope": q[..., self.latent_dim :],
                "latent_cache": pool[..., : self.latent_dim],
                "rope_cache": pool[..., self.latent_dim :],
                "scale": self.scale,
                "out": gpu.empty((*rows, self.latent_dim), q_type),
            }

        return [input_set() for _ in range(count)]

    def launch(self, inputs: Arguments, form: str, catalog: cubinet.Catalog, stream: int) -> None:
        cubinet.latent_attention(
            **inputs, batch_invariant=form == "batch_invariant", catalog=catalog, stream=stream
        )

    @property
    def _width(self) -> int:
        return self.latent_dim + self.rope_dim

    @property
    def _rows(self) -> int:
        return len(self.seq_lens) * self.q_len * self.heads

    @property
    def _cache_type(self) -> np.dtype[Any]:
        return _DTYPES[self.dtype if self.cache_dtype == "same" else self.cache_dtype]


def benchmarks() -> Iterator[Workload]:
    yield from decode.batches.read_workloads(Path(__file__).parent, Workload)
