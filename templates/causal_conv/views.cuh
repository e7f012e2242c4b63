// The kernel's parameters, as the shared headers take them.
#pragma once

#include <cubinet/convolution/filter.cuh>
#include <cubinet/convolution/rows.cuh>
#include <cubinet/recurrent/sequences.cuh>
#include <cubinet/recurrent/slots.cuh>

namespace cubinet::conv {

using namespace convolution;

__device__ __forceinline__ recurrent::Sequences sequences_of(const Params& p) {
  return {p.cu_seq_lens, p.sequences, p.length, p.tokens};
}

__device__ __forceinline__ recurrent::Slots slots_of(const Params& p) {
  return {p.state_slots, p.slots};
}

template <class Config>
__device__ __forceinline__ Filters<typename Config::Value, Config::kWidth> filters_of(
    const Params& p) {
  return {p.weight,       p.bias, p.weight_channel_stride, p.weight_tap_stride, p.weight_is_fp32,
          p.bias_is_fp32, p.silu};
}

// N channels of x and of the result, from one token of a row on.
template <class Config, int N>
struct Tokens {
  Rows<typename Config::Value, N> x, out;

  __device__ __forceinline__ Tokens(const Params& p, uint32_t row, int token, uint32_t channel)
      : x(p.x, row * p.x_row_stride + token * p.x_token_stride, channel, p.x_token_stride,
          p.x_channel_stride),
        out(p.out, row * p.out_row_stride + token * p.out_token_stride, channel, p.out_token_stride,
            p.out_channel_stride) {}
};

// Initial or final states, [slots, channels, history]. A pool is both.
struct States {
  void* array;  // null if the call has none
  int64_t slot_stride, channel_stride, column_stride;
  bool is_fp32;

  // Calls visit with the Rows of N channels of a valid slot, whatever their type and strides.
  template <class T, int N, class Visit>
  __device__ __forceinline__ void with_columns(uint32_t slot, uint32_t channel, Visit visit) const {
    const bool is_dense = N > 1 && channel_stride == 1 && (slot_stride | column_stride) % N == 0 &&
                          uint64_t(column_stride) < kFarthestRows && are_aligned(array);
    const int64_t offset = slot * slot_stride;
    with_type<T>(is_fp32, [&]<class S>(S) {
      is_dense ? visit(Rows<S, N, true>(array, offset, channel, column_stride, channel_stride))
               : visit(Rows<S, N, false>(array, offset, channel, column_stride, channel_stride));
    });
  }
};

__device__ __forceinline__ States initial_states_of(const Params& p) {
  return {p.initial_states, p.initial_states_slot_stride, p.initial_states_channel_stride,
          p.initial_states_column_stride, p.initial_states_is_fp32};
}

__device__ __forceinline__ States final_states_of(const Params& p) {
  return {p.final_states, p.final_states_slot_stride, p.final_states_channel_stride,
          p.final_states_column_stride, p.final_states_is_fp32};
}

}  // namespace cubinet::conv
