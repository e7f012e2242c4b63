// A batch of sequences that lie end to end on one axis of tokens, packed or all of one length.
//
// The offsets are read only on the device, so any values must be safe. Each is clamped to the axis.
// The tokens before the first offset and after the last are padding, and count as sequences -1 and
// `count`.
#pragma once

#include <cubinet/warp.cuh>

namespace cubinet::recurrent {

struct SequenceStart {
  int sequence;
  int begin;           // its first token
  int previous_begin;  // the first token of the sequence before it
};

struct SequenceSpan {
  int begin;
  int length;
};

struct Sequences {
  const int* offsets;  // [count + 1], the call's cu_seq_lens; null if all have `length` tokens
  int count;
  int length;
  int tokens;  // of the whole axis

  // The first token of a sequence from 0 to count + 1.
  __device__ __forceinline__ int begin(int sequence) const {
    if (sequence > count) return tokens;
    return offsets ? min(max(offsets[sequence], 0), tokens) : sequence * length;
  }

  // The first sequence that starts at or after `token`, which is at most `tokens`. If it starts
  // later, the token is in the sequence before it. An offset below an earlier one counts as that
  // one, so that all blocks agree on where the sequences lie. A whole warp calls this, and reads 32
  // offsets at a time.
  __device__ SequenceStart first_from(int token) const {
    using namespace detail::warp;
    if (!offsets) {
      const int sequence = token ? (token - 1u) / length + 1 : 0;
      return {sequence, sequence * length, (sequence - 1) * length};
    }
    int previous = 0;
    for (int first = 0;; first += kLanes) {
      const int offset = begin(first + lane());
      const int found = __ffs(__ballot_sync(kAllLanes, offset >= token)) - 1;
      const bool is_before = found < 0 || lane() < found;
      previous = max(previous, __reduce_max_sync(kAllLanes, is_before ? offset : 0));
      if (found >= 0) return {first + found, __shfl_sync(kAllLanes, offset, found), previous};
    }
  }

  // The tokens of a sequence from 0 to count - 1, as `first_from` sees them. For a whole warp.
  __device__ __forceinline__ SequenceSpan span(int sequence) const {
    using namespace detail::warp;
    if (!offsets) return {sequence * length, length};
    const int end = begin(sequence + 1);
    int first = 0;
    for (int other = lane(); other <= sequence; other += kLanes) first = max(first, begin(other));
    first = __reduce_max_sync(kAllLanes, first);
    return {first, max(end - first, 0)};
  }
};

}  // namespace cubinet::recurrent
