// The two warpgroups that compute P·V by wgmma, each for half of the latent's dimensions. That
// takes them only a few instructions a tile, so they also plan and load.
#pragma once

#include <cubinet/wgmma.cuh>

#include "config.cuh"

namespace cubinet::latent::wide {

template <class C>
class ValueWarps {
 public:
  __device__ explicit ValueWarps(Shared<C>& smem) : smem(smem) {}

  __device__ void run(const Params& p) {
#pragma unroll 1
    do {
      float output[kGroupDims / 2] = {};
#pragma unroll 1
      while (next_step(p) == StepKind::kTile) multiply(output);
      if (nth > 0) {
        store_rows<C>(p, smem.pipeline.step(nth - 1).split, first_row(), first_dim(), output,
                      {factor(0), factor(1)});
      }
    } while (kind_of(nth) != StepKind::kEnd);
  }

 private:
  static constexpr int kGroupDims = C::kLatentDim / 2;

  Shared<C>& smem;
  int nth = -C::kStages - 2;  // the steps below 0 only fill the pipeline

  __device__ static int warp() { return opaque(threadIdx.x) / kLanes; }
  __device__ static int first_row() { return warp() % kGroupWarps * 16; }
  __device__ static int first_dim() { return warp() / kGroupWarps * kGroupDims; }

  __device__ StepKind kind_of(uint32_t step) const {
    return StepKind(warp_uniform(int(smem.pipeline.step(step).kind)));
  }
  __device__ float factor(int r) const {
    return smem.factors[uint32_t(nth) % C::kStages][first_row() + lane() / 4 + 8 * r];
  }

  // Refills this step's stage, and waits until the score warps are done with the next step. Each
  // step commits two groups of copies: the rows of one step, and the ids of the second after it.
  __device__ StepKind next_step(const Params& p) {
    auto& pipeline = smem.pipeline;
#pragma unroll 1
    do {
      wait_copies<2>();  // the ids of the step to load
      smem.sync_value_warps();
      const int loaded = nth++ + C::kStages;
      if (loaded >= 0) load_step(p, pipeline.step(loaded), pipeline.stage(loaded), warp());
      commit_copies();
      if (loaded == 1 || (loaded > 1 && kind_of(loaded - 2) != StepKind::kEnd)) {
        hand_over(loaded - 1);
      }
      if (warp_uniform(warp() == C::kPlannerWarp)) {
        pipeline.planner.plan(p, pipeline.step(loaded + 2));
      }
      commit_copies();
    } while (nth < 0);
    smem.scored(nth).arrive_and_wait();
    return kind_of(nth);
  }

  __device__ void hand_over(uint32_t step) const {
    wait_copies<2>();
    if constexpr (sizeof(typename C::Cache) == 1) {
      if (kind_of(step) == StepKind::kTile) TokenRows<C>(smem.pipeline.stage(step), warp()).widen();
    }
    smem.loaded(step).arrive();
  }

  __device__ void multiply(float (&output)[kGroupDims / 2]) const {
    const float factors[] = {factor(0), factor(1)};
    if (__any_sync(kAllLanes, factors[0] != 1 | factors[1] != 1)) {
#pragma unroll
      for (int i = 0; i < kGroupDims / 2; ++i) output[i] *= factors[tiled::row_of_element(i)];
    }
    const uint32_t weights_smem = warp_uniform(int(smem.rope_panel(nth)));
    const uint32_t values_smem =
        warp_uniform(int(smem.pipeline.stage(nth) + C::TokenTile::offset(0, 2 * first_dim())));
    begin_wgmmas(output);
#pragma unroll
    for (int token = 0; token < C::kTokens; token += 16) {
      wgmma<typename C::Query>(output, describe<PanelTile>(weights_smem, 0, token),
                               describe_transposed<typename C::TokenTile>(values_smem, token, 0));
    }
    commit_wgmmas();
    wait_wgmmas<0>(output);
  }
};

}  // namespace cubinet::latent::wide
