// How much work each sequence is, and into how many KV splits it is cut.
//
// Time is counted in tiles: what a block takes for one tile of rows by one of tokens.
#pragma once

#include <cubinet/attention/tiled/problem.cuh>

namespace cubinet::tiled {

constexpr int kMostSplits = 64;

// Of one sequence. It decides only the order of the work items and the number of splits.
template <class C>
struct Demand {
  int row_tiles;  // for each KV head
  int warps;      // that have rows, in all those tiles
  int longest;    // tiles of tokens that one of them sees
  float mean;

  __device__ static Demand of(const auto& p, const Sequence& sequence) {
    const int tokens = sequence.length - sequence.begin;
    const int ahead = min(p.lookahead, sequence.queries);
    const int most = min(uint32_t(tokens), uint32_t(p.window) + ahead + C::kTokens / 2);
    const int least = min(max(tokens - sequence.queries + ahead, 0), most);
    const int rows = sequence.rows(p), longest = rows ? ceil_div(most, C::kTokens) : 0;
    return {ceil_div(rows, C::kRows), ceil_div(rows, kWarpRows), longest,
            longest - (most - least) * (.5f / C::kTokens)};
  }

  // Where no split may have more than `limit` tiles.
  __device__ int splits(int limit) const {
    return longest > limit ? ceil_div(uint32_t(longest), uint32_t(limit)) : 1;
  }

  // For batch invariance. A sequence that runs alone wants short splits, and a large batch long
  // ones, the more so the more rows they have to combine. They never exceed one wave of blocks, or
  // the scratch memory.
  __device__ int fixed_splits(const auto& p) const {
    const int limit = max(int(__fsqrt_rn(float(longest) * (4 + warps))) / 2, 4);
    const uint32_t room = min(int(gridDim.x), p.slots / C::kWarps);
    return max(min(min(splits(limit), kMostSplits), room / max(items(p, 1), 1)), 1);
  }

  __device__ int items(const auto& p, int splits) const { return p.kv_heads * row_tiles * splits; }
  __device__ int slots(const auto& p, int splits) const {
    return splits > 1 ? p.kv_heads * warps * splits : 0;
  }
};

// One way to split a batch: the most tiles that a split may have. The batch's tail has a limit of
// its own, so that the few items that would start another wave can be spread over all of it.
struct Splitting {
  static constexpr int kNever = 0x7fffffff;

  int limit;
  int tail;  // its first sequence
  int tail_limit;

  __device__ static Splitting even(int limit) { return {limit, kNever, limit}; }
  __device__ static Splitting none() { return even(kNever); }

  __device__ int limit_of(int sequence) const { return sequence < tail ? limit : tail_limit; }
};

}  // namespace cubinet::tiled
