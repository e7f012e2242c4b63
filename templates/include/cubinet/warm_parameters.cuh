// Private. The constant cache is cold at a launch, so each line of a long parameter list stalls its
// first reader. Reading them all while the previous kernel ends takes that off the critical path.
#pragma once

#include <cubinet/types.cuh>

namespace cubinet::detail {

// Keeps ptxas from dropping a value, or from putting it off until after a wait. Any use will do.
// All lanes should have the same value, or ptxas takes what follows for divergent.
__device__ __forceinline__ void compute_now(uint32_t value) {
  if (value == 0x9e3779b9) __nanosleep(0);
}

template <class... Parameters>
__device__ __forceinline__ void warm_parameters(const Parameters&... parameters) {
  constexpr int kEvery = 4;  // at most 32 bytes apart
  uint32_t digest = 0;
  int index = 0;
  auto read = [&]<class T>(const T& parameter) {
    if (index++ % kEvery) return;
    if constexpr (sizeof(T) == 4) digest ^= bit_cast<uint32_t>(parameter);
    if constexpr (sizeof(T) == 8) digest ^= uint32_t(bit_cast<uint64_t>(parameter));
  };
  (read(parameters), ...);
  compute_now(digest);
}

}  // namespace cubinet::detail
