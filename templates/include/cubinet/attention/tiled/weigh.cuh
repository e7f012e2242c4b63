// From a tile's scores to its weights: softcap, mask, and the online softmax.
#pragma once

#include <cubinet/attention/paged_cache.cuh>
#include <cubinet/attention/tiled/fragments.cuh>

namespace cubinet::tiled {

// What a work item's options do to its scores.
template <class C>
class ScoreRules {
 public:
  // The positive factor from a score to a logit in base 2. It is left to the exponential, where it
  // costs nothing, unless `apply` must make the logits itself.
  RowFactors scale;

  // The rows of Q were divided by `divisors`.
  __device__ ScoreRules(const auto& p, const WorkItem& item, RowFactors divisors)
      : divisors(divisors), plain(item.plain_tiles) {
    const float factor = whole_scale(p, item);
    const bool is_applied = makes_logits(p, factor);
    if (is_applied) plain = {};
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      // It must not underflow, since 0 would turn a hidden token's -infinity into NaN.
      scale.of_row[r] = is_applied ? 1 : fmaxf(factor * divisors.of_row[r], 0x1p-126f);
    }
  }

  // Whether a tile needs `apply`. Most do not.
  __device__ bool is_special(int tile, bool has_gaps) const {
    return __any_sync(kAllLanes, !plain.contains(tile) | has_gaps);
  }

  // Caps the scores, and sets those of unseen tokens to -infinity. present(word) has a bit for each
  // token that was loaded, and is asked only if some lane `has_gaps`.
  __device__ void apply(const auto& p, const WorkItem& item, int warp, int tile, bool has_gaps,
                        auto present, Scores<C>& scores) const {
    const float factor = whole_scale(p, item);
    if (warp_uniform(makes_logits(p, factor))) to_logits(p, factor, scores);
    has_gaps = __any_sync(kAllLanes, has_gaps);
    if (warp_uniform(!item.plain_tiles.contains(tile) | has_gaps)) {
      hide_unseen(p, item, warp, tile * C::kTokens, has_gaps, present, scores);
    }
  }

 private:
  RowFactors divisors;
  Span plain;

  __device__ static float whole_scale(const auto& p, const WorkItem& item) {
    return p.scale * kLog2E * HeadScale{p.k_scale, p.k_scales, p.k_scales_stride}.of(item.kv_head);
  }

  __device__ static bool makes_logits(const auto& p, float scale) {
    return (p.softcap != 0) | !(scale > 0);
  }

  __device__ void to_logits(const auto& p, float factor, Scores<C>& scores) const {
    const Softcap cap(p.softcap);
#pragma unroll
    for (int i = 0; i < C::kTokens / 2; ++i) {
      scores.values[i] *= factor * divisors.of_row[row_of_element(i)];
    }
    if (p.softcap == 0) return;
#pragma unroll
    for (float& score : scores.values) score = cap(score);
  }

  __device__ static void hide_unseen(const auto& p, const WorkItem& item, int warp, int first_token,
                                     bool has_gaps, auto present, Scores<C>& scores) {
    const bool is_tree = C::kForDrafts && p.draft_mask;
    uint32_t tree_words[2] = {};
    if (is_tree) find_tree_words(p, item, warp, first_token, tree_words);
    auto seen_by = [&](int r) {
      return item.sequence.seen_by(p, item.row(p, own_row(warp, r)).query);
    };
    const Span seen[] = {seen_by(0), seen_by(1)};
#pragma unroll
    for (int word = 0; word < C::kMaskWords; ++word) {
      const int first = first_token + 32 * word;
      const uint32_t loaded = has_gaps ? present(word) : ~0u;
      uint32_t bits[2];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        bits[r] = is_tree ? __shfl_sync(kAllLanes, tree_words[r], word, 4)
                          : bit_range(seen[r].begin - first, seen[r].end - first);
        bits[r] = (bits[r] & loaded) >> lane() % 4 * 2;
      }
#pragma unroll
      for (int i = 0; i < 16 && 16 * word + i < C::kTokens / 2; ++i) {
        if (!(bits[row_of_element(i)] >> (i / 4 * 8 + i % 2) & 1)) {
          scores.values[16 * word + i] = -infinity();
        }
      }
    }
  }

  // Each of a row's four lanes gets one word of its mask.
  __device__ static void find_tree_words(const auto& p, const WorkItem& item, int warp,
                                         int first_token, uint32_t (&words)[2]) {
    static_assert(!C::kForDrafts || C::kMaskWords <= 4);
    const Sequence& sequence = item.sequence;
    const auto drafts = sequence.tree(p);
#pragma unroll 1
    for (int r = 0; r < 2; ++r) {
      const int query = item.row(p, own_row(warp, r)).query;
      const int begin = window_begin(sequence.position(drafts.depth(query)), p.window);
#pragma unroll 1
      for (int word = 0; word < C::kMaskWords; ++word) {
        const uint32_t bits = drafts.template mask<32>(query, first_token + 32 * word, begin,
                                                       sequence.length, p.window);
        if (word == lane() % 4) words[0] = r ? words[0] : bits, words[1] = bits;
      }
    }
  }
};

// A row's max is left as it is until a logit passes it by this much, as in FlashAttention-4.
// The output is then rarely rescaled, and the weights still fit fp16.
constexpr float kMaxSlack = 1.9f;  // in base 2

// Raises the max of the rows that need it, and then calls rescale(factors). Whether a row does
// depends on that row alone, which keeps its bits apart from its neighbours.
template <class C>
__device__ __forceinline__ void follow_max(const Scores<C>& scores, RowFactors scale,
                                           OnlineSoftmax<2>& softmax, auto rescale) {
  float chains[4], tops[2];  // two chains for each row, so that they overlap
#pragma unroll
  for (int i = 0; i < C::kTokens / 2; ++i) {
    chains[i % 4] = i < 4 ? scores.values[i] : fmaxf(chains[i % 4], scores.values[i]);
  }
#pragma unroll
  for (int r = 0; r < 2; ++r)
    tops[r] = __fmul_ru(fmaxf(chains[2 * r], chains[2 * r + 1]), scale.of_row[r]);
  auto passes = [&](int r) { return tops[r] - softmax.max[r] > kMaxSlack; };
  if (!__any_sync(kAllLanes, passes(0) | passes(1))) return;

  float factors[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    tops[r] = max_of_lanes<4, 1>(tops[r]);
    factors[r] = softmax.raise_max(r, passes(r) ? tops[r] : softmax.max[r]);
  }
  rescale(factors);
}

template <class C>
__device__ __forceinline__ void to_exponents(Scores<C>& scores, RowFactors scale,
                                             const OnlineSoftmax<2>& softmax) {
#pragma unroll
  for (int i = 0; i < C::kTokens / 2; ++i) {
    const int r = row_of_element(i);
    const float offset = __fsub_rd(kLog2MaxWeight, softmax.max[r]);
    scores.values[i] = fmaf(scores.values[i], scale.of_row[r], offset);
  }
}

// Turns exponents into weights.
template <class C>
__device__ __forceinline__ void exponentiate(Scores<C>& scores, OnlineSoftmax<2>& softmax) {
#pragma unroll
  for (int i = 0; i < C::kTokens / 2; ++i) {
    scores.values[i] = exp2_approx(scores.values[i]);
    softmax.sum[row_of_element(i)] += scores.values[i];
  }
}

}  // namespace cubinet::tiled
