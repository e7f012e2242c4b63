// The main loop for 64 rows: each warpgroup takes its role, and the registers that go with it.
#pragma once

#include "score_warps.cuh"
#include "value_warps.cuh"

namespace cubinet::latent::wide {

template <class Variant>
__device__ void Config<Variant>::attend_range(const Params& p, SharedMemory& smem) {
  if (uniform_warp() < kLoaderWarps) {
    detail::set_registers<kValueRegisters, kLaunchRegisters>();
    ValueWarps<Config>(smem).run(p);
    smem.sync_value_warps();
    detail::set_registers<kLaunchRegisters, kValueRegisters>();
  } else {
    detail::set_registers<kScoreRegisters, kLaunchRegisters>();
    ScoreWarps<Config>(smem).run(p);
    smem.sync_score_warps();
    detail::set_registers<kLaunchRegisters, kScoreRegisters>();
  }
}

}  // namespace cubinet::latent::wide
