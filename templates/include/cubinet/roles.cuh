// Private: for the built-in kernels whose warpgroups have different jobs.
#pragma once

#include <cubinet/arch.cuh>
#include <cubinet/named_barrier.cuh>
#include <cubinet/types.cuh>

static_assert(cubinet::detail::kIsSm90a, "<cubinet/roles.cuh> needs the target sm_90a");

namespace cubinet::detail {

// A whole warpgroup goes from the registers that each thread was launched with to `Count`.
template <int Count, int AtLaunch>
__device__ __forceinline__ void set_registers() {
  if constexpr (Count < AtLaunch) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
  if constexpr (Count > AtLaunch) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// True in one lane of the warp, and always the same. Unlike a test of the lane's number, it tells
// ptxas that a TMA instruction under it needs no loop over the lanes.
__device__ __forceinline__ bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

}  // namespace cubinet::detail
