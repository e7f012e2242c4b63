// A work item's rows of Q in shared memory. Each warp looks after the 16 that it multiplies.
#pragma once

#include <cubinet/attention/query_range.cuh>
#include <cubinet/attention/tiled/append.cuh>
#include <cubinet/attention/tiled/fragments.cuh>
#include <cubinet/attention/tiled/gather.cuh>

namespace cubinet::tiled {

// The address of one of a work item's rows of Q, or null for one that only fills the tile up.
__device__ __forceinline__ const char* query_row(const auto& p, const WorkItem& item, int index) {
  const Row row = item.row(p, index);
  return !row.exists ? nullptr
                     : static_cast<const char*>(p.q) + along(p.q_head_stride, row.head) +
                           item.sequence.offset(row.query, p.q_sequence_stride, p.q_query_stride);
}

template <class C>
__device__ void fetch_queries(const auto& p, const WorkItem& item, uint32_t q_smem, int warp) {
  const int first_row = warp * kWarpRows;
  Gather<typename C::QueryTile, typename C::Query, C::kHeadDim>{q_smem}.template start<kWarpRows>(
      first_row, query_row(p, item, first_row + lane() % kWarpRows));
}

// Turns a row of bf16 into fp16, and returns what it was divided by. Four lanes share the row.
template <class C>
__device__ float row_to_f16(uint32_t q_smem, int row) {
  auto for_each_piece = [&](auto visit) {
#pragma unroll
    for (int first = 0; first < C::kHeadDim; first += 32) {
      const int dim = first + lane() % 4 * 8;
      if (first + 32 <= C::kHeadDim || dim < C::kHeadDim) {
        visit(*shared_pointer<uint4>(q_smem + C::QueryTile::offset(row, 2 * dim)));
      }
    }
  };
  QueryRange range;
  for_each_piece([&](uint4 eight) { range.include(eight); });
  const float divisor = range.divisor(), factor = reciprocal_approx(divisor);
  for_each_piece([&](uint4& piece) {
    const uint4 eight = piece;
    piece = {scaled_to_f16(eight.x, factor), scaled_to_f16(eight.y, factor),
             scaled_to_f16(eight.z, factor), scaled_to_f16(eight.w, factor)};
  });
  return divisor;
}

// Waits for the warp's rows, rotates them, and gives them the type of the keys. Returns what the
// lane's two rows were divided by.
template <class C>
__device__ RowFactors prepare_queries(const auto& p, const WorkItem& item, uint32_t q_smem,
                                      int warp) {
  wait_copies<0>();
  if (C::kForDrafts && p.rope_cos) rotate_queries<C>(p, item, q_smem, warp);
  if constexpr (is_same<typename C::Query, typename C::Operand>) {
    return {1, 1};
  } else {
    __syncwarp();
    const RowFactors divisors{row_to_f16<C>(q_smem, own_row(warp, 0)),
                              row_to_f16<C>(q_smem, own_row(warp, 1))};
    __syncwarp();
    return divisors;
  }
}

}  // namespace cubinet::tiled
