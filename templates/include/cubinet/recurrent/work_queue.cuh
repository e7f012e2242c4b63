// Hands out a launch's work items, some of which wait for earlier ones. Blocks claim them in order,
// so an item waits only for items in running blocks, and the launch cannot deadlock however few SMs
// it gets. The queue is two counters at the start of scratch memory, which it leaves at zero.
#pragma once

#include <cubinet/relaxed.cuh>
#include <cubinet/warp.cuh>

namespace cubinet::recurrent {

struct WorkQueue {
  static constexpr int kBytes = 256;  // each counter has a cache line of its own

  void* scratch;

  // Returns the number of the block's next item, for one thread. Of all the `items`, exactly
  // `reported` must be reported.
  //
  // Each block stops at its first claim past the last item, so the number of claims is known, and
  // the last of them wraps the counter. It also clears the progress, by subtracting, because a
  // report may still be on its way.
  __device__ __forceinline__ int claim(int items, int reported) const {
    const int last_claim = items + gridDim.x - 1;
    const int number = atomicInc(static_cast<uint32_t*>(scratch), last_claim);
    // Opaque, or ptxas 12.6 keeps the address in registers that the caller cannot spare.
    if (number == last_claim) atomicSub(progress() + detail::warp::opaque(0), reported);
    return number;
  }

  // Counts an item as finished. For one thread, once the block has synchronised.
  __device__ void report() const {
    __threadfence();
    report_empty();
  }

  // The same for an item that wrote nothing.
  __device__ void report_empty() const { atomicAdd(progress(), 1); }

  // Waits for so many reports. For a whole warp.
  __device__ void wait_for(int items) const {
    while (__any_sync(detail::warp::kAllLanes, load_relaxed(progress()) < items)) continue;
    __threadfence();
  }

 private:
  __device__ uint32_t* progress() const { return static_cast<uint32_t*>(scratch) + 32; }
};

}  // namespace cubinet::recurrent
