// A small struct that a whole warp knows, in one register while it is not needed: each lane keeps
// one of its words.
#pragma once

#include "config.cuh"

namespace cubinet::gated_delta_scan {

template <class T>
class Stashed {
 public:
  Stashed() = default;

  __device__ explicit Stashed(const T& value) {
    const auto all = bit_cast<Words>(value);
    const int own = lane();
#pragma unroll
    for (int i = 0; i < kWords; ++i) word = own == i ? all.words[i] : word;
    word = opaque(word);
  }

  __device__ T get() const {
    Words all;
#pragma unroll
    for (int i = 0; i < kWords; ++i) all.words[i] = __shfl_sync(kAllLanes, word, i);
    return bit_cast<T>(all);
  }

  __device__ void store(T& to_smem) const {
    if (lane() < kWords) reinterpret_cast<int*>(&to_smem)[lane()] = word;
  }

 private:
  static constexpr int kWords = sizeof(T) / 4;
  static_assert(kWords <= kLanes);
  struct Words {
    int words[kWords];
  };

  int word = 0;
};

}  // namespace cubinet::gated_delta_scan
