// The warpgroup that computes Q·Kᵀ by wgmma, and the softmax.
#pragma once

#include <cubinet/attention/tiled/weigh.cuh>
#include <cubinet/fences.cuh>
#include <cubinet/matrix_load.cuh>
#include <cubinet/mma.cuh>
#include <cubinet/wgmma.cuh>

#include "config.cuh"

namespace cubinet::latent::wide {

template <class C>
class ScoreWarps {
 public:
  __device__ explicit ScoreWarps(Shared<C>& smem) : smem(smem) {}

  __device__ void run(const Params& p) {
    if (threadIdx.x == C::kThreads - 1) smem.scale = logit_scale(p);
    smem.loaded(nth).arrive_and_wait();
#pragma unroll 1
    while (warp_uniform(step().kind != StepKind::kEnd)) {
      read_queries();
      OnlineSoftmax<2> softmax;
#pragma unroll 1
      while (next_step() == StepKind::kTile) weigh_tile(p, softmax);
      close(p, softmax);
    }
    smem.scored(nth).arrive();
  }

 private:
  using Query = typename C::Query;

  Shared<C>& smem;
  uint32_t nth = 0;
  uint32_t queries[C::kLatentDim / 16][4];

  __device__ const Step<C>& step() const { return smem.pipeline.step(nth); }
  __device__ static int first_row() { return opaque(threadIdx.x) / kLanes % kGroupWarps * 16; }
  __device__ static int own_row(int r) { return first_row() + lane() / 4 + 8 * r; }

  __device__ StepKind next_step() {
    fence_async_shared();  // for the weights
    smem.scored(nth++).arrive();
    smem.loaded(nth).arrive_and_wait();
    fence_async_shared();  // for the rows, on behalf of the warps that still have copies under way
    return StepKind(warp_uniform(int(step().kind)));
  }

  __device__ void read_queries() {
    const uint32_t own_rows = PanelTile::offset(first_row(), 0) + 16 * lane();
#pragma unroll
    for (int byte = 0; byte < PanelTile::offset(16, 0); byte += 16 * kLanes) {
      *reinterpret_cast<uint4*>(smem.q_rope + own_rows + byte) =
          *shared_pointer<uint4>(smem.rope_panel(nth) + own_rows + byte);
    }
    const int row = first_row() + lane() % 16, column = lane() / 16 * 8;
#pragma unroll
    for (int dim = 0; dim < C::kLatentDim; dim += 16) {
      load_matrices(queries[dim / 16], smem.pipeline.stage(nth) +
                                           C::QueryTile::offset(row, 2 * (dim % 64 + column)) +
                                           dim / 64 * C::QueryTile::kPanelBytes);
    }
  }

  __device__ void weigh_tile(const Params& p, OnlineSoftmax<2>& softmax) {
    tiled::Scores<C> scores;
    const bool is_special = needs_rules(p, smem.scale);
    start_scores(scores);
    float scale = smem.scale;
    wait_wgmmas<0>(scores.values);
    if (__builtin_expect(is_special, false)) {
      apply_rules(p, scale, scores, softmax);
      scale = scale > 0 ? scale : 1;
    }
    tell_factors({1, 1});
    tiled::follow_max(scores, scale, softmax, [&](auto& factors) { tell_factors(factors); });
    smem.sync_score_warps();  // all have read the rope parts
    tiled::to_exponents(scores, scale, softmax);
    tiled::exponentiate(scores, softmax);
    store_weights(scores);
  }

  __device__ void start_scores(tiled::Scores<C>& scores) {
    const uint32_t stage_smem = warp_uniform(int(smem.pipeline.stage(nth)));
    auto keys = [&](int dim) { return describe<typename C::TokenTile>(stage_smem, 0, dim); };
    multiply_first_slice(stage_smem, scores);
    begin_wgmmas(scores.values);
#pragma unroll
    for (int dim = 0; dim < C::kRopeDim; dim += 16) {
      wgmma<Query>(scores.values, describe<PanelTile>(shared_address(smem.q_rope), 0, dim),
                   keys(C::kLatentDim + dim));
    }
#pragma unroll
    for (int dim = 16; dim < C::kLatentDim; dim += 16) {
      wgmma<Query>(scores.values, queries[dim / 16], keys(dim));
    }
    commit_wgmmas();
  }

