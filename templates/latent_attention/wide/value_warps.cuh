// The two warpgroups that compute P·V by wgmma, each for half of the latent's dimensions. That
// takes them only a few instructions a tile, so they also plan and load.
#pragma once

#include <cubinet/wgmma.cuh>

#include "../epilogue.cuh"
#include "tma.cuh"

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
  static constexpr bool kWidens = sizeof(typename C::Cache) == 1;

  Shared<C>& smem;
  int nth = -C::kStages - 2;  // the steps below 0 only fill the pipeline

  __device__ static int warp() { return opaque(threadIdx.x) / kLanes; }
  __device__ static int first_row() { return warp() % kGroupWarps * 16; }
  __device__ static int first_dim() { return warp() / kGroupWarps * kGroupDims; }

  __device__ StepKind kind_of(uint32_t step) const { return smem.pipeline.kind_of(step); }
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
      const int next = nth++ + C::kStages;
      if (next == 0 || (next > 0 && kind_of(next - 1) != StepKind::kEnd)) load(p, next);
      __syncwarp();
      commit_copies();
      if (warp_uniform(warp() == C::kPlannerWarp)) {
        smem.planner.plan(p, pipeline.step(next + 2), pipeline.duty);
      }
      commit_copies();
      if constexpr (kWidens) {
        if (next > 0 && kind_of(next - 1) == StepKind::kTile) widen(next - 1);
      }
    } while (nth < 0);
    smem.scored(nth).arrive_and_wait();
    return kind_of(nth);
  }

  __device__ void load(const Params& p, uint32_t step) const {
    if (C::kUsesTma && p.box_tokens && load_by_tma(p, smem, step, warp())) return;
    load_step(p, smem.pipeline.step(step), smem.pipeline.stage(step), warp(), policy_for(p));
    if (kWidens && kind_of(step) == StepKind::kTile) return;
    smem.loaded(step).arrive_after_copies();
    if (lane() == 0) smem.loaded(step).arrive();
  }

  // For the step that was loaded before the last.
  __device__ void widen(uint32_t step) const {
    wait_copies<3>();
    TokenRows<C>(smem.pipeline.stage(step), warp()).widen();
    smem.loaded(step).arrive(lane() == 0 ? 2 : 1);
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
      wgmma<typename C::Staged>(output, describe<PanelTile>(weights_smem, 0, token),
                                describe_transposed<typename C::TokenTile>(values_smem, token, 0));
    }
    commit_wgmmas();
    wait_wgmmas<0>(output);
  }
};

}  // namespace cubinet::latent::wide
