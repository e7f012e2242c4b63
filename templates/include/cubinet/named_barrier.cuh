// Private: a barrier for some of a block's warps, on any target.
#pragma once

namespace cubinet::detail {

// One of a block's barriers 1 to 15, which `Threads` threads reach; __syncthreads() has number 0.
template <int Threads>
struct NamedBarrier {
  int number;

  __device__ __forceinline__ void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(Threads) : "memory");
  }
  __device__ __forceinline__ void arrive_and_wait() const {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(Threads) : "memory");
  }
};

}  // namespace cubinet::detail
