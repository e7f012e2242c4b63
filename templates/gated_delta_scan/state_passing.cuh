// State passing: the true states at the cuts of a long sequence.
//
// The recurrence is linear in the state, so a piece between two cuts turns S into S·M + s. Here s
// is the state that it reaches from zero, and the transition matrix M is the one that it reaches
// from the identity when all values are zeros. The rows of S are independent, so a block takes 16
// of them across all the cuts. The products keep their operands' low parts, or a long chain of them
// would drift.
#pragma once

#include <cubinet/matrix_load.cuh>
#include <cubinet/named_barrier.cuh>
#include <cubinet/shared.cuh>

#include "cuts.cuh"
#include "operands.cuh"

namespace cubinet::gated_delta_scan {

// Has a bit for each cut whose sequence is also cut at the one before. For a whole warp.
__device__ __forceinline__ uint64_t find_chained_cuts(const Params& p) {
  uint64_t chained = 0;
  SequenceBefore sequence{};
  for (Cut cut{p, 0}; cut.number < p.cuts; ++cut.number) {
    if (cut.token() > sequence.end) {
      sequence = SequenceBefore::at(p, cut.token());
    } else if (sequence.is_cut_at(cut.token())) {
      chained |= uint64_t{1} << cut.number;
    }
  }
  return chained;
}

// 16 rows of the state at one cut, as a left operand.
struct PassedRows {
  using Tile = SwizzledTile<16, 2 * kKeyDim, 128>;

  char high[Tile::kBytes], low[Tile::kBytes];

  __device__ void store(int row, int column, float4 four) {
    const SplitPair first = split<bf16>(four.x, four.y), second = split<bf16>(four.z, four.w);
    const uint32_t at = Tile::offset(row, 2 * column);
    *reinterpret_cast<uint2*>(high + at) = {first.high, second.high};
    *reinterpret_cast<uint2*>(low + at) = {first.low, second.low};
  }

  __device__ Operand<bf16> load(int column) const {
    const uint32_t at = Tile::offset(lane() % 16, 2 * column + lane() / 16 * 16);
    Operand<bf16> operand;
    load_matrices(operand.high, shared_address(high) + at);
    load_matrices(operand.low, shared_address(low) + at);
    return operand;
  }
};

// Adds 16 columns of S·M to `sums`. A lane reads neighbouring columns of M together, so the first
// four sums are those of even columns, and the others those of odd ones.
__device__ __forceinline__ void add_passed(float (&sums)[8], const PassedRows& state,
                                           const float* transition) {
  constexpr int kSteps = (kKeyDim < 128 ? kKeyDim : 128) / 16;  // whose loads overlap
  const float* own = transition + lane() % 4 * 2 * kKeyDim + lane() / 4 * 2;
#pragma unroll 1
  for (int first = 0; first < kKeyDim; first += 16 * kSteps) {
    float2 loaded[kSteps][4];
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const int row = first + i / 2 * 8 + i % 2;
      loaded[i / 4][i % 4] = *reinterpret_cast<const float2*>(own + row * kKeyDim);
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const float2(&m)[4] = loaded[step];
      const float transposed[8] = {m[0].x, m[1].x, m[0].y, m[1].y, m[2].x, m[3].x, m[2].y, m[3].y};
      add_product<true>(sums, state.load(first + 16 * step), Operand<bf16>::of(transposed));
    }
  }
}

// For the state warps, which share the columns. `buffers` has room for two.
__device__ __forceinline__ void pass_states(const Params& p, const Slice& slice, uint64_t chained,
                                            PassedRows* buffers) {
  const int row = lane() / 4, own_column = lane() % 4 * 4;
#pragma unroll 1
  for (Cut cut{p, 0}; chained; ++cut.number, chained >>= 1) {
    if (chained % 4 == 0) continue;  // neither this cut nor the next needs the state here
#pragma unroll 1
    for (int column = 16 * uniform_warp(); column < kKeyDim; column += kRows) {
      float* first = cut.row(slice.head, slice.first_row + row) + column + own_column;
      float4& upper_memory = *reinterpret_cast<float4*>(first);
      float4& lower_memory = *reinterpret_cast<float4*>(first + 8 * kKeyDim);
      float4 upper = upper_memory, lower = lower_memory;
      if (chained % 2) {
        float sums[8]{};
        add_passed(sums, buffers[(cut.number + 1) % 2],
                   cut.row(slice.head, Cut::kTransitionRow) + column);
        upper_memory = upper = {upper.x + sums[0], upper.y + sums[4], upper.z + sums[1],
                                upper.w + sums[5]};
        lower_memory = lower = {lower.x + sums[2], lower.y + sums[6], lower.z + sums[3],
                                lower.w + sums[7]};
      }
      buffers[cut.number % 2].store(row, column + own_column, upper);
      buffers[cut.number % 2].store(row + 8, column + own_column, lower);
    }
    detail::NamedBarrier<kStateThreads>{1}.arrive_and_wait();
  }
}

}  // namespace cubinet::gated_delta_scan
