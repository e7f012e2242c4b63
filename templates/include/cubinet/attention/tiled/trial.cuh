// The choice of a batch's KV splits. Each warp proposes one way and estimates its time, in tiles.
#pragma once

#include <cubinet/attention/softmax.cuh>
#include <cubinet/attention/tiled/demand.cuh>

namespace cubinet::tiled {

// A batch's work before it is split.
struct Load {
  float share;    // of a block, on average
  float ceiling;  // what the share would be if each item were its sequence's longest
  int longest;    // item
};

// Some work items. A lane adds up those of its sequences, and then the warp those of its lanes.
struct Tally {
  float items = 0;
  float cost = 0;
  float reading = 0;  // the time for their bytes, while all blocks share the memory

  __device__ void add(const Tally& more) {
    items += more.items, cost += more.cost, reading += more.reading;
  }

  __device__ static float of_warp(float own) {
    return __reduce_add_sync(kAllLanes, __float2uint_rn(fminf(own, 0x1p26f)));
  }

  __device__ Tally of_warp() const { return {of_warp(items), of_warp(cost), of_warp(reading)}; }
  __device__ float mean_cost() const { return __fdividef(cost, fmaxf(items, 1)); }

  // They run in waves, each bound by its arithmetic or by the memory. The last wave has the
  // shortest items and starts early, by as much more as the items differ.
  __device__ float time(float spread) const {
    const float waves = __fdividef(items, gridDim.x), full = fmaxf(ceilf(waves - .001f) - 1, 0);
    const float wave_reading = __fdividef(reading, fmaxf(items, 1));
    return full * fmaxf(mean_cost(), wave_reading) +
           fmaxf(mean_cost() - 2 * spread, wave_reading * (waves - full));
  }
};

template <class C>
struct Trial {
  static constexpr int kCount = 12;

  Splitting splitting;
  float time;

  // Whether blocks may end far apart. They do not where the items are small, nor where they have
  // all sizes, as those of whole causal prompts do. Short items gain only if most blocks are idle.
  __device__ static bool may_pay(const Load& load) {
    const float harmless = load.share < .65f * load.ceiling ? kTolerance : kTolerance - 1;
    return load.longest >= 6 && load.longest > (load.longest < 12 ? 2 : harmless) * load.share;
  }

  // For a whole warp.
  __device__ static Trial run(const auto& p, int nth, const Load& load) {
    const Splitting splitting = propose(p, nth, load);
    Tally all, large, tail;  // the small items are left to fill the gaps
    float slots = 0, most_cost = 0, most_combining = 0;
#pragma unroll 1
    for (int index = lane(); index < p.sequences; index += kLanes) {
      const auto demand = Demand<C>::of(p, Sequence::read(p, index));
      const int splits = demand.splits(splitting.limit_of(index));
      const float slot_cost = splits > 1 ? kSlotCost * max(min(demand.warps, C::kWarps), 3) : 0;
      const float split_cost = splits > 1 ? kSplitCost + 2 * slot_cost : 0;
      const float overhead = kItemCost + split_cost;
      const float items = demand.items(p, splits);
      const Tally own{items, items * (__fdividef(demand.mean, splits) + overhead),
                      kReadCost * p.kv_heads * demand.longest + items * split_cost};
      all.add(own);
      if (index >= splitting.tail)
        tail.add(own);
      else if (2 * demand.longest > splitting.limit)
        large.add(own);
      slots += demand.slots(p, splits);
      most_cost = fmaxf(most_cost, ceilf(__fdividef(demand.longest, splits) - .001f) + overhead);
      most_combining = fmaxf(most_combining, (splits - 1) * slot_cost);
    }
    if (Tally::of_warp(slots) > p.slots) return {Splitting::none(), infinity()};
    all = all.of_warp(), large = large.of_warp(), tail = tail.of_warp();
    most_cost = most_of_warp(most_cost), most_combining = most_of_warp(most_combining);

    // What the longest item has beyond the others runs after them, with the memory to itself.
    const float share = __fdividef(all.cost, gridDim.x);
    const float balanced = fmaxf(share, __fdividef(all.reading, gridDim.x)) +
                           fmaxf(most_cost - fmaxf(large.mean_cost(), share), 0);
    const float in_waves = large.time(most_cost - large.mean_cost()) + tail.time(0);
    return {splitting, fmaxf(fmaxf(balanced, in_waves), most_cost) + most_combining};
  }

  // Numbers that are not negative compare as their bits do.
  __device__ static float most_of_warp(float own) {
    return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(own)));
  }

 private:
  // Too low, and sequences are split to no gain; too high, and SMs stand idle.
  static constexpr float kItemCost = 2.5;   // starting and finishing a work item
  static constexpr float kSplitCost = 1.5;  // more, if it is a split
  // Writing or reading one warp's partial result. With fewer than three, the latency counts.
  static constexpr float kSlotCost = is_same<typename C::Query, bf16> ? .1 : .2;
  // Reading a tile of K and V, while all blocks do.
  static constexpr float kReadCost = 140.f * sizeof(typename C::Cache) / C::kRows;
  // An item may have this much of the mean share at little cost: batches that need splits are bound
  // by memory, so the last blocks speed up as the others finish.
  static constexpr float kTolerance = 1.3;

  // Of equal times the first wins, so each kind of proposal starts with the fewest splits.
  __device__ static Splitting propose(const auto& p, int nth, const Load& load) {
    // With shorter splits, the combine would take longer than they do.
    const int least = max(max(ceil_div(load.longest, kMostSplits), 2),
                          int(load.longest * rsqrtf(load.longest / (3 * kSlotCost))));
    // For items of all sizes: no splits, or a block's share in one, two or three of the longest.
    if (nth < 4) {
      const float wanted = __fdividef(kTolerance * load.share, nth);
      return Splitting::even(max(int(fminf(wanted, load.longest)), least));
    }
    auto limit_for = [&](float splits) {
      return max(int(ceilf(__fdividef(load.longest, fmaxf(floorf(splits), 1)) - .001f)), least);
    };
    // For items of one size: as many splits as fit 1/4, 1/2, 3/4, one or two waves.
    const float waves = .9999f * __fdividef(load.ceiling, load.longest);
    if (nth < 9) return Splitting::even(limit_for(__fdividef(nth < 8 ? nth - 3 : 8, 4 * waves)));
    // Or whole waves of the fewest splits, and the rest in 1/4, 1/2 or all of another.
    const float splits = ceilf(__fdividef(1, waves));
    const int tail = __fdividef(p.sequences * floorf(splits * waves), splits * waves);
    const float tail_waves = __fdividef(waves * max(p.sequences - tail, 1), p.sequences);
    return {limit_for(splits), tail, limit_for(__fdividef(1 << (nth - 9), 4 * tail_waves))};
  }
};

}  // namespace cubinet::tiled
