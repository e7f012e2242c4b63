// The launch's work items, and how blocks take them. They are numbered in four rounds:
//
//   1. the piece before each cut. If the sequence starts in it, that is a full scan. If not, it is
//      one state-only pass for the state s, and another for the transition matrix M
//   2. each range, which has the sequences that start in it and are not long
//   3. state passing, which waits for round 1
//   4. the piece after each cut, in full, which waits for rounds 1 and 3
//
// Without cuts there is only round 2, and each block has the item of its own number.
#pragma once

#include <cubinet/dependent_launch.cuh>

#include "stashed.cuh"
#include "state_passing.cuh"

namespace cubinet::gated_delta_scan {

constexpr int kValueSlices = ceil_div(kValueDim, kRows);
constexpr int kTransitionSlices = ceil_div(kKeyDim, kRows);

// How many items each round has.
struct Rounds {
  const Params& p;

  // Nothing comes before the first piece, so it needs no transition matrix.
  __device__ int before_cuts() const {
    return max(p.cuts * (kTransitionSlices + kValueSlices) - kTransitionSlices, 0) * p.value_heads;
  }
  __device__ int range_slices() const { return kValueDim / p.range_rows; }
  __device__ int ranges() const { return p.ranges * range_slices() * p.value_heads; }
  __device__ int passing() const { return p.cuts > 1 ? kValueDim / 16 * p.value_heads : 0; }
  __device__ int after_cuts() const { return p.cuts * kValueSlices * p.value_heads; }

  __device__ int awaited() const { return before_cuts() + passing(); }
  __device__ int total() const { return awaited() + ranges() + after_cuts(); }
};

struct WorkItem {
  enum Kind {
    kNone,   // the launch has no more
    kEmpty,  // given the offsets, it has nothing to do
    kScan,
    kStateOnly,
    kTransition,
    kPassStates,
  };

  int kind;
  int cut;  // that it ends at, or starts from
  uint64_t chained_cuts;
  Slice slice;
  Chunk first;
  Range range;
  bool is_awaited;
  bool is_after_cut;

  __device__ bool has_outputs() const { return kind == kScan; }
  __device__ bool has_values() const { return kind != kTransition; }

  // For a whole warp. Heads run fastest, so that those that share q and k are scanned together.
  __device__ static WorkItem at(const Params& p, int number) {
    const Rounds rounds{p};
    const int head = uint32_t(number) % p.value_heads;
    auto within = [&](int count) { return (number -= count) < 0; };
    auto index = [&](int count) { return uint32_t(number + count) / p.value_heads; };

    WorkItem item{kNone};
    if (within(rounds.before_cuts())) {
      item = before_cut(p, head, index(rounds.before_cuts()) + kTransitionSlices);
    } else if (within(rounds.ranges())) {
      item = of_range(p, head, index(rounds.ranges()));
    } else if (within(rounds.passing())) {
      item = {.slice = {head, 16 * int(index(rounds.passing()))}, .is_awaited = true};
      item.chained_cuts = find_chained_cuts(p);
      item.kind = item.chained_cuts ? kPassStates : kEmpty;
    } else if (within(rounds.after_cuts())) {
      item = after_cut(p, head, index(rounds.after_cuts()));
    }
    if (item.kind == kScan || item.kind == kStateOnly || item.kind == kTransition) {
      item.slice.key_head = uint32_t(head) / p.group_heads;
      item.first = chunks_of(p, item.range).first();
      if (item.first.kind == ChunkKind::kEnd) item.kind = kEmpty;
    }
    return item;
  }

 private:
  __device__ static Slice value_slice(int head, int index) { return {head, index * kRows, kRows}; }

  __device__ static WorkItem before_cut(const Params& p, int head, uint32_t index) {
    constexpr int kSlices = kTransitionSlices + kValueSlices;
    const int cut = index / kSlices, nth = index % kSlices;
    const int begin = Cut{p, cut - 1}.token(), end = Cut{p, cut}.token();
    const SequenceBefore sequence = SequenceBefore::at(p, end);
    const bool starts_here = sequence.begin >= begin, is_transition = nth < kTransitionSlices;

    WorkItem item{.kind = kEmpty, .cut = cut, .is_awaited = true};
    if (!sequence.is_cut_at(end) || (starts_here && is_transition)) return item;
    item.kind = starts_here ? kScan : is_transition ? kTransition : kStateOnly;
    item.slice = is_transition ? Slice{head, nth * kRows, min(kRows, kKeyDim)}
                               : value_slice(head, nth - kTransitionSlices);
    item.range = {
        .begin = max(begin, sequence.begin), .end = end, .outputs_from = starts_here ? 0 : end};
    return item;
  }

  __device__ static WorkItem after_cut(const Params& p, int head, uint32_t index) {
    const int cut = index / kValueSlices, begin = Cut{p, cut}.token();
    const SequenceBefore sequence = SequenceBefore::at(p, begin);
    return {.kind = sequence.is_cut_at(begin) ? kScan : kEmpty,
            .cut = cut,
            .slice = value_slice(head, index % kValueSlices),
            .range = {.begin = begin, .end = min(Cut{p, cut + 1}.token(), sequence.end)},
            .is_after_cut = true};
  }

  // A range is no longer than a whole sequence can be, so only its last sequence can be long.
  __device__ static WorkItem of_range(const Params& p, int head, uint32_t index) {
    const uint32_t slices = Rounds{p}.range_slices();
    const recurrent::Ranges ranges{p.ranges, p.range_tokens, p.range_tokens, true};
    Range range = ranges.at(sequences_of(p), index / slices);
    if (p.cuts && range.begin < range.end) {
      const SequenceBefore last = SequenceBefore::at(p, range.end);
      if (last.is_long) range.end = last.begin;
    }
    return {.kind = kScan,
            .slice = {head, int(index % slices) * p.range_rows, p.range_rows},
            .range = range};
  }
};

// For a whole warp.
__device__ __forceinline__ WorkItem next_item(const Params& p) {
  for (;;) {
    int number = blockIdx.x;
    if (p.cuts && lane() == 0) number = queue_of(p).claim(Rounds{p}.total(), Rounds{p}.awaited());
    const WorkItem item = WorkItem::at(p, __shfl_sync(kAllLanes, number, 0));
    if (item.kind != WorkItem::kEmpty) return item;
    if (!p.cuts) return {WorkItem::kNone};
    if (item.is_awaited && lane() == 0) queue_of(p).report_empty();
  }
}

// Has a role's threads call work(kind) on each of the block's items. The first producer claims an
// item while the others finish the one before. By then the state warps have taken a stage from it,
// so they wait for no more reports.
template <bool IsProducer, class Work>
__device__ __forceinline__ void for_each_item(const Params& p, WorkItem& item_smem, Work work) {
  wait_for_previous_kernel();
  bool reports = false;
  do {
    const bool claims = IsProducer && warp_index() == kStateWarps;
    Stashed<WorkItem> item;
    if (claims) item = Stashed(next_item(p));
    if (p.cuts) __syncthreads();
    if (claims) item.store(item_smem);
    __syncthreads();
    if (reports) queue_of(p).report();
    const int kind = warp_uniform(item_smem.kind);
    if (kind == WorkItem::kNone) break;
    work(kind);
    reports = !IsProducer && opaque(threadIdx.x) == 0 && item_smem.is_awaited;
  } while (p.cuts);
  allow_next_kernel();
}

}  // namespace cubinet::gated_delta_scan
