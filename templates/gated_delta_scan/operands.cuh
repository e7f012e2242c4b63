// Rounds fp32 accumulators to the 16-bit operands of the next product. An operand can keep what the
// rounding lost as a low part. Three products of parts then come within 2^-16 of the exact one.
#pragma once

#include <cubinet/convert.cuh>
#include <cubinet/mma.cuh>

namespace cubinet::gated_delta_scan {

// Two neighbouring values.
struct SplitPair {
  uint32_t high, low;
};

template <class T>
__device__ __forceinline__ SplitPair split(float first, float second) {
  const uint32_t high = pack<T>(first, second);
  const float2 kept = unpack<T>(high);
  return {high, pack<T>(first - kept.x, second - kept.y)};
}

// A 16 × 16 matrix, laid out as the left operand of mma.sync and wgmma. Low parts that nothing
// reads cost nothing.
template <class T>
struct Operand {
  uint32_t high[4], low[4];

  // From eight accumulators in a row, which are two of mma.sync's results side by side.
  __device__ static Operand of(const float* values) {
    Operand operand;
#pragma unroll
    for (int i = 0; i < 4; ++i) operand.set(i, split<T>(values[2 * i], values[2 * i + 1]));
    return operand;
  }

  __device__ void set(int index, SplitPair pair) { high[index] = pair.high, low[index] = pair.low; }
};

// sums += a × bᵀ, for one warp.
template <bool Refined, class T>
__device__ __forceinline__ void add_product(float (&sums)[8], const Operand<T>& a,
                                            const Operand<T>& b) {
  auto* halves = reinterpret_cast<float (*)[4]>(sums);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    mma<T>(halves[i], a.high, {b.high[i], b.high[i + 2]});
    if constexpr (Refined) {
      mma<T>(halves[i], a.low, {b.high[i], b.high[i + 2]});
      mma<T>(halves[i], a.high, {b.low[i], b.low[i + 2]});
    }
  }
}

}  // namespace cubinet::gated_delta_scan
