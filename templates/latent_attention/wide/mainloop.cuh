// The main loop for 64 rows: each warpgroup takes its role, and the registers that go with it.
#pragma once

#include "score_warps.cuh"
#include "value_warps.cuh"

namespace cubinet::latent::wide {

template <class Variant, int ClusterBlocks>
__device__ void Config<Variant, ClusterBlocks>::attend_range(const Params& p, SharedMemory& smem) {
  const int warp = uniform_warp();
  if (warp < kStages && lane() == 0) smem.loaded(warp).init(smem.kArrivals);
  fence_barrier_init();
  __syncthreads();
  if (warp == kPlannerWarp) smem.pipeline.start_range(p, smem.planner);

  if (warp < kLoaderWarps) {
    detail::set_registers<kValueRegisters, kLaunchRegisters>();
    ValueWarps<Config>(smem).run(p);
    smem.sync_value_warps();
    if (const int own = opaque(threadIdx.x); own < kStages) smem.loaded(own).invalidate();
    detail::set_registers<kLaunchRegisters, kValueRegisters>();
  } else {
    detail::set_registers<kScoreRegisters, kLaunchRegisters>();
    ScoreWarps<Config>(smem).run(p);
    smem.sync_score_warps();
    detail::set_registers<kLaunchRegisters, kScoreRegisters>();
  }
}

}  // namespace cubinet::latent::wide
