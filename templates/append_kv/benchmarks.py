"""The cases of workloads.toml, as `cubinet bench` runs them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import cubinet

from . import decode

Arguments = dict[str, Any]

_PAGE_SIZE = 16


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    tokens: int
    kv_heads: int = 8
    head_dim: int = 128
    cache_dtype: str = "bf16"
    latent: Sequence[int] = ()  # in place of heads: the sizes of a latent and of its rope part

    forms: ClassVar[Sequence[str]] = ()

    @property
    def read_bytes(self) -> int:
        return 2 * self._values

    @property
    def written_bytes(self) -> int:
        return int(decode.cases.DTYPES[self.cache_dtype].itemsize) * self._values

    def input_sets(self, gpu: Any, count: int) -> list[Arguments]:
        """The tokens fill shuffled pages, as those of a prompt do."""
        firsts = _PAGE_SIZE * np.random.default_rng(0).permutation(self._pages)
        slots = gpu.array((firsts[:, None] + np.arange(_PAGE_SIZE)).ravel()[: self.tokens])
        return [{"slots": slots} | self._tokens_and_caches(gpu) for _ in range(count)]

    def launch(self, inputs: Arguments, form: str, catalog: cubinet.Catalog, stream: int) -> None:
        cubinet.append_kv(**inputs, catalog=catalog, stream=stream)

    def _tokens_and_caches(self, gpu: Any) -> Arguments:
        slots, dtypes = (self._pages, _PAGE_SIZE), decode.cases.DTYPES
        if self.latent:  # side by side in one pool
            pool = gpu.empty((*slots, sum(self.latent)), dtypes[self.cache_dtype])
            caches = [pool[..., : self.latent[0]], pool[..., self.latent[0] :]]
        else:
            caches = [gpu.empty((*slots, *s), dtypes[self.cache_dtype]) for s in self._token_shapes]
        new = [gpu.normal((self.tokens, *shape), dtypes["bf16"]) for shape in self._token_shapes]
        return dict(zip(("k_cache", "v_cache", "new_k", "new_v"), caches + new, strict=True))

    @property
    def _pages(self) -> int:
        return -(-self.tokens // _PAGE_SIZE)

    @property
    def _token_shapes(self) -> list[tuple[int, ...]]:
        """In K and in V."""
        return [(dim,) for dim in self.latent] or [(self.kv_heads, self.head_dim)] * 2

    @property
    def _values(self) -> int:
        """Of K and V together."""
        return self.tokens * sum(map(math.prod, self._token_shapes))


def benchmarks() -> Iterator[Workload]:
    yield from decode.batches.read_workloads(Path(__file__).parent, Workload)
