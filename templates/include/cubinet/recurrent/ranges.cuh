// The ranges of the token axis that different blocks scan. The host chooses their sizes from the
// shapes alone, so an end of a range may fall inside a sequence.
#pragma once

#include <cubinet/recurrent/sequences.cuh>

namespace cubinet::recurrent {

// The tokens from `begin` up to, but not including, `end`.
struct Range {
  int index;
  int begin;
  int end;
  int outputs_from;  // earlier tokens get a state-only pass, which computes no outputs
  bool is_last;      // so it also has the empty sequences at the end of the axis
};

// The ranges must cover the axis, and none may start beyond its end.
struct Ranges {
  int count;
  int first_tokens;     // of range 0
  int tokens;           // of each other range; the last has what is left
  int whole_sequences;  // if not 0, each end moves on to the next start of a sequence

  // For a whole warp. With `whole_sequences` the range cuts no sequence, and may be empty.
  __device__ __forceinline__ Range at(const Sequences& sequences, int index) const {
    int begin = index ? first_tokens + (index - 1) * tokens : 0;
    int end = begin + min(index ? tokens : first_tokens, sequences.tokens - begin);
    if (whole_sequences) {
      if (index > 0) begin = sequences.first_from(begin).begin;
      end = sequences.first_from(end).begin;
    }
    return {index, begin, end, begin, index == count - 1};
  }
};

}  // namespace cubinet::recurrent
