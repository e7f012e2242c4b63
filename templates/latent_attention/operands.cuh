// What the tensor cores multiply. An e4m3 cache widens to fp16 exactly and in one instruction, so
// queries in bf16 must then become fp16 too.
#pragma once

#include <cubinet/convert.cuh>
#include <cubinet/warp.cuh>

namespace cubinet::latent {

template <class Variant>
using OperandOf = conditional<sizeof(typename Variant::Cache) == 1, f16, typename Variant::Query>;

template <class C>
constexpr bool kConvertsQueries = !is_same<typename C::Query, OperandOf<C>>;

// Converts a warp's fragments of Q. A power of two first brings the largest finite value to between
// 2^14 and 2^15. So none overflows, and only those below 2^-31 of it lose bits.
class QueryConversion {
 public:
  // read(slice, fragment) gives each of the fragments.
  __device__ QueryConversion(int slices, auto read) {
    constexpr uint32_t kExponents = 0x7f807f80, kOnes = 0x00800080;
    uint32_t largest = 0;  // in both halves, and 1 too high, so that infinity and NaN wrap to 0
#pragma unroll 3
    for (int slice = 0; slice < slices; ++slice) {
      uint32_t fragment[4] = {};
      read(slice, fragment);
#pragma unroll
      for (uint32_t pair : fragment) {
        largest = __vmaxu2(largest, ((pair & kExponents) + kOnes) & kExponents);
      }
    }
    exponent =
        max(detail::warp::warp_uniform(int(max(largest >> 23, largest >> 7 & 0xff))) - 15, 1);
  }

  __device__ void convert(uint32_t (&fragment)[4]) const {
    const float factor = __int_as_float((254 - exponent) << 23);
#pragma unroll
    for (uint32_t& pair : fragment) {
      const float2 two = unpack<bf16>(pair);
      pair = pack<f16>(two.x * factor, two.y * factor);
    }
  }

  __device__ float score_factor() const { return __int_as_float(exponent << 23); }

 private:
  int exponent;  // of score_factor, biased
};

}  // namespace cubinet::latent
