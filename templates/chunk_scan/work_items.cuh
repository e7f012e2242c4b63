// The launch's work items, and how blocks take them. An item is usually the scan of one range for
// one head group. With state passing, the items are numbered in three rounds:
//
//   1. for each range but the last, the state at its end   (ranges - 1) × head_groups items
//   2. state passing                                       passing_items
//   3. the scan of each range but the first                (ranges - 1) × head_groups items
//
// In round 1, range 0 is scanned in full and the others get a state-only pass. Rounds 1 and 2 are
// the early items, which later ones wait for. With relays there is one round, with an item for each
// range but the first: see relay.cuh. With neither there is one round, of all the ranges.
#pragma once

#include <cubinet/dependent_launch.cuh>

#include "state_passing.cuh"

namespace cubinet::chunk_scan {

struct WorkItem {
  enum { kScan, kPassStates, kNone };

  int kind;
  int index;      // among the state-passing items
  bool is_early;  // later items wait for it
  Range range;
  HeadGroup head_group;
  Chunk first;        // of the kind kEnd if there is nothing to do
  BoundaryInfo info;  // what the state lacks after a state-only pass from zero

  // For a whole warp.
  __device__ static WorkItem at(const Params& p, int number) {
    const Progress progress{p};
    if (number >= progress.items()) return {kNone};
    const bool is_early = number < p.early_items;
    if (is_early && number >= progress.boundary_items()) {
      return {kPassStates, number - progress.boundary_items(), true};
    }
    // Relays and round 3 start at range 1.
    const bool skips_range_0 = p.relays || (p.passing_items && !is_early);
    const uint32_t index = skips_range_0 ? number - p.early_items + p.head_groups : number;
    WorkItem item{kScan, 0, is_early, ranges_of(p).at(sequences_of(p), index / p.head_groups),
                  HeadGroup::at(p, index % p.head_groups)};
    Range& range = item.range;
    if (p.passing_items && is_early && range.index > 0) {
      range.outputs_from = range.end;
      item.start_state_only(p, range.begin);
      return item;
    }
    if (p.relays && range.index == 1) range.begin = range.outputs_from = 0;
    item.first = chunks_of(p, range).first();
    item.info = {BoundaryInfo::kComplete};
    if (p.relays && range.index > 1) item.start_state_only(p, range.begin - p.range_tokens);
    return item;
  }

 private:
  // If a sequence is cut where the outputs start, begins the item with a state-only pass over it,
  // from a zero state and from no earlier than the token `earliest`.
  __device__ void start_state_only(const Params& p, int earliest) {
    const auto next = sequences_of(p).first_from(range.outputs_from);
    if (next.begin == range.outputs_from) return;
    const Chunk chunk = chunks_of(p, range).enter_sequence(
        next.sequence - 1, max(next.previous_begin, earliest), next.begin, StateSource::kZeros);
    if (chunk.kind != ChunkKind::kScanned) return;
    first = chunk;
    info = {next.previous_begin < earliest                   ? BoundaryInfo::kNeedsPrevious
            : initial_states_of(p).exist_for(chunk.sequence) ? BoundaryInfo::kNeedsInitial
                                                             : BoundaryInfo::kComplete,
            chunk.slot, chunk.sequence};
  }
};

// On Hopper each role calls for_each_item itself. It passes this for a warp that is not its own.
constexpr int kInAnotherRole = -1;

// Has every thread of the block call work(kind) on each of the block's items. The warp `leader`
// claims an item and the warp `reporter` reports an early one done, so that the two trips to memory
// overlap. `between_items` is optional, and runs when all warps have finished an item. With no
// early items a block has just one item, which is that of its own number unless there are relays.
template <class Work, class... BetweenItems>
__device__ __forceinline__ void for_each_item(const Params& p, WorkItem& item_smem, int leader,
                                              int reporter, Work work,
                                              BetweenItems... between_items) {
  wait_for_previous_kernel();
  do {
    if (leader != kInAnotherRole && uniform_warp() == leader) {
      int number = blockIdx.x;
      if ((p.early_items || p.relays) && lane() == 0) number = Progress{p}.claim();
      const WorkItem item = WorkItem::at(p, __shfl_sync(kAllLanes, number, 0));
      if (lane() == 0) item_smem = item;
    }
    __syncthreads();
    const int kind = item_smem.kind;
    if (kind == WorkItem::kNone) break;
    work(kind);
    const bool reports = reporter != kInAnotherRole && opaque(threadIdx.x) == reporter * kLanes &&
                         item_smem.is_early;
    __syncthreads();
    if (reports) Progress{p}.report();
    if (p.early_items) (between_items(), ...);
  } while (p.early_items);
  allow_next_kernel();
}

}  // namespace cubinet::chunk_scan
