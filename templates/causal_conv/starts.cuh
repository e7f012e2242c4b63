// All that concerns a sequence's state: the results of its first kReach tokens, which depend on the
// initial state, and its final state. One thread does both for its channels, so a pool can be
// updated in place with no wait between blocks.
#pragma once

#include "config.cuh"
#include "views.cuh"

namespace cubinet::conv {

// For a whole warp. The thread's N channels may lie beyond the last.
template <class Config, int N>
__device__ __forceinline__ void start_sequence(const Params& p, int sequence, uint32_t channel) {
  using Value = typename Config::Value;
  constexpr int kReach = Config::kReach;
  const recurrent::Slots slots = slots_of(p);
  const States initial = initial_states_of(p), final = final_states_of(p);
  const uint32_t slot = slots.of(sequence);
  const bool continues = initial.array && (!p.has_initial_state || p.has_initial_state[sequence]);
  const auto [begin, length] = sequences_of(p).span(sequence);
  if (channel >= p.channels || !slots.is_valid(slot)) return;

  const bool is_packed = p.cu_seq_lens;
  const Tokens<Config, N> tokens(p, is_packed ? 0 : sequence, is_packed ? begin : 0, channel);
  Vector<Value, N> inputs[kReach];
  tokens.x.load(inputs, 0, 0, length);
  const auto filter = filters_of<Config>(p).template load<N>(channel);
  Window<Config::kWidth, N> window{};
  if (continues) {
    initial.with_columns<Value, N>(
        slot, channel, [&](auto columns) { window = window.load(columns, p.history - kReach); });
  }
#pragma unroll
  for (int t = 0; t < kReach; ++t) {
    if (t < length) tokens.out.store(t, filter.apply(window, inputs[t].widen()));
    window.push(inputs[t].widen());
  }
  if (!final.array) return;

  // Oldest first, so that a short sequence reads each column that it keeps before overwriting it.
#pragma unroll 1
  for (int column = 0; column < p.history; ++column) {
    const int token = length - p.history + column;
    Floats<N> input{};
    if (token >= 0) {
      input = tokens.x.load(token).widen();
    } else if (continues) {
      initial.with_columns<Value, N>(
          slot, channel, [&](auto columns) { input = columns.load(column + length).widen(); });
    }
    final.with_columns<Value, N>(slot, channel,
                                 [&](auto columns) { columns.store(column, input); });
  }
}

}  // namespace cubinet::conv
