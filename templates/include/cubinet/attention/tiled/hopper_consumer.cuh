// The warpgroups that multiply, 64 rows each, on FlashAttention-3's schedule (Shah et al.,
// arXiv:2407.08608). A warpgroup starts Q·Kᵀ of one tile together with P·V of the tile before, and
// computes the softmax while they run. They take turns at starting their products, so that the
// tensor cores serve one while the others are in their softmax.
#pragma once

#include <cubinet/attention/tiled/epilogue.cuh>
#include <cubinet/attention/tiled/hopper_config.cuh>
#include <cubinet/attention/tiled/queries.cuh>
#include <cubinet/attention/tiled/weigh.cuh>
#include <cubinet/wgmma.cuh>

namespace cubinet::tiled {

template <class C>
class Consumer {
 public:
  __device__ Consumer(SharedMemory<C>& smem, int warp) : smem(smem), warp(warp) {
    if (group() == C::kGroups - 1) pass_turn();
  }

  __device__ void run(const auto& p) {
    bool has_item = fetch_item(p, 0);
#pragma unroll 1
    for (uint32_t nth = 0; has_item; ++nth) {
      const WorkItem& item = smem.items[nth % smem.kItems];
      const int first_tile = warp_uniform(item.first_tile), end_tile = warp_uniform(item.end_tile);
      if (C::kForDrafts && p.new_k) {
        append_new_tokens<C>(p, item, warp);
        smem.appended(nth).arrive();
      }
      if (skips(p, item)) {
        if (first_tile < end_tile) skip_tiles(end_tile - first_tile);
        wait_copies<0>();
        has_item = fetch_item(p, nth + 1);
        smem.release_item(nth);
        continue;
      }
      const ScoreRules<C> rules(p, item,
                                prepare_queries<C>(p, item, shared_address(smem.queries), warp));
      Partial<C> partial;
      mute_absent_rows(p, item, partial.softmax);
      if (first_tile < end_tile) attend_tiles(p, item, rules, first_tile, end_tile, partial);

      has_item = fetch_item(p, nth + 1);
      const Epilogue<C> epilogue(p, item, warp);
      wait_wgmmas<0>(partial.values);
      if (first_tile < end_tile) release<Side::kValues>(step - 1);
      epilogue.finish(p, partial);
      smem.release_item(nth);
    }
  }

 private:
  SharedMemory<C>& smem;
  const int warp;
  uint32_t step = 0;  // of the next tile of keys

  // Returns with the last P·V under way.
  __device__ void attend_tiles(const auto& p, const WorkItem& item, const ScoreRules<C>& rules,
                               int first_tile, int end_tile, Partial<C>& partial) {
    Scores<C> scores;
    Weights<C> weights;
    fence_async_shared();  // for Q
    bool is_special = wait_for_keys(rules, first_tile);
    wait_for_turn();
    start_scores(scores);
    pass_turn();
    wait_wgmmas<0>(scores.values);
    if (is_special) apply_rules(p, item, rules, first_tile, scores);
    release<Side::kKeys>(step);
    follow_max(scores, rules.scale, partial.softmax, [](auto&) {});
    to_exponents(scores, rules.scale, partial.softmax);
    exponentiate(scores, partial.softmax);
    weights.round(scores);
    wait_for<Side::kValues>(step++);

#pragma unroll 1
    for (int tile = first_tile + 1; tile < end_tile; ++tile, ++step) {
      is_special = wait_for_keys(rules, tile);
      wait_for_turn();
      start_scores(scores);
      start_values(partial, weights);
      pass_turn();
      wait_wgmmas<1>(scores.values);
      if (__builtin_expect(is_special, false)) apply_rules(p, item, rules, tile, scores);
      release<Side::kKeys>(step);
      follow_max(scores, rules.scale, partial.softmax, [&](const float (&factors)[2]) {
        wait_wgmmas<0>(partial.values);
        partial.rescale(factors);
      });
      to_exponents(scores, rules.scale, partial.softmax);
      // ptxas waits for P·V as early as it can. The wait for V, a loop, keeps that behind the
      // above.
      detail::pin(scores.values);
      wait_for<Side::kValues>(step);
      wait_wgmmas<0>(partial.values, weights.values);
      release<Side::kValues>(step - 1);
      exponentiate(scores, partial.softmax);
      weights.round(scores);
    }

    wait_for_turn();
    start_values(partial, weights);
    pass_turn();
  }