  // wgmma cannot use a thread's first 24 registers, and the rest hold all but 16 dimensions of Q.
  // So these go through mma.sync, while the tensor cores are still busy with the last P·V.
  __device__ void multiply_first_slice(uint32_t stage_smem, tiled::Scores<C>& scores) const {
    const int own = lane();
    const uint32_t own_smem =
        stage_smem + C::TokenTile::offset(own % 8 + own / 16 * 8, own & 8 ? 16 : 0);
    scores = {};
#pragma unroll
    for (int token = 0; token < C::kTokens; token += 16) {
      uint32_t keys[4];
      load_matrices(keys, own_smem + C::TokenTile::offset(token, 0));
      auto* sums = reinterpret_cast<float (*)[4]>(scores.values + token / 2);
      mma<Query>(sums[0], queries[0], {keys[0], keys[1]});
      mma<Query>(sums[1], queries[0], {keys[2], keys[3]});
    }
  }

  // Whether a token is absent or hidden from some row, or the scale cannot wait until after the
  // max.
  __device__ bool needs_rules(const Params& p, float scale) const {
    const int2 ids = reinterpret_cast<const int2*>(step().ids)[lane()];
    const bool is_plain = step().is_present(p, ids.x) & step().is_present(p, ids.y) & scale > 0 &
                          step().first_token + C::kTokens <= step().split.seen_by(p, 0);
    return !warp_uniform(is_plain);
  }

  __device__ void apply_rules(const Params& p, float scale, tiled::Scores<C>& scores,
                              OnlineSoftmax<2>& softmax) const {
    const float factor = scale > 0 ? 1 : scale;
#pragma unroll
    for (int first = 0; first < C::kTokens; first += kLanes) {
      const int id = step().ids[first + lane()];
      const uint32_t present = __ballot_sync(kAllLanes, step().is_present(p, id));
      if (__any_sync(kAllLanes, step().is_out_of_range(p, id))) {
        softmax.sum[0] = softmax.sum[1] = not_a_number();
      }
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int seen = step().split.seen_by(p, own_row(r)) - step().first_token - first;
        const uint32_t bits = (present & bit_range(0, seen)) >> lane() % 4 * 2;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          float& score = scores.values[first / 2 + i / 2 * 4 + 2 * r + i % 2];
          score = bits >> (i / 2 * 8 + i % 2) & 1 ? score * factor : -infinity();
        }
      }
    }
  }

  __device__ void tell_factors(const float (&factors)[2]) const {
    if (lane() % 4 != 0) return;
    float* own = smem.factors[nth % C::kStages] + own_row(0);
    own[0] = factors[0], own[8] = factors[1];
  }

  __device__ void store_weights(const tiled::Scores<C>& scores) const {
    tiled::Weights<C> weights;
    weights.round(scores);
    const int row = first_row() + lane() % 16, column = lane() / 16 * 8;
#pragma unroll
    for (int token = 0; token < C::kTokens; token += 16) {
      store_matrices(smem.rope_panel(nth) + PanelTile::offset(row, 2 * (token + column)),
                     weights.values[token / 16]);
    }
  }

  // The factors travel with the step after the split's last.
  __device__ void close(const Params& p, const OnlineSoftmax<2>& softmax) const {
    auto factor = [&](int r) {
      return close_row<C, 4>(p, smem.pipeline.step(nth - 1).split, own_row(r), softmax.max[r],
                             softmax.sum[r]);
    };
    tell_factors({factor(0), factor(1)});
  }
};

}  // namespace cubinet::latent::wide
