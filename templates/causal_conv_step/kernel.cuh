// The next tokens of a causal convolution. A thread has a few channels of one sequence: it reads
// the window from the state, slides it over the tokens, and leaves the newest inputs in the state.
//
//   without `accepted`   state: [ . . . w w w ]    becomes the newest `history` inputs
//   with `accepted` = 2  state: [ . w w w . . ]    becomes [ w w x x x x ] for four tokens x
//
// A small batch is bound by latency. So while the previous kernel ends, a thread reads its slot and
// count as a guess, and has L2 fetch all that it will need. It then asks for everything at once,
// and fetches the state a second time only if that kernel has changed them.
#pragma once

#include <cubinet/convolution/filter.cuh>
#include <cubinet/convolution/rows.cuh>
#include <cubinet/dependent_launch.cuh>
#include <cubinet/prefetch.cuh>

#include "config.cuh"
#include "origin.cuh"
#include "states.cuh"

namespace cubinet::conv_step {

using namespace convolution;

// N channels of one sequence's x and result, and the tokens that have been asked for.
template <class Config, int N>
struct Tokens {
  Rows<typename Config::Value, N> x, out;
  Vector<typename Config::Value, N> inputs[kTokensInFlight];

  __device__ __forceinline__ Tokens(const Params& p, uint32_t sequence, uint32_t channel)
      : x(p.x, sequence * p.x_sequence_stride, channel, p.x_token_stride, p.x_channel_stride),
        out(p.out, sequence * p.out_sequence_stride, channel, p.out_token_stride,
            p.out_channel_stride) {}

  __device__ __forceinline__ void prefetch(int count) const {
#pragma unroll
    for (int t = 0; t < kTokensInFlight; ++t) {
      if (t == 0 || t < count) prefetch_l2(x.at(t));
    }
  }
};

template <class Config, int N, class State>
__device__ __forceinline__ void slide(const Params& p, const Filter<Config::kWidth, N>& filter,
                                      Tokens<Config, N>& tokens, const State& state) {
  constexpr int kReach = Config::kReach;
  // The new state has `kept` old inputs, and then the tokens. If that is negative, it lacks some.
  const int kept = p.accepted ? kReach - 1 : p.history - p.tokens;
#pragma unroll 1
  for (int column = 0; column < kept - kReach; ++column) {
    state.columns.store(column, state.columns.load(column + p.tokens));
  }
  Window<Config::kWidth, N> window;
#pragma unroll
  for (int k = 0; k < kReach; ++k) {
    if (kept - kReach + k >= 0) state.columns.store(kept - kReach + k, state.window[k]);
    window.inputs[k] = state.window[k].widen();
  }

#pragma unroll 1
  for (int t = 0;;) {
#pragma unroll
    for (const auto& input : tokens.inputs) {
      if (kept + t >= 0) state.columns.store(kept + t, input);
      tokens.out.store(t, filter.apply(window, input.widen()));
      if (++t == p.tokens) return;
      window.push(input.widen());
    }
    tokens.x.load(tokens.inputs, t, t, p.tokens);
  }
}

// The thread's N channels may lie beyond the last, but those of a staged warp not all.
template <class Config, int N, bool IsStaged>
__device__ __forceinline__ void advance_channels(const Params& p, uint32_t sequence,
                                                 uint32_t channel) {
  using State = conditional<IsStaged, StagedState<Config, N>, DirectState<Config, N>>;
  if (!IsStaged && channel >= p.channels) return;
  const bool exists = !IsStaged || channel < p.channels;
  const uint32_t read_channel = exists ? channel : 0;
  const Filters<typename Config::Value, Config::kWidth> filters{
      p.weight,       p.bias, p.weight_channel_stride, p.weight_tap_stride, p.weight_is_fp32,
      p.bias_is_fp32, p.silu};

  const Origin guess(p, sequence, Config::kReach);
  Tokens<Config, N> tokens(p, sequence, read_channel);
  State state(p, guess, channel);
  if (kDependentLaunch && N > 1) {
    if (sequence == 0) filters.prefetch(read_channel);
    tokens.prefetch(p.tokens);
    if (guess.is_valid()) state.prefetch();
  }
  wait_for_previous_kernel();
  allow_next_kernel();

  if (guess.is_valid()) state.fetch();
  tokens.x.load(tokens.inputs, 0, 0, p.tokens);
  const Origin origin(p, sequence, Config::kReach);
  const auto filter = filters.template load<N>(read_channel);
  if (!origin.is_valid()) {
    const auto fill = Floats<N>::all(recurrent::Slots::fill_value(origin.slot));
#pragma unroll 1
    for (int t = 0; exists && t < p.tokens; ++t) tokens.out.store(t, fill);
    return state.discard();
  }
  if (origin.differs_from(guess)) {
    state.discard();
    state = State(p, origin, channel);
    state.fetch();
  }
  state.arrive();
  if (exists) slide(p, filter, tokens, state);
  state.write_back();
}

template <class Config>
__device__ __forceinline__ void advance(const Params& p) {
  constexpr int N = Config::kVectorChannels, kLanes = detail::warp::kLanes;
  const uint32_t sequence = blockIdx.z * gridDim.y + blockIdx.y, lane = threadIdx.x % kLanes;
  const uint32_t warp_channel = (blockIdx.x * Config::kThreads + threadIdx.x - lane) * N;
  if (sequence >= p.sequences || warp_channel >= p.channels) return;

  if (p.is_dense && are_aligned(p.states, p.x, p.out, p.weight, p.bias)) {
    return advance_channels<Config, N, Config::kIsStaged>(p, sequence, warp_channel + lane * N);
  }
#pragma unroll 1
  for (int i = 0; i < N; ++i) {
    advance_channels<Config, 1, false>(p, sequence, warp_channel + i * kLanes + lane);
  }
}

}  // namespace cubinet::conv_step