  // Whether this warpgroup has no rows, and leaves out its products. A sequence's last tile of rows
  // must not run far ahead of its others, with which it shares K and V in L2. So it skips only in a
  // short item, or where the producers widen the tiles and compete for instructions.
  __device__ bool skips(const auto& p, const WorkItem& item) const {
    constexpr int kShortTiles = ceil_div(1024, C::kTokens);
    const bool may_lead = C::kWidens || item.end_tile - item.first_tile <= kShortTiles;
    const int first_row = (may_lead ? item.first_row : 0) + 64 * group();
    return warp_uniform(first_row >= item.sequence.rows(p));
  }

  // Rows that only fill the tile up get a max that makes all their weights 0. Products of zeros
  // take less power, and power limits the clock.
  __device__ void mute_absent_rows(const auto& p, const WorkItem& item,
                                   OnlineSoftmax<2>& softmax) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (item.first_row + own_row(warp, r) >= item.sequence.rows(p)) softmax.max[r] = -kInitialMax;
    }
  }

  // A warpgroup without rows, as beside a single query, only takes its turns and frees the stages.
  __device__ void skip_tiles(int tiles) {
#pragma unroll 1
    for (int nth = 0; nth < tiles; ++nth, ++step) {
      wait_for<Side::kKeys>(step);
      wait_for_turn();
      pass_turn();
      release<Side::kKeys>(step);
      if (nth > 0) release<Side::kValues>(step - 1);
      wait_for<Side::kValues>(step);
    }
    wait_for_turn();
    pass_turn();
    release<Side::kValues>(step - 1);
  }

  __device__ void start_scores(Scores<C>& scores) const {
    const uint32_t q_smem =
        shared_address(smem.queries) + C::QueryTile::offset(64, 0) * opaque(group());
    const uint32_t k_smem = smem.template tile<Side::kKeys>(step);
    begin_wgmmas(scores.values);
#pragma unroll
    for (int dim = 0; dim < C::kHeadDim; dim += 16) {
      wgmma<typename C::Operand>(scores.values, describe<typename C::QueryTile>(q_smem, 0, dim),
                                 describe<typename C::KeyTile>(k_smem, 0, dim), dim > 0);
    }
    commit_wgmmas();
  }

  // For the tile before `step`.
  __device__ void start_values(Partial<C>& partial, Weights<C>& weights) const {
    const uint32_t v_smem = smem.template tile<Side::kValues>(step - 1);
    begin_wgmmas(partial.values, weights.values);
#pragma unroll
    for (int token = 0; token < C::kTokens; token += 16) {
      wgmma<typename C::Operand>(partial.values, weights.values[token / 16],
                                 describe_transposed<typename C::ValueTile>(v_smem, token, 0));
    }
    commit_wgmmas();
  }

  // Only the lane that releases the stage reads what was told of it.
  __device__ auto& presence() const { return smem.presence[step % C::kStages]; }
  __device__ bool has_gaps() const { return lane() == 0 && presence().has_gaps; }

  // Returns whether the tile is special.
  __device__ bool wait_for_keys(const ScoreRules<C>& rules, int tile) const {
    wait_for<Side::kKeys>(step);
    return rules.is_special(tile, has_gaps());
  }

  __device__ void apply_rules(const auto& p, const WorkItem& item, const ScoreRules<C>& rules,
                              int tile, Scores<C>& scores) const {
    auto present = [&](int word) {
      return __shfl_sync(kAllLanes, lane() == 0 ? presence().words[word] : 0, 0);
    };
    rules.apply(p, item, warp, tile, has_gaps(), present, scores);
  }

  // Starts to fetch an item's Q over that of the last, whose rows only this warp's results need.
  __device__ bool fetch_item(const auto& p, uint32_t nth) const {
    const WorkItem& item = smem.wait_for_item(nth);
    if (warp_uniform(item.is_end())) return false;
    fetch_queries<C>(p, item, shared_address(smem.queries), warp);
    commit_copies();
    return true;
  }

  template <Side side>
  __device__ void wait_for(uint32_t of_step) const {
    smem.template ring<side>().wait_until_full(of_step);
  }

  template <Side side>
  __device__ void release(uint32_t of_step) const {
    if (lane() == 0) smem.template ring<side>().empty(of_step).arrive();
  }

  using Turn = detail::NamedBarrier<2 * kGroupWarps * kLanes>;
  __device__ int group() const { return warp / kGroupWarps; }
  __device__ void wait_for_turn() const { Turn{1 + group()}.arrive_and_wait(); }
  __device__ void pass_turn() const { Turn{group() == C::kGroups - 1 ? 1 : 2 + group()}.arrive(); }
};

}  // namespace cubinet::tiled
