// Private: a thread's place in its block, as the built-in kernels ask for it.
#pragma once

#include <cubinet/types.cuh>

namespace cubinet::detail::warp {

constexpr int kLanes = 32;
constexpr uint32_t kAllLanes = ~0u;

// Hides that a value never changes. Otherwise the compiler would hoist dozens of rarely used
// offsets out of the main loop, and hold them in registers that the accumulators need.
__device__ __forceinline__ int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ __forceinline__ float opaque_float(float value) {
  asm volatile("" : "+f"(value));
  return value;
}

template <class T>
__device__ __forceinline__ T* opaque(T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

__device__ __forceinline__ int lane() { return opaque(threadIdx.x) & (kLanes - 1); }

// The shuffle tells the compiler that all lanes agree, and so that branches on it do not diverge.
// All lanes must call it.
__device__ __forceinline__ int uniform_warp() {
  return __shfl_sync(kAllLanes, threadIdx.x / kLanes, 0);
}

// Gives every thread of the block the value that thread 0 has.
__device__ __forceinline__ int broadcast(int& slot_smem, int value) {
  if (threadIdx.x == 0) slot_smem = value;
  __syncthreads();
  return slot_smem;
}

// The sum of the values of this lane and of those below it, in each run of `Width` lanes.
template <int Width = kLanes>
__device__ __forceinline__ int sum_through_lane(int value) {
#pragma unroll
  for (int distance = 1; distance < Width; distance *= 2) {
    const int below = __shfl_up_sync(kAllLanes, value, distance, Width);
    if (lane() % Width >= distance) value += below;
  }
  return value;
}

}  // namespace cubinet::detail::warp
