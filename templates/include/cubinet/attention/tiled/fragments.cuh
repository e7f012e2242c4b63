// What a warp holds of its 16 rows, laid out as the accumulators of mma.sync and wgmma are. A lane
// has rows lane / 4 and 8 further on. Of each 8 columns it has two, from 2 × (lane % 4) on:
// elements 4i and 4i + 1 for its first row, and 4i + 2 and 4i + 3 for its second.
#pragma once

#include <cubinet/attention/softmax.cuh>
#include <cubinet/attention/tiled/problem.cuh>
#include <cubinet/convert.cuh>

namespace cubinet::tiled {

// Which of the lane's two rows an element belongs to.
__host__ __device__ constexpr int row_of_element(int element) { return element / 2 % 2; }

// In a work item's tile of rows.
__device__ __forceinline__ int own_row(int warp, int nth) {
  return warp * kWarpRows + lane() / 4 + 8 * nth;
}

// One for each of the lane's two rows.
struct RowFactors {
  float of_row[2];
};

// Transposes the 4 × 4 words of a row's four lanes.
__device__ __forceinline__ void transpose_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_upper = threadIdx.x & bit;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const uint32_t other =
          __shfl_xor_sync(kAllLanes, is_upper ? words[low] : words[low | bit], bit);
      words[low] = is_upper ? other : words[low];
      words[low | bit] = is_upper ? words[low | bit] : other;
    }
  }
}

// Q·Kᵀ for one tile of tokens, and then in its place the softmax's weights.
template <class C>
struct Scores {
  float values[C::kTokens / 2];
};

// The weights, rounded, as the left operand of a product with V: four registers for 16 tokens.
template <class C>
struct Weights {
  uint32_t values[C::kTokens / 16][4];

  __device__ void round(const Scores<C>& scores) {
#pragma unroll
    for (int i = 0; i < C::kTokens / 4; ++i) {
      values[i / 4][i % 4] =
          pack<typename C::Operand>(scores.values[2 * i], scores.values[2 * i + 1]);
    }
  }
};

// The rows' attention over the tokens so far, not yet normalised. Columns from kValueDim on only
// fill the product up to a width that its instruction has.
template <class C>
struct Partial {
  static constexpr int kUsed = C::kValueDim / 2;

  float values[C::kOutputColumns / 2] = {};
  OnlineSoftmax<2> softmax;

  __device__ void rescale(const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < kUsed; ++i) values[i] *= factors[row_of_element(i)];
  }
};

}  // namespace cubinet::tiled
