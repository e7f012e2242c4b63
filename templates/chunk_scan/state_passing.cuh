// State passing: the states at the chunk boundaries between ranges, in scratch memory. It is the
// inter-chunk recurrence of the Mamba-2 paper, with whole ranges in place of chunks.
//
// A state-only pass gives s[i], the state at the end of range i had it started from zero. The
// recurrence is linear, so the true states follow exactly, one boundary after another:
//
//   S[i] = S[i - 1] decay[i] + s[i]
//
// Scratch memory is all zeros between launches. The last reader of each value clears it.
#pragma once

#include <cubinet/recurrent/work_queue.cuh>

#include "views.cuh"

namespace cubinet::chunk_scan {

constexpr int kScratchHeaderBytes = recurrent::WorkQueue::kBytes;
constexpr int kStateBytes = kHeadDim * kStateSize * sizeof(float);

using recurrent::Pair;

// A warp's 16 rows of a state in scratch memory, as fp32. They lie in the order of its registers,
// so that every access is coalesced.
struct ScratchRows {
  float2* first;  // the lane's first pair

  __device__ float2& operator[](Pair pair) const { return first[pair.index * kLanes]; }

  __device__ void store(const State& state) const {
    Pair::for_each<State::kPairs>(
        [&](int i, Pair pair) { (*this)[pair] = state.unscaled_pair(i); });
  }

  // Loads the state, and leaves zeros behind.
  __device__ void move_to(State& state) const {
    state.fill([&](Pair pair) { return (*this)[pair]; });
    Pair::for_each<State::kPairs>([&](int, Pair pair) { (*this)[pair] = {}; });
  }
};

// What state passing must know about one head at the end of one range.
struct alignas(16) BoundaryInfo {
  enum Kind {
    kCutsNoSequence,  // so there is no state
    kComplete,        // the state is already the true one
    kNeedsInitial,    // the sequence starts in this range, from an initial state
    kNeedsPrevious,   // it started in an earlier range
  };

  int kind;
  int slot;
  int sequence;
  float decay;  // over the sequence's tokens in this range
};

// One chunk boundary's part of the scratch memory, which holds these after its header:
//
//   states          [ranges - 1, heads, kHeadDim, kStateSize] of fp32
//   infos           [ranges - 1, heads]
//   initial copies  like the states, but only min(ranges - 1, sequences) of them
//
// The copies are for `in_place`, where a final state could overwrite an initial one before it is
// read. Relays use the states and the copies.
struct Boundary {
  const Params& p;
  int index;  // of the range that it ends

  __device__ ScratchRows state(const Row& row) const { return rows(0, index, row); }

  __device__ BoundaryInfo& info(int head) const {
    return reinterpret_cast<BoundaryInfo*>(at(total() * kStateBytes))[index * p.heads + head];
  }

  __device__ ScratchRows initial_copy(int sequence, const Row& row) const {
    return rows(total() * (kStateBytes + sizeof(BoundaryInfo)),
                p.sequences < p.ranges ? sequence : index, row);
  }

 private:
  __device__ int total() const { return (p.ranges - 1) * p.heads; }
  __device__ char* at(uint32_t byte) const {
    return static_cast<char*>(p.scratch) + kScratchHeaderBytes + byte;
  }

  __device__ ScratchRows rows(uint32_t first_byte, int nth, const Row& row) const {
    constexpr int kRowBytes = kStateBytes / kHeadDim;
    char* first = at(first_byte + (nth * p.heads + row.head) * kStateBytes + row.dim * kRowBytes);
    return {reinterpret_cast<float2*>(first) + lane()};
  }
};

// Counts the early work items that have finished.
struct Progress {
  const Params& p;

  __device__ int boundary_items() const { return p.early_items - p.passing_items; }
  __device__ int items() const {
    return p.passing_items ? p.early_items + boundary_items() : p.ranges * p.head_groups;
  }

  // Without early items each block claims just once, so no claim is past the last item.
  __device__ int claim() const { return queue().claim(p.early_items ? items() : 0, p.early_items); }
  __device__ void report() const { queue().report(); }
  __device__ void wait_for(int items) const { queue().wait_for(items); }

