// The next tokens of a causal convolution. A thread has a few channels of one sequence: it reads
// the window from the state, slides it over the tokens, and leaves the newest inputs in the state.
//
//   without `accepted`   state: [ . . . w w w ]    becomes the newest `history` inputs
//   with `accepted` = 2  state: [ . w w w . . ]    becomes [ w w x x x x ] for four tokens x
//
// The step is bound by latency unless the batch is large. So only the slot has to arrive before the
// state is asked for, and L2 is filled while the previous kernel ends.
#pragma once

#include <cubinet/convolution/filter.cuh>
#include <cubinet/convolution/rows.cuh>
#include <cubinet/dependent_launch.cuh>
#include <cubinet/prefetch.cuh>
#include <cubinet/recurrent/drafts.cuh>

#include "config.cuh"
#include "stage.cuh"

namespace cubinet::conv_step {

using namespace convolution;

// Where a sequence's window lies in the pool.
template <class Config>
struct Origin {
  uint32_t slot, column;

  __device__ __forceinline__ Origin(const Params& p, uint32_t sequence) {
    slot = slots(p).of_bypassing_l1(sequence);
    column = p.accepted ? accepted(p).column(sequence) : p.history - Config::kReach;
  }

  __device__ __forceinline__ bool is_valid(const Params& p) const {
    return slots(p).is_valid(slot) && accepted(p).is_valid(column);
  }

 private:
  __device__ __forceinline__ static recurrent::Slots slots(const Params& p) {
    return {p.state_slots, p.slots};
  }
  __device__ __forceinline__ static recurrent::Accepted accepted(const Params& p) {
    return {p.accepted, uint32_t(p.history - Config::kReach + 1)};
  }
};

// A thread's N channels of one sequence, in each array.
template <class Config, int N>
struct Channels {
  using Value = typename Config::Value;

  const Params& p;
  uint32_t sequence, first;

