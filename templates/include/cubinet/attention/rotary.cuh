// Rotary position embedding (Su et al., arXiv:2104.09864).
//
// The kernel's parameters, `p`, have the tables rope_cos and rope_sin, with their strides in bytes,
// and rope_pairs, rope_is_fp32 and rope_interleaved.
#pragma once

#include <cubinet/convert.cuh>

namespace cubinet::attention {

// The two dimensions that rotate together: neighbours if interleaved, or else one from each half
// (NeoX). From rope_pairs on they are neighbours, and are not rotated.
__device__ __forceinline__ int2 dims_of_pair(const auto& p, int pair) {
  const bool halves = !p.rope_interleaved && pair < p.rope_pairs;
  return halves ? int2{pair, pair + p.rope_pairs} : int2{2 * pair, 2 * pair + 1};
}

struct Angle {
  float cos;
  float sin;

  __device__ float2 rotate(float2 v) const {
    return {v.x * cos - v.y * sin, v.x * sin + v.y * cos};
  }
};

// One row of the rotary tables, in global or in shared memory.
struct RotaryRow {
  const char* cos;
  const char* sin;

  __device__ static RotaryRow at(const auto& p, int position) {
    return {static_cast<const char*>(p.rope_cos) + position * p.cos_stride,
            static_cast<const char*>(p.rope_sin) + position * p.sin_stride};
  }

  template <class T>
  __device__ Angle read(int pair) const {
    return {to_float(reinterpret_cast<const T*>(cos)[pair]),
            to_float(reinterpret_cast<const T*>(sin)[pair])};
  }

  template <class C>
  __device__ Angle angle(const auto& p, int pair) const {
    return p.rope_is_fp32 ? read<float>(pair) : read<typename C::Query>(pair);
  }
};

}  // namespace cubinet::attention
