// The part of shared memory that both main loops have: the stages, the steps that say what is in
// them, and the block's claims on Stream-K ranges.
#pragma once

#include "scratch.cuh"

namespace cubinet::latent {

template <class C>
struct Pipeline {
  static constexpr int kSteps = 2 * C::kStages;  // from the one that is planned to the last ended

  union {
    char stages[C::kStages][C::kStageBytes];
    Scheduler<C::kThreads / kLanes> scheduler;               // before a range's first load
    char combine_room[C::kThreads * sizeof(PartialResult)];  // after the last range
  };
  Step<C> steps[kSteps];
  CombineDuty duty;
  int claim;
  int deferred;  // where in the scratch header the block's newest DeferredDuty lies

  // Steps count from 0 in each range.
  __device__ Step<C>& step(uint32_t nth) { return steps[nth % kSteps]; }
  __device__ uint32_t stage(uint32_t nth) const { return shared_address(stages[nth % C::kStages]); }

  __device__ StepKind kind_of(uint32_t nth) { return StepKind(warp_uniform(int(step(nth).kind))); }

  // The one thread that uses `claim`, and writes `duty` and `deferred`.
  __device__ static bool is_claimer() { return opaque(threadIdx.x) == C::kPlannerWarp * kLanes; }

  // Whether the claim stands for a range. It synchronises the block.
  __device__ bool has_range() const { return __syncthreads_or(is_claimer() && claim < gridDim.x); }

  // For the planner's warp, once the block has a range. A block may wait for other splits only when
  // no range is left, so any combine is put off. That happens only if the blocks do not all run at
  // once.
  __device__ void start_range(const Params& p, Planner<C>& planner) {
    if (lane() == 0 && duty.exists()) {
      const int place = claim * gridDim.y + blockIdx.y;
      scratch_header(p).deferred[place] = {duty, deferred};
      deferred = place, duty.splits.count = 0;
    }
    const int own = __shfl_sync(kAllLanes, lane() == 0 ? claim : 0, 0);
    planner.start(p, scheduler.range(own, p.sequences, opaque(p.ranges_reciprocal)));
  }

  // For the claimer.
  __device__ void resume_deferred_duty(const Params& p) {
    DeferredDuty& newest = scratch_header(p).deferred[deferred];
    duty = newest.duty, deferred = newest.earlier;
    memset(&newest, 0, sizeof(newest));
  }
};

}  // namespace cubinet::latent