  __device__ __forceinline__ Rows<Value, N> x() const {
    return {p.x, sequence * p.x_sequence_stride, first, p.x_token_stride, p.x_channel_stride};
  }
  __device__ __forceinline__ Rows<Value, N> out() const {
    return {p.out, sequence * p.out_sequence_stride, first, p.out_token_stride,
            p.out_channel_stride};
  }
  __device__ __forceinline__ Rows<typename Config::Stored, N> state(uint32_t slot) const {
    return {p.states, slot * p.states_slot_stride, first, p.states_column_stride,
            p.states_channel_stride};
  }
  __device__ __forceinline__ Filter<Config::kWidth, N> filter() const {
    const Filters<Value, Config::kWidth> filters{
        p.weight,       p.bias, p.weight_channel_stride, p.weight_tap_stride, p.weight_is_fp32,
        p.bias_is_fp32, p.silu};
    return filters.template load<N>(first);
  }
};

// The previous kernel may still change the slot and the count. Then the wrong lines are fetched.
template <class Config>
__device__ __forceinline__ void prefetch(const Params& p, uint32_t sequence, uint32_t channel) {
  if (!kDependentLaunch || channel >= p.channels) return;
  const Origin<Config> origin(p, sequence);
  const Channels<Config, 1> channels{p, sequence, channel};
  if (sequence == 0) {
    const int bytes = p.weight_is_fp32 ? 4 : 2, bias_bytes = p.bias_is_fp32 ? 4 : 2;
    prefetch_l2(static_cast<const char*>(p.weight) + channel * p.weight_channel_stride * bytes);
    if (p.bias) prefetch_l2(static_cast<const char*>(p.bias) + uint64_t{channel} * bias_bytes);
  }
  if (kPrefetchX) {
#pragma unroll
    for (int t = 0; t < kTokensInFlight; ++t) {
      if (t < p.tokens) prefetch_l2(channels.x().first + t * p.x_token_stride);
    }
  }
  if (!origin.is_valid(p)) return;
#pragma unroll
  for (int k = 0; k < (Config::kIsStaged ? 1 : Config::kReach); ++k) {
    prefetch_l2(channels.state(origin.slot).first + (origin.column + k) * p.states_column_stride);
  }
}

// `inputs` are the first tokens, and the window starts at column `first` of `state`.
template <class Config, int N, class State>
__device__ __forceinline__ void slide(const Channels<Config, N>& channels,
                                      const Filter<Config::kWidth, N>& filter,
                                      Vector<typename Config::Value, N> (&inputs)[kTokensInFlight],
                                      const State& state, int first) {
  constexpr int kReach = Config::kReach;
  const Params& p = channels.p;
  auto window = Window<Config::kWidth, N>::load(state, first);

  // The new state has `kept` old inputs, and then the tokens. If that is negative, it lacks some.
  const int kept = p.accepted ? kReach - 1 : p.history - p.tokens;
#pragma unroll 1
  for (int column = 0; column < kept - kReach; ++column) {
    state.store(column, state.load(column + p.tokens).widen());
  }
#pragma unroll
  for (int k = 0; k < kReach; ++k) {
    if (kept - kReach + k >= 0) state.store(kept - kReach + k, window.inputs[k]);
  }

#pragma unroll 1
  for (int t = 0;;) {
#pragma unroll
    for (const auto& stored : inputs) {
      const Floats<N> input = stored.widen();
      if (kept + t >= 0) state.store(kept + t, input);
      channels.out().store(t, filter.apply(window, input));
      if (++t == p.tokens) return;
      window.push(input);
    }
    channels.x().load(inputs, t, 0, p.tokens);
  }
}

// The thread's N channels may lie beyond the last, but those of a staged warp not all.
template <class Config, int N, bool IsStaged>
__device__ __forceinline__ void advance_channels(const Params& p, uint32_t sequence,
                                                 uint32_t channel) {
  const bool exists = channel < p.channels;
  if (!IsStaged && !exists) return;
  const Origin<Config> origin(p, sequence);
  const Channels<Config, N> channels{p, sequence, !IsStaged || exists ? channel : p.channels - N};
  Vector<typename Config::Value, N> inputs[kTokensInFlight];
  channels.x().load(inputs, 0, 0, p.tokens);
  const auto filter = channels.filter();

  if (!origin.is_valid(p)) {
    const auto fill = Floats<N>::all(recurrent::Slots::fill_value(origin.slot));
#pragma unroll 1
    for (int t = 0; exists && t < p.tokens; ++t) channels.out().store(t, fill);
  } else if constexpr (IsStaged) {
    const Stage<Config> stage(p, origin.slot, channel);
    if (exists) slide(channels, filter, inputs, stage.columns(), origin.column);
    stage.write_back();
  } else {
    slide(channels, filter, inputs, channels.state(origin.slot), origin.column);
  }
}

template <class Config>
__device__ __forceinline__ void advance(const Params& p) {
  constexpr int N = Config::kVectorChannels;
  const uint32_t sequence = blockIdx.z * gridDim.y + blockIdx.y;
  const uint32_t warp_channel = blockIdx.x * Config::kBlockChannels + threadIdx.x / 32 * 32 * N;
  const uint32_t lane = threadIdx.x % 32;
  if (sequence >= p.sequences || warp_channel >= p.channels) return;

  if (kEarly) allow_next_kernel();
  if (kPrefetch) prefetch<Config>(p, sequence, warp_channel + lane * N);
  wait_for_previous_kernel();
  if (!kEarly) allow_next_kernel();

  if (p.is_dense && are_aligned(p.states, p.x, p.out, p.weight, p.bias)) {
    return advance_channels<Config, N, Config::kIsStaged>(p, sequence, warp_channel + lane * N);
  }
#pragma unroll 1
  for (int i = 0; i < N; ++i) {
    advance_channels<Config, 1, false>(p, sequence, warp_channel + i * 32 + lane);
  }
}

}  // namespace cubinet::conv_step
