// The cuts: places on the token axis where a long sequence passes from one block to another.
//
// The host spaces them evenly, without reading the offsets. A cut that falls in a short sequence,
// or between two sequences, does nothing.
#pragma once

#include "views.cuh"

namespace cubinet::gated_delta_scan {

constexpr int kScratchHeaderBytes = recurrent::WorkQueue::kBytes;

// The sequence that has the last token before a place on the axis.
struct SequenceBefore {
  int begin, end;
  bool is_long;  // so it is cut, and no range scans it

  // For a whole warp.
  __device__ static SequenceBefore at(const Params& p, int token) {
    const auto [next, end, begin] = sequences_of(p).first_from(token);
    const bool is_long = end - begin > p.longest_whole && next > 0 && next <= p.sequences &&
                         slots_of(p).is_valid(slots_of(p).of(next - 1));
    return {begin, end, is_long};
  }

  __device__ bool is_cut_at(int token) const { return is_long && token < end; }
};

// What scratch memory holds for each cut and head, in fp32: the state there, and below it the
// transition matrix of the piece before. All of it is zeros between launches.
struct Cut {
  static constexpr int kTransitionRow = kValueDim;

  const Params& p;
  int number;

  // The cut before the first is the start of the axis, and the one after the last its end.
  __device__ int token() const {
    return number < 0 ? 0 : number < p.cuts ? p.first_cut + number * p.cut_spacing : p.tokens;
  }

  __device__ float* row(int head, int row) const {
    const uint32_t rows_before = (number * p.value_heads + head) * (kValueDim + kKeyDim) + row;
    char* first = static_cast<char*>(p.scratch) + kScratchHeaderBytes;
    return reinterpret_cast<float*>(first) + rows_before * kKeyDim;
  }

  __device__ StateRows rows(int head, int first_row) const {
    return {reinterpret_cast<char*>(row(head, first_row)), kKeyDim * sizeof(float),
            recurrent::kFp32State};
  }

  // A warp clears 16 rows of the state, and its share of the transition matrix.
  __device__ void clear(int head, int first_row) const {
    __syncwarp();
#pragma unroll 1
    for (; first_row < kValueDim + kKeyDim; first_row += kValueDim) {
      auto* vectors = reinterpret_cast<float4*>(row(head, first_row));
#pragma unroll 4
      for (int i = lane(); i < 16 * kKeyDim / 4; i += kLanes) vectors[i] = {};
    }
  }
};

}  // namespace cubinet::gated_delta_scan
