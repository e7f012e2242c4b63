// Relays: the state goes from block to block while they run. Item k takes range k as its lead-in,
// and then scans range k + 1. Item 0 scans its lead-in too. The others make a state-only pass over
// it, from zero, which gives s[k]. Between the two ranges each takes the state from the item before
// it:
//
//   S[k] = S[k - 1] decay[k] + s[k]
//
// It sends S[k] on, and keeps it in registers for its scan. If a sequence starts in range k + 1 and
// goes beyond it, the next item is sent that sequence's initial state in place of S[k].
#pragma once

#include <cubinet/relaxed.cuh>

#include "work_items.cuh"

namespace cubinet::chunk_scan {

// A warp's 16 rows of a state on their way through scratch memory, which is zero until they come.
// A zero is sent as -0, so every word shows that it has come, and no flag or fence is needed.
class RelayedRows {
 public:
  // A lane's values go in slices. Larger ones need fewer trips to L2, and more registers.
  static constexpr int kSliceValues = kStateSize <= 128 ? kStateSize / 2 : 32;
  static constexpr int kSlices = kStateSize / 2 / kSliceValues;

  __device__ RelayedRows(const Boundary& boundary, const Row& row)
      : first(reinterpret_cast<uint4*>(boundary.state(row).first + lane())) {}

  __device__ void send(const State& state, int slice) const {
    auto bits = [](float value) { return __float_as_uint(value == 0 ? -0.f : value); };
#pragma unroll
    for (int i = slice * kSliceVectors; i < (slice + 1) * kSliceVectors; ++i) {
      const float2 a = state.unscaled_pair(2 * i), b = state.unscaled_pair(2 * i + 1);
      store_relaxed(vector(i), uint4{bits(a.x), bits(a.y), bits(b.x), bits(b.y)});
    }
  }

  // Polls one word of the first slice, which leaves L2 to the blocks that still work.
  __device__ void wait() const {
    while (!__all_sync(kAllLanes, load_relaxed(&vector(kSliceVectors - 1)->w) != 0)) continue;
  }

  // Waits for a slice, and adds it to the state, times `decay`.
  __device__ void add_to(State& state, float decay, int slice) const {
    uint4 vectors[kSliceVectors];
    while (!__all_sync(kAllLanes, try_load(vectors, slice))) continue;
    const float factor = kRescales ? decay * inverse_of_power(state.scale) : decay;
    const float* sent = reinterpret_cast<const float*>(vectors);
    float* own = state.values + slice * kSliceValues;
#pragma unroll
    for (int i = 0; i < kSliceValues; ++i) own[i] = fmaf(sent[i], factor, own[i]);
  }

  __device__ void clear() const {
#pragma unroll
    for (int i = 0; i < kSlices * kSliceVectors; ++i) *vector(i) = {};
  }

 private:
  static constexpr int kSliceVectors = kSliceValues / 4;

  uint4* first;  // the lane's first vector

  __device__ uint4* vector(int index) const { return first + index * kLanes; }

  // Returns whether all the words had come.
  __device__ bool try_load(uint4 (&vectors)[kSliceVectors], int slice) const {
    uint32_t least = ~0u;
#pragma unroll
    for (int i = 0; i < kSliceVectors; ++i) {
      const uint4 words = vectors[i] = load_relaxed(vector(slice * kSliceVectors + i));
      least = min(least, min(min(words.x, words.y), min(words.z, words.w)));
    }
    return least != 0;
  }
};

// Makes the state the true one after `chunk`, the last of the item's lead-in, and sends it on if
// the next item needs it. `decay` is over the lead-in.
__device__ __forceinline__ void relay_state(const Params& p, const WorkItem& item,
                                            const Chunk& chunk, const Row& row, State& state,
                                            float decay) {
  if (!warp_uniform(row.exists && chunk.kind == ChunkKind::kScanned)) return;
  const bool receives = warp_uniform(item.info.kind != BoundaryInfo::kComplete);
  const bool sends = warp_uniform(chunk.sequence_end > item.range.end);
  const int lead_in = item.range.index - 1;
  const RelayedRows previous({p, lead_in - 1}, row), next({p, lead_in}, row);
  if (receives) previous.wait();
#pragma unroll
  for (int slice = 0; slice < RelayedRows::kSlices; ++slice) {
    if (receives) previous.add_to(state, decay, slice);
    if (sends) next.send(state, slice);
  }
}

// Leaves zeros where the item received a state. This is put off to its end, where the stores delay
// no chunk.
__device__ __forceinline__ void clear_received_state(const Params& p, const WorkItem& item,
                                                     const Row& row) {
  if (!row.exists || item.info.kind == BoundaryInfo::kComplete) return;
  RelayedRows({p, item.range.index - 2}, row).clear();
}

// If a sequence starts in the item's range and goes beyond it, sends the next item its initial
// state. That item may then overwrite a pool's slot, so a copy is kept for this one.
__device__ __forceinline__ void relay_initial_state(const Params& p, const Range& range,
                                                    const Row& row) {
  if (!p.initial_states || range.is_last || !row.exists) return;
  const auto next = sequences_of(p).first_from(range.end);
  if (next.begin == range.end || next.previous_begin < range.end - p.range_tokens) return;
  const Chunk chunk = chunks_of(p, range).enter_sequence(next.sequence - 1, next.previous_begin,
                                                         next.begin, StateSource::kInitial);
  if (chunk.kind != ChunkKind::kScanned || !initial_states_of(p).exist_for(chunk.sequence)) return;
  State state;
  state.load(initial_states_of(p).rows(chunk.slot, row.head, row.dim));
  if (p.in_place) Boundary{p, range.index}.initial_copy(chunk.sequence, row).store(state);
  const RelayedRows rows({p, range.index - 1}, row);
#pragma unroll
  for (int slice = 0; slice < RelayedRows::kSlices; ++slice) rows.send(state, slice);
}

}  // namespace cubinet::chunk_scan
