// An 8-bit cache is widened to fp16, which takes one instruction for two values where bf16 takes
// four. So bf16 queries must become fp16 too. To fit its range, each row is divided by the power of
// two that brings its largest value to between 2^14 and 2^15. Its scores are multiplied by that.
#pragma once

#include <cubinet/convert.cuh>
#include <cubinet/warp.cuh>

namespace cubinet::attention {

using namespace detail::warp;

// Finds that power of two for a row of bf16 that four neighbouring lanes share.
class QueryRange {
 public:
  __device__ void include(uint4 eight) {
    const uint32_t words[] = {eight.x, eight.y, eight.z, eight.w};
    for (uint32_t word : words) exponents = __vmaxu2(exponents, word & 0x7f807f80);
  }

  // The whole warp calls it.
  __device__ float divisor() const {
    const uint32_t own = max(exponents << 16, exponents & 0xffff0000);
    const uint32_t pair = max(own, __shfl_xor_sync(kAllLanes, own, 1));
    return __uint_as_float(max(pair, __shfl_xor_sync(kAllLanes, pair, 2))) * 0x1p-14f;
  }

 private:
  uint32_t exponents = 0x0d800d80;  // 2^-100 twice, so that a row of zeros has a divisor
};

// Two bf16 values times `factor`, as fp16.
__device__ __forceinline__ uint32_t scaled_to_f16(uint32_t two, float factor) {
  const float2 wide = unpack<bf16>(two);
  return pack<f16>(wide.x * factor, wide.y * factor);
}

}  // namespace cubinet::attention
