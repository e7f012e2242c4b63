// Private: a thread's place in its block, as the built-in kernels ask for it.
#pragma once

#include <cubinet/types.cuh>

namespace cubinet::detail::warp {

constexpr int kLanes = 32;
constexpr uint32_t kAllLanes = ~0u;

// Returns `value`, but hides from the compiler that it is loop-invariant. It would otherwise hoist
// dozens of rarely used offsets out of a main loop, into registers that the accumulators need.
__device__ __forceinline__ int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Not an overload of `opaque`, which would make every call with an unsigned value ambiguous.
__device__ __forceinline__ float opaque_float(float value) {
  asm volatile("" : "+f"(value));
  return value;
}

template <class T>
__device__ __forceinline__ T* opaque_pointer(T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

// Makes some members of a copy of the kernel's parameters opaque, for code that runs once a work
// item. The compiler would otherwise work out all that follows from them before the first item, and
// keep it in registers throughout.
template <class... Numbers>
__device__ __forceinline__ void unhoist(Numbers&... numbers) {
  ((numbers = opaque(numbers)), ...);
}

// ptxas moves no instruction across this. Left to itself it starts work as early as it has
// registers for, and now and then misjudges by a few and spills. The instruction signals an empty
// set of profiling events, and so does nothing.
__device__ __forceinline__ void schedule_fence() { asm volatile("pmevent.mask 0;" ::: "memory"); }

__device__ __forceinline__ int lane() { return opaque(threadIdx.x) & (kLanes - 1); }

// Returns `value`, which must be the same in all lanes, in a form that ptxas knows to be uniform.
// A branch on a value that might differ makes ptxas guard every later shuffle and barrier against
// divergence, which costs instructions and registers.
__device__ __forceinline__ bool warp_uniform(bool value) { return __all_sync(kAllLanes, value); }
__device__ __forceinline__ int warp_uniform(int value) {
  return __reduce_max_sync(kAllLanes, value);
}

// The warp's number in its block, made uniform by a shuffle. All lanes must call it.
__device__ __forceinline__ int uniform_warp() {
  return __shfl_sync(kAllLanes, threadIdx.x / kLanes, 0);
}

// The same by a reduction, for code that runs before sm_90, where ptxas does not trust the shuffle.
__device__ __forceinline__ int warp_index() { return warp_uniform(int(threadIdx.x / kLanes)); }

template <class T>
__device__ __forceinline__ T* shuffle_pointer(T* pointer, int source_lane) {
  return reinterpret_cast<T*>(
      __shfl_sync(kAllLanes, reinterpret_cast<unsigned long long>(pointer), source_lane));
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