 private:
  __device__ recurrent::WorkQueue queue() const { return {p.scratch}; }
};

// The pairs that a lane takes across all the boundaries at once. More need more registers.
constexpr int kPassedPairs = 8;

// Runs the recurrence over all the boundaries, for kPassedPairs of each lane's pairs in 16 rows.
__device__ __forceinline__ void pass_pairs(const Params& p, const Row& row, int first_pair) {
  constexpr int kInFlight = 4;  // boundaries whose loads overlap
  auto for_each_pair = [&](auto visit) { Pair::for_each<kPassedPairs>(visit, first_pair); };
  float2 carried[kPassedPairs]{};
#pragma unroll 1
  for (int first = 0; first < p.ranges - 1; first += kInFlight) {
    BoundaryInfo infos[kInFlight]{};
    float2 added[kInFlight][kPassedPairs]{};
#pragma unroll
    for (int nth = 0; nth < kInFlight; ++nth) {
      const Boundary boundary{p, first + nth};
      if (boundary.index >= p.ranges - 1) break;
      infos[nth] = boundary.info(row.head);
      const ScratchRows rows = boundary.state(row);
      for_each_pair([&](int i, Pair pair) { added[nth][i] = rows[pair]; });
    }
#pragma unroll
    for (int nth = 0; nth < kInFlight; ++nth) {
      const Boundary boundary{p, first + nth};
      const BoundaryInfo& info = infos[nth];
      if (info.kind == BoundaryInfo::kCutsNoSequence) continue;
      if (info.kind == BoundaryInfo::kComplete) {
        for_each_pair([&](int i, Pair) { carried[i] = added[nth][i]; });
        continue;
      }
      if (info.kind == BoundaryInfo::kNeedsInitial) {
        const recurrent::StateRows initial =
            initial_states_of(p).rows(info.slot, row.head, row.dim);
        initial.with_type([&]<class T>(T) {
          for_each_pair(
              [&](int i, Pair pair) { carried[i] = initial.load<T>(pair.row, pair.column); });
        });
        const ScratchRows copy = boundary.initial_copy(info.sequence, row);
        if (p.in_place) for_each_pair([&](int i, Pair pair) { copy[pair] = carried[i]; });
      }
      const ScratchRows rows = boundary.state(row);
      for_each_pair([&](int i, Pair pair) {
        const float2 old = carried[i], more = added[nth][i];
        rows[pair] =
            carried[i] = {fmaf(old.x, info.decay, more.x), fmaf(old.y, info.decay, more.y)};
      });
    }
  }
}

// One state-passing item. The states are cut into pieces of one call of pass_pairs each, which are
// dealt out to the warps of all the items.
__device__ __forceinline__ void pass_states(const Params& p, int item) {
  constexpr uint32_t kPiecesPer16Rows = State::kPairs / kPassedPairs;
  const Progress progress{p};
  progress.wait_for(progress.boundary_items());
#pragma unroll 1
  for (uint32_t piece = uniform_warp() * p.passing_items + item;
       piece < p.heads * (kHeadDim / 16) * kPiecesPer16Rows;
       piece += p.passing_items * kStateWarps) {
    const uint32_t row = piece / kPiecesPer16Rows * 16;
    pass_pairs(p, {int(row / kHeadDim), int(row % kHeadDim)},
               piece % kPiecesPer16Rows * kPassedPairs);
  }
}

// Loads a warp's rows of the state at a sequence's first chunk in the range.
__device__ __forceinline__ void load_state(const Params& p, State& state, const Range& range,
                                           const Chunk& chunk, const Row& row) {
  const bool is_boundary = chunk.source == StateSource::kBoundary;
  const bool has_state = is_boundary || (chunk.source != StateSource::kZeros &&
                                         initial_states_of(p).exist_for(chunk.sequence));
  if (!has_state || !row.exists) return state.clear();
  if (chunk.source == StateSource::kInitial) {
    return state.load(initial_states_of(p).rows(chunk.slot, row.head, row.dim));
  }

  Progress{p}.wait_for(p.early_items);
  const Boundary before{p, range.index - 1}, after{p, range.index};
  (is_boundary ? before.state(row) : after.initial_copy(chunk.sequence, row)).move_to(state);
  if (is_boundary && row.dim + lane() == 0) before.info(row.head) = {};
}

}  // namespace cubinet::chunk_scan
