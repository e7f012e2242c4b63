// How chunks pass between the producers and the state warps on targets other than sm_90a: named
// barriers, and cp.async. hopper/pipeline.cuh describes the types.
#pragma once

#include <cubinet/named_barrier.cuh>

#include "../tiles.cuh"

namespace cubinet::gated_delta_scan {

__device__ __forceinline__ void become_state_warp() {}
__device__ __forceinline__ void become_producer(const Params&) {}

// Named barriers take no shared memory and need no setting up. Number 1 is state passing's.
struct Barriers {
  using Barrier = detail::NamedBarrier<kStateThreads + kLanes>;

  __device__ void init() {}
  __device__ static Barrier full(int stage) { return {2 + stage}; }
  __device__ static Barrier empty(int stage) { return {2 + kStages + stage}; }
};

struct ConsumerEnd {
  const Barriers& barriers;

  __device__ void wait_until_full(int stage) const { barriers.full(stage).arrive_and_wait(); }
  __device__ void release(int stage) const { barriers.empty(stage).arrive(); }
  __device__ static void publish_outputs() {}
};

struct ProducerEnd {
  const Barriers& barriers;
  int stage;
  TileCopier copier;

  __device__ void start_loads(const Chunk& chunk) const { copier.start_loads(chunk); }
  __device__ void wait_for_keys(const Chunk&) const { copier.finish_loads(); }
  __device__ void hand_over() const { barriers.full(stage).arrive(); }
  __device__ void wait_until_empty() const { barriers.empty(stage).arrive_and_wait(); }
  __device__ void store_outputs(const Chunk& chunk) const { copier.store_outputs(chunk); }
  __device__ void finish_stores() const {}
};

}  // namespace cubinet::gated_delta_scan
