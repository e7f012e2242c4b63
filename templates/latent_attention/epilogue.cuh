// The end of a KV split. Its rows are normalised and rounded, and go to the output or to a slot.
#pragma once

#include <cubinet/attention/packed_queries.cuh>
#include <cubinet/attention/tiled/fragments.cuh>

#include "scratch.cuh"

namespace cubinet::latent {

// Real value = stored value × this.
__device__ __forceinline__ float cache_scale(const Params& p) {
  return p.kv_scales ? p.kv_scale * *p.kv_scales : p.kv_scale;
}

// From a score to a logit in base 2.
__device__ __forceinline__ float logit_scale(const Params& p) {
  return p.scale * kLog2E * cache_scale(p);
}

__device__ __forceinline__ uint4* output_of(const Params& p, const Row& row) {
  return reinterpret_cast<uint4*>(static_cast<char*>(p.out) + row.offset(p.out_sequence_stride,
                                                                         p.out_query_stride,
                                                                         p.out_head_stride));
}

__device__ __forceinline__ void write_lse(const Params& p, const Row& row, float lse) {
  if (p.lse) p.lse[row.offset(p.lse_sequence_stride, p.lse_query_stride, p.lse_head_stride)] = lse;
}

// Ends the softmax of a row that `Lanes` neighbouring lanes share, each with its part of the sum.
// Writes the row's LSE, and returns the factor that normalises its values.
template <class C, int Lanes>
__device__ float close_row(const Params& p, const Split& split, int row, float max, float sum) {
  sum = split.sequence.is_invalid ? not_a_number() : sum_of_lanes<Lanes, 1>(sum);
  const FinalSoftmax closed(max, sum, -infinity());
  const bool is_whole = split.slot == kNoSlot;
  if (row < split.rows) {
    if (!is_whole) Slot<C>(p, split.slot).template write_log_sum<Lanes>(row, max + __log2f(sum));
    if (is_whole && lane() % Lanes == 0) write_lse(p, split.row(p, row), closed.lse());
  }
  return sum == 0 ? 0 : closed.normalizer(is_whole ? cache_scale(p) : 1);
}

// Which 4 of each 16 columns of a row a lane holds, with t = lane % 4.
enum class Columns {
  kPaired,       // 2t, 2t + 1, 2t + 8 and 2t + 9, as in any accumulator
  kInterleaved,  // 4t, 4t + 2, 4t + 1 and 4t + 3, as a product with 8-bit values leaves them
};

// Stores a warp's accumulators: 16 rows from `first_row` on, and 2 × Count columns. Of a quad's
// four lanes, two store its first row and two its second, 16 bytes at a time.
template <class C, Columns Order = Columns::kPaired, int Count>
__device__ void store_rows(const Params& p, const Split& split, int first_row, int first_column,
                           const float (&values)[Count], const float (&factors)[2]) {
  if (warp_uniform(first_row >= split.rows)) return;
  const int row = first_row + lane() / 4 + lane() / 2 % 2 * 8;
  const bool exists = row < split.rows, is_whole = warp_uniform(split.slot == kNoSlot);
  // Such a row may hold 0 × NaN, from a token that only other rows see.
  const bool is_empty = (lane() & 2 ? factors[1] : factors[0]) == 0;
  uint4* places =
      is_whole ? output_of(p, split.row(p, row)) : Slot<C>(p, split.slot).row_values(row);
  places += first_column / kVectorDims + lane() % 2;

#pragma unroll
  for (int i = 0; i < Count; i += 8) {  // 16 columns
    auto pair = [&](int r, int nth) {
      constexpr int kApart = Order == Columns::kPaired ? 1 : 4;
      const float* first = values + i + 2 * r + nth * (5 - kApart);
      return pack<typename C::Query>(first[0] * factors[r], first[kApart] * factors[r]);
    };
    uint32_t words[] = {pair(0, 0), pair(0, 1), pair(1, 0), pair(1, 1)};
    tiled::transpose_quad(words);
    uint4 vector = {words[0], words[1], words[2], words[3]};
    if constexpr (Order == Columns::kInterleaved) {
      const bool is_odd = threadIdx.x & 1;
      const uint32_t a = __shfl_xor_sync(kAllLanes, is_odd ? words[0] : words[2], 1);
      const uint32_t b = __shfl_xor_sync(kAllLanes, is_odd ? words[1] : words[3], 1);
      vector = is_odd ? uint4{a, words[2], b, words[3]} : uint4{words[0], a, words[1], b};
    }
    if (is_empty) vector = {};
    if (exists && is_whole) __stwb(places + i / 4, vector);
    if (exists && !is_whole) Slot<C>::write(places + i / 4, vector);
  }
}

// Packed queries that belong to no sequence give zeros. For the whole grid.
template <class C>
__device__ void clear_unused_queries(const Params& p) {
  if (!p.cu_q_lens) return;
  constexpr uint32_t kVectors = Slot<C>::kRowVectors;
  const UnusedQueries unused(p.cu_q_lens, p.sequences, p.packed_queries);
#pragma unroll 1
  for (int nth = blockIdx.y * gridDim.x + blockIdx.x; nth < unused.count();
       nth += gridDim.x * gridDim.y) {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < p.heads * kVectors; i += C::kThreads) {
      const Row row{0, unused.at(nth), int(i / kVectors)};
      output_of(p, row)[i % kVectors] = {};
      if (i % kVectors == 0) write_lse(p, row, -infinity());
    }
  }
}

}  // namespace cubinet::latent
