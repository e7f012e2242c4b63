// Finding a block's first tile takes some 2 µs, in which the memory would idle. So the consumers
// prefetch the first tokens of every sequence into L2, for whichever block will read them.
#pragma once

#include <cubinet/prefetch.cuh>

#include "config.cuh"

namespace cubinet::latent::narrow {

// For each consumer warp. It takes a few tokens of one sequence, with 36 KB for a block in all.
template <class C>
__device__ void prefetch_first_tokens(const Params& p, int warp) {
  constexpr int kValueBytes = sizeof(typename C::Cache);
  constexpr int kRowLanes = C::kLatentDim * kValueBytes / 128;
  if (p.is_sparse || !p.is_read_once || p.sequences == 0) return;
  const uint32_t nth = blockIdx.x * C::kWarps + warp, before = nth / uint32_t(p.sequences);
  const int sequence = nth - before * p.sequences;
  const int token = (before * kLanes + lane()) / kRowLanes;
  if (token >= p.capacity) return;

  const int entry = Divisor{p.page_size, p.page_reciprocal}.quotient(token);
  const int page = p.table ? p.table[along(p.table_stride, sequence) + entry] : sequence;
  if ((token >= p.seq_lens[sequence]) | !Step<C>::is_present(p, page)) return;
  const TokenAddresses row = addresses_of(p, page, token - entry * p.page_size);
  prefetch_l2(row.latent + lane() % kRowLanes * 128);
  if (lane() % kRowLanes == 0) prefetch_l2(row.rope);
}

}  // namespace cubinet::latent::narrow
