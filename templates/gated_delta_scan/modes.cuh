// The measures of a chunk by which each kind of decay chooses its mode, that is, how much precision
// the state warps spend on it. Only the chunk's own keys and gates count, so the choice is the same
// in any batch, and in the state-only passes.
//
// All are for a whole warp, and take A as DotProducts::weigh leaves it.
#pragma once

#include "dot_products.cuh"

namespace cubinet::gated_delta_scan {

// The sum over the lanes, in fixed point so that it is one instruction. Larger terms count as 32.
__device__ __forceinline__ float rough_sum(float term) {
  constexpr float kOne = 1024;
  return __reduce_add_sync(kAllLanes, int(kOne * fminf(term, 32))) / kOne;
}

// A chunk is refined if the sum of A's squares is above this. Unrelated unit keys give about 4 and
// equal ones 496. Lower is more accurate for keys that are somewhat alike, and slower.
constexpr float kMostPlainSquares = 16;

__device__ __forceinline__ float sum_of_squared_overlaps(const DotProducts& products) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kGroups; ++i) {
#pragma unroll
    for (int j = 0; j <= i; ++j) {
      const float* a = products.blocks[i][j] + DotProducts::kKey;
      squares += a[0] * a[0] + a[1] * a[1];
    }
  }
  return rough_sum(squares);
}

// Whether the chunk adds more rounding error to the state than it erases. `strength` is that of
// the lane's token.
//
// A write of strength b = β |k|² acts on one of kKeyDim directions. There it adds b² times the
// variance of one rounding, and erases the share b (2 − b) of the variance so far. A decay of γ
// erases about 2 (1 − γ) in all directions. So errors settle above one rounding's if
// Σ b (b − 1) > kKeyDim (1 − γ), which takes a β above 1. By channel, the slowest decay counts.
__device__ __forceinline__ bool errors_build_up(const ChunkInfo& info, float strength) {
  constexpr float kSlack = 0.25f;  // for β = 1 and unit keys that rounding made a little longer
  const float excess = rough_sum(strength * (strength - 1)) - kSlack;
  if (excess <= 0) return false;
  __syncwarp();  // other lanes wrote the decays
  float slowest = 0;
  for (int i = lane(); i < kDecays; i += kLanes) slowest = fmaxf(slowest, info.decays[i]);
  return __any_sync(kAllLanes, excess > kKeyDim * (1 - slowest));
}

// Whether many elements of A are larger than a limit. Each lane gives that of its token's column.
__device__ __forceinline__ bool many_overlaps_exceed(const DotProducts& products, float limit) {
  constexpr int kFew = 16;  // as when each key comes twice; 32 equal keys make 496 pairs
  int count = 0;
#pragma unroll
  for (int j = 0; j < kGroups; ++j) {
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const float column_limit = __shfl_sync(kAllLanes, limit, 8 * j + block_column() + e);
#pragma unroll
      for (int i = j; i < kGroups; ++i) {
        count += fabsf(products.blocks[i][j][DotProducts::kKey + e]) > column_limit;
      }
    }
  }
  return __reduce_add_sync(kAllLanes, count) > kFew;
}

}  // namespace cubinet::gated_delta_scan
