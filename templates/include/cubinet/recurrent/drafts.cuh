// Draft tokens through a recurrent layer. A step leaves the state after each of its tokens, and the
// next step starts from the one after the last token that was accepted.
//
// The counts and slots are read only on the device, so any values must be safe. A sequence that is
// padding gives zeros, one with a bad count or slot gives NaN, and neither touches a state.
#pragma once

#include <cubinet/recurrent/slots.cuh>
#include <cubinet/warp.cuh>

namespace cubinet::recurrent {

// How many of the last step's tokens each sequence kept.
struct Accepted {
  const int* counts;  // [sequences], the call's `accepted`; null if each kept one
  uint32_t most;      // the states that a sequence has to choose from

  // It is read from L2, as in Slots::of_bypassing_l1.
  __device__ __forceinline__ uint32_t count(uint32_t sequence) const {
    return counts ? load_relaxed(reinterpret_cast<const uint32_t*>(counts) + sequence) : 1;
  }

  // The state to start from.
  __device__ __forceinline__ uint32_t column(uint32_t sequence) const {
    return count(sequence) - 1;
  }
  __device__ __forceinline__ bool is_valid(uint32_t column) const { return column < most; }
};

// The slots of a step that keeps whole states. Either a sequence has a row of them, with a column
// for each token, or it has a single one, which gets the state after its last token.
struct DraftSlots {
  static constexpr uint32_t kPadding = ~0u, kBad = ~0u >> 1;

  Slots slots;  // its count is below 2^31, so that kBad is never valid
  const int* accepted;
  int64_t sequence_stride;  // of the table
  uint32_t columns;         // of the table, at least `tokens`; 0 for single slots
  uint32_t tokens;

  // The slot to start from, to be judged by `slots`. With a bad count, column 0 alone says whether
  // the sequence is padding. A whole warp calls this, and up to 32 columns cost one round trip.
  __device__ __forceinline__ uint32_t start(uint32_t sequence) const {
    using namespace detail::warp;
    if (!columns) return slots.of_bypassing_l1(sequence);
    const Accepted counts{accepted, columns};
    const uint32_t wanted = counts.column(sequence);
    uint32_t slot = kBad;
    bool is_bad = false;
#pragma unroll 1
    for (uint32_t first = 0; first < columns; first += kLanes) {
      const uint32_t column = first + lane();
      const uint32_t own = column < columns ? at(sequence, column) : kPadding;
      const uint32_t source = (counts.is_valid(wanted) ? wanted : 0) - first;
      const uint32_t chosen = __shfl_sync(kAllLanes, own, source);
      if (source < kLanes) slot = chosen;
      is_bad |= column < tokens && !Slots::is_padding(own) && !slots.is_valid(own);
    }
    is_bad = __any_sync(kAllLanes, is_bad) || !counts.is_valid(wanted);
    return is_bad && !Slots::is_padding(slot) ? kBad : slot;
  }

  // Where the state after a token goes, given a valid start. Store it only if the slot is valid: a
  // negative one says that this state is not wanted.
  __device__ __forceinline__ uint32_t after(uint32_t sequence, uint32_t token,
                                            uint32_t start) const {
    if (columns) return at(sequence, token);
    return token + 1 == tokens ? start : kPadding;
  }

 private:
  __device__ __forceinline__ uint32_t at(uint32_t sequence, uint32_t column) const {
    const int* row = slots.table + sequence * sequence_stride;
    return load_relaxed(reinterpret_cast<const uint32_t*>(row) + column);
  }
};

}  // namespace cubinet::recurrent
