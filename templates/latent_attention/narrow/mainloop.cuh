// The main loop for 16 or 32 rows. All eight warps load and multiply, in step with each other.
#pragma once

#include "scores.cuh"
#include "softmax.cuh"
#include "values.cuh"

namespace cubinet::latent::narrow {

template <class Variant, int Rows>
__device__ void Config<Variant, Rows>::attend_range(const Params& p, SharedMemory& smem) {
  // A step is planned, loaded and multiplied this many rounds apart. One round's copies are one
  // group: the ids of the step that it plans, and the rows of the one that it loads.
  constexpr int kAhead = kStages - 1;

  auto& pipeline = smem.pipeline;
  const int warp = warp_index();
  const float scale = logit_scale(p);
  const auto policy = p.is_read_once ? CachePolicy::evict_first() : CachePolicy::evict_normal();
  ScoreProduct<Config> scores(warp);
  Softmax<Config> softmax;
  ValueProduct<Config> values(warp);

#pragma unroll 1
  for (int nth = -2 * kAhead;; ++nth) {
    wait_copies<kAhead - 1>();
    __syncthreads();
    if (nth >= -kAhead) {
      load_step(p, pipeline.step(nth + kAhead), pipeline.stage(nth + kAhead), warp, policy);
    }
    if (warp == kPlannerWarp) pipeline.planner.plan(p, pipeline.step(nth + 2 * kAhead));
    commit_copies();
    if (nth < 0) continue;

    const Step<Config>& step = pipeline.step(nth);
    if (warp_uniform(step.kind == StepKind::kTile)) {
      scores.multiply(pipeline.stage(nth), smem);
      __syncthreads();
      softmax.weigh(p, step, scale, smem);
      __syncthreads();
      values.multiply(pipeline.stage(nth), smem);
      continue;
    }
    if (nth > 0) {
      const Split& ended = pipeline.step(nth - 1).split;
      softmax.close(p, ended, smem);
      __syncthreads();
      values.store(p, ended, smem);
      if (warp_uniform(ended.combines > 0)) combine_own_splits<Config>(p, ended);
    }
    if (warp_uniform(step.kind == StepKind::kEnd)) return;
    scores.read_queries(pipeline.stage(nth));
    softmax.start(p, step.split);
  }
}

}  // namespace cubinet::latent::narrow
