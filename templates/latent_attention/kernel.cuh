// DeepSeek's multi-head latent attention (arXiv:2405.04434) in its absorbed form: all heads share
// one latent for each token, which is both key and value. docs/latent-design.md tells the story.
//
// A config `C` brings the main loop: narrow/ has one for few rows, and wide/ one for many.
#pragma once

#include <cubinet/dependent_launch.cuh>

#include "combine.cuh"

namespace cubinet::latent {

// The part of shared memory that both main loops have.
template <class C>
struct Pipeline {
  static constexpr int kSteps = 2 * C::kStages;  // from the one that is planned to the last ended

  union {
    char stages[C::kStages][C::kStageBytes];
    Scheduler<C::kThreads / kLanes> scheduler;  // needed only before a range's first load
  };
  Step<C> steps[kSteps];
  Planner<C> planner;
  int claim;
  int deferred;  // where in the scratch header the block's newest DeferredDuty lies

  // Steps count from 0 in each range.
  __device__ Step<C>& step(uint32_t nth) { return steps[nth % kSteps]; }
  __device__ uint32_t stage(uint32_t nth) const { return shared_address(stages[nth % C::kStages]); }

  // For one thread. A block may wait for other splits only once no range is left, so if it gets
  // one, it puts its combine off. That happens only where the blocks do not all run at once.
  __device__ void claim_range(const Params& p) {
    claim = attention::claim_range(&scratch_header(p).claims[blockIdx.y]);
    if (claim >= gridDim.x || !planner.duty.exists()) return;
    const int place = claim * gridDim.y + blockIdx.y;
    scratch_header(p).deferred[place] = {planner.duty, deferred};
    deferred = place;
  }

  // For the same thread.
  __device__ void resume_deferred_duty(const Params& p) {
    DeferredDuty& newest = scratch_header(p).deferred[deferred];
    planner.duty = newest.duty, deferred = newest.earlier;
    memset(&newest, 0, sizeof(newest));
  }
};

template <class C>
__device__ void attend(const Params& p) {
  extern __shared__ __align__(1024) char latent_smem[];
  auto& smem = *reinterpret_cast<typename C::SharedMemory*>(latent_smem);
  Pipeline<C>& pipeline = smem.pipeline;
  constexpr int kClaimer = C::kThreads - 1;  // the first threads have the lengths to read
  if (threadIdx.x == kClaimer) pipeline.planner.duty = {}, pipeline.deferred = kNoRange;
  wait_for_previous_kernel();
  clear_unused_queries<C>(p);

  while (true) {
    if (threadIdx.x == kClaimer) pipeline.claim_range(p);
    pipeline.scheduler.measure(Batch<C>{p});
    __syncthreads();
    if (warp_uniform(pipeline.claim >= gridDim.x)) break;
    if (warp_index() == C::kPlannerWarp) {
      pipeline.planner.start(
          p, pipeline.scheduler.range(pipeline.claim, p.sequences, opaque(p.ranges_reciprocal)));
    }
    C::attend_range(p, smem);
    __syncthreads();
  }
  allow_next_kernel();

  while (true) {
    if (warp_uniform(pipeline.planner.duty.exists())) combine<C>(p, pipeline.planner.duty);
    if (warp_uniform(pipeline.deferred == kNoRange)) break;
    __syncthreads();
    if (threadIdx.x == kClaimer) pipeline.resume_deferred_duty(p);
    __syncthreads();
  }
}

}  // namespace cubinet::latent
