// The order of the work items: the longest first, so that the short ones even out the end.
//
// Every block works out the same order from the lengths on the device, and numbers the items in it.
// A block starts with the item of its own number, and claims each further one from a counter. No
// block waits for another, so the kernel is right however few of them run at once. The exception is
// a batch that reuses slots (see combine.cuh). Its first items are claimed too, so that a block
// waits only for ones that are running.
#pragma once

#include <cubinet/attention/tiled/append.cuh>
#include <cubinet/attention/tiled/cache.cuh>
#include <cubinet/attention/tiled/trial.cuh>

namespace cubinet::tiled {

constexpr int kScratchHeaderBytes = 128;  // the counter, on a line of its own

// In shared memory. It sorts runs of consecutive sequences; up to kRuns, each is a run of its own.
template <class C>
class Scheduler {
 public:
  // For the whole block.
  __device__ void sort(const auto& p) {
    const Splitting chosen = choose_splitting(p);
    if (threadIdx.x < kRuns) {
      Run run{};
      for_each_of_run(p, [&](int index, const Demand<C>& demand) {
        const int splits = splits_of(p, chosen, index, demand);
        run.longest = max(run.longest, divide(demand.longest, splits));
        run.items += demand.items(p, splits);
        run.slots += demand.slots(p, splits);
      });
      runs[threadIdx.x] = run;
    }
    __syncthreads();
    const Run placed = threadIdx.x < kRuns ? place_own_run(p, chosen) : Run{};
    __syncthreads();
    if (threadIdx.x < kRuns) runs[threadIdx.x] = placed;
    __syncthreads();
  }

  // The number of the block's next item. Each item is followed by one claim, and at the last of all
  // the counter wraps to zero. For a whole warp.
  __device__ int claim(const auto& p, bool is_first) const {
    const int unclaimed = C::kForDrafts && slots > p.slots ? 0 : gridDim.x;
    if (is_first && warp_uniform(unclaimed > 0)) return blockIdx.x;
    auto* counter = static_cast<uint32_t*>(p.scratch);
    const int claims = items + gridDim.x - unclaimed;
    return unclaimed + __shfl_sync(kAllLanes, lane() == 0 ? atomicInc(counter, claims - 1) : 0, 0);
  }

  // For a whole warp.
  __device__ WorkItem item(const auto& p, int number) const {
    if (number >= items) return {};
    int found = 0;
#pragma unroll
    for (int index = lane(); index < kRuns; index += kLanes) {
      if (uint32_t(number - runs[index].first_item) < runs[index].items) found = index;
    }
    found = __reduce_max_sync(kAllLanes, found);

    Place place{found * run_sequences, number - runs[found].first_item, runs[found].slots};
    if (warp_uniform(run_sequences > 1)) place = search_run(p, place);
    return item_of(p, Sequence::read(p, place.sequence), place);
  }

 private:
  static constexpr int kRuns = 128;
  static constexpr int kRunWarps = kRuns / kLanes;

  struct Run {
    int longest;  // of its items, in tiles
    int items;
    int first_item;
    int slots;  // its own, and once the runs are sorted those before it
  };

  // Of a work item.
  struct Place {
    int sequence;
    int nth;         // counted from that sequence's first item
    int first_slot;  // of that sequence
  };

  Run runs[kRuns];
  int items;
  int slots;
  Splitting splitting;
  int run_sequences;  // run_length, for which the warp that claims has no register
  Load loads[kRunWarps];
  Trial<C> trials[Trial<C>::kCount];

  __device__ static int run_length(const auto& p) { return ceil_div(uint32_t(p.sequences), kRuns); }

  __device__ static int splits_of(const auto& p, const Splitting& splitting, int sequence,
                                  const Demand<C>& demand) {
    if (C::kForDrafts && p.fixed_splits) return demand.fixed_splits(p);
    return demand.splits(splitting.limit_of(sequence));
  }

  __device__ static void for_each_of_run(const auto& p, auto visit) {
    const int first = threadIdx.x * run_length(p), end = min(first + run_length(p), p.sequences);
#pragma unroll 1
    for (int index = first; index < end; ++index)
      visit(index, Demand<C>::of(p, Sequence::read(p, index)));
  }

  __device__ Load measure(const auto& p) {
    const int warp = uniform_warp();
    if (warp < kRunWarps) {
      Load own{};
      for_each_of_run(p, [&](int, const Demand<C>& demand) {
        const float items = __fdividef(demand.items(p, 1), gridDim.x);
        own = {own.share + items * demand.mean, own.ceiling + items * demand.longest,
               max(own.longest, demand.longest)};
      });
      own = {sum_of_lanes<kLanes, 1>(own.share), sum_of_lanes<kLanes, 1>(own.ceiling),
             __reduce_max_sync(kAllLanes, own.longest)};
      if (lane() == 0) loads[warp] = own;
    }
    __syncthreads();
    Load all{};
#pragma unroll
    for (const Load& part : loads)
      all = {all.share + part.share, all.ceiling + part.ceiling, max(all.longest, part.longest)};
    return all;
  }

  __device__ Splitting choose_splitting(const auto& p) {
    if (p.slots == 0 || (C::kForDrafts && p.fixed_splits)) return Splitting::none();
    const Load load = measure(p);
    if (!Trial<C>::may_pay(load)) return Splitting::none();

#pragma unroll 1
    for (int nth = uniform_warp(); nth < Trial<C>::kCount; nth += C::kThreads / kLanes) {
      const auto trial = Trial<C>::run(p, nth, load);
      if (lane() == 0) trials[nth] = trial;
    }
    __syncthreads();
    // Times are positive, so they compare as their bits do. Of equal ones the first wins.
    const uint32_t time = __float_as_uint(trials[min(lane(), Trial<C>::kCount - 1)].time);
    const uint32_t best = __ballot_sync(kAllLanes, time == __reduce_min_sync(kAllLanes, time));
    return trials[__ffs(best) - 1].splitting;
  }

  // Returns it with the items and slots of the runs before it.
  __device__ Run place_own_run(const auto& p, const Splitting& chosen) {
    const Run own = runs[threadIdx.x];
    int all_items = 0, all_slots = 0, items_before = 0, slots_before = 0;
#pragma unroll 4
    for (int index = 0; index < min(p.sequences, kRuns); ++index) {
      const Run& other = runs[index];
      all_items += other.items, all_slots += other.slots;
      if (other.longest + (index < threadIdx.x) > own.longest)
        items_before += other.items, slots_before += other.slots;
    }
    if (threadIdx.x == 0)
      items = all_items, slots = all_slots, splitting = chosen, run_sequences = run_length(p);
    return {own.longest, own.items, items_before, slots_before};
  }

  // Moves on from a run's first sequence to the one that has the item. Each lane takes one.
  __device__ Place search_run(const auto& p, Place from) const {
    auto of_lane = [](int source, Place place) {
      auto pick = [&](int value) { return __shfl_sync(kAllLanes, value, source); };
      return Place{pick(place.sequence), pick(place.nth), pick(place.first_slot)};
    };
    while (true) {
      const int index = from.sequence + lane();
      const auto demand = Demand<C>::of(p, Sequence::read(p, min(index, p.sequences - 1)));
      const int splits = splits_of(p, splitting, index, demand);
      const int items = demand.items(p, splits), slots = demand.slots(p, splits);
      const Place next{index + 1, from.nth - sum_through_lane(items),
                       from.first_slot + sum_through_lane(slots)};
      if (const uint32_t passed = __ballot_sync(kAllLanes, next.nth < 0)) {
        return of_lane(__ffs(passed) - 1, {index, next.nth + items, next.first_slot - slots});
      }
      from = of_lane(kLanes - 1, next);
    }
  }

  // A sequence's items go by sections of KV heads, so that the keys in use stay in L2. A section
  // has just enough of them for two waves of blocks. Within it the last rows, which see the most,
  // come first.
  __device__ WorkItem item_of(const auto& p, const Sequence& sequence, const Place& place) const {
    const auto demand = Demand<C>::of(p, sequence);
    const int splits = splits_of(p, splitting, sequence.index, demand);
    const uint32_t to_come = demand.items(p, splits) - 1 - place.nth;
    const uint32_t head_items = demand.row_tiles * splits;
    const uint32_t section_heads = min(ceil_div(2 * gridDim.x, head_items), p.kv_heads);
    const uint32_t first_head = to_come / (section_heads * head_items) * section_heads;
    const uint32_t heads = min(section_heads, p.kv_heads - first_head);
    const uint32_t within = to_come - first_head * head_items;
    const int kv_head = first_head + within % heads;
    const int row_tile = divide(within / heads, splits), split = within / heads - row_tile * splits;

    const int first_row = row_tile * C::kRows;
    auto seen_by_row = [&](int row) {
      return sequence.seen_by(p, Row::at(p, sequence, 0, row).query);
    };
    Span first = seen_by_row(first_row), last = seen_by_row(first_row + C::kRows - 1);
    if (C::kForDrafts && p.draft_mask) {  // any draft may see any other
      first = {sequence.begin, sequence.position(0)};
      last = sequence.seen_by(p, sequence.queries - 1);
    }
    const Span span{first.begin, last.end};
    const int first_tile = uint32_t(span.begin) / C::kTokens;
    const int tiles =
        span.begin < span.end ? ceil_div(uint32_t(span.end), C::kTokens) - first_tile : 0;
    return {
        .sequence = sequence,
        .kv_head = kv_head,
        .first_row = first_row,
        .first_tile = first_tile + divide(tiles * split, splits),
        .end_tile = first_tile + divide(tiles * (split + 1), splits),
        .plain_tiles = {ceil_div(last.begin, C::kTokens), first.end / C::kTokens},
        .splits = splits,
        .split = split,
        .first_slot = place.first_slot + (kv_head * demand.warps + row_tile * C::kWarps) * splits,
        .split_slots = min(demand.warps - row_tile * C::kWarps, C::kWarps),
        .all_slots = slots};
  }
};

// A block's work item after `previous`, which is read unless this `is_first`. For one warp.
template <class C>
__device__ WorkItem next_item(const auto& p, const Scheduler<C>& scheduler, bool is_first,
                              const WorkItem& previous) {
  WorkItem item = scheduler.item(p, scheduler.claim(p, is_first));
  item.is_checked = !is_first && item.sequence.index == previous.sequence.index;
  item.has_fault = item.is_checked && previous.has_fault;
  return item;
}

// Makes an item invalid for a fault of its sequence that it does not meet itself: a bad page that
// only other items read, or a new token without angles. For one warp, before the item's epilogue
// and before the next item is claimed.
template <class C>
__device__ void check_sequence(const auto& p, WorkItem& item) {
  const bool is_bad = warp_uniform(item.is_checked)
                          ? warp_uniform(item.has_fault)
                          : has_bad_page_elsewhere<C>(p, item.sequence) ||
                                (C::kForDrafts && p.rope_cos && lacks_angles(p, item.sequence));
  if (is_bad && lane() == 0) item.has_fault = true, atomicOr(&item.sequence.is_invalid, 1);
  __syncwarp();
}

}  // namespace cubinet::tiled
