// Mamba-2, token by token: S <- exp(delta A) S + delta x B^T, then y = (S C + D x) silu(z).
//
// Nearly all the bytes are the state's, which is read once, and written once for each token that
// has a slot. A warp takes a few rows of one head's state and needs no other warp. A small batch is
// bound by latency, so all of a thread's loads for a group of tokens are issued before any is used,
// and only the slot has to arrive before the state is asked for.
#pragma once

#include <cubinet/dependent_launch.cuh>
#include <cubinet/mamba.cuh>
#include <cubinet/math.cuh>
#include <cubinet/recurrent/drafts.cuh>

#include "config.cuh"
#include "inputs.cuh"
#include "pool.cuh"
#include "position.cuh"

namespace cubinet::step {

// Advances the lane's rows by a group of tokens, and returns the result of its own row and token.
// The rows after each token go to the `own_slot` of the lanes that own it, if that is valid.
template <class Config>
__device__ __forceinline__ float update(const Params& p, const LanePosition<Config>& at,
                                        const Layer<Config>& layer, const Tokens<Config>& tokens,
                                        uint32_t own_slot, Columns (&state)[Config::kLaneRows]) {
  static_assert(!Config::kIsGeneral || Config::kResults == 1, "the decays are those of one row");
  constexpr int kRates = Layer<Config>::kRates;
  const mamba::StepRule rule{p.dt_softplus, p.dt_min, p.dt_max};
  const float delta = rule.delta(tokens.dt.value(), layer.bias.value()), x = to_float(tokens.x);
  float own_decays[kRates];
#pragma unroll
  for (int j = 0; j < kRates; ++j) {
    own_decays[j] = exp2_approx(delta * layer.rates[j].value() * mamba::kLog2e);
  }

  float sums[Config::kResults] = {};
#pragma unroll
  for (int t = 0; t < Config::kTokens; ++t) {
    if (t >= tokens.count) break;
    const auto of_token = [&](auto own) {
      return Config::kTokens > 1 ? at.of_owner(own, t, 0) : own;
    };
    const uint32_t slot = of_token(own_slot);
    const float head_decay = of_token(own_decays[0]);
    const Columns b = tokens.b[t].widen(p.B_is_fp32), c = tokens.c[t].widen(p.C_is_fp32);
#pragma unroll
    for (int i = 0; i < Config::kLaneRows; ++i) {
      const float input = at.of_owner(delta * x, t, i);
      float& sum = sums[t * Config::kLaneRows + i];
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) {
        const float decay = kRates > 1 ? own_decays[j % kRates] : head_decay;
        state[i].at[j] = fmaf(decay, state[i].at[j], input * b.at[j]);
        sum = fmaf(state[i].at[j], c.at[j], sum);
      }
      if (!Config::kHasDrafts) store_row(p, at, slot, i, state[i]);
    }
    if (Config::kHasDrafts && slot < p.slots) {
#pragma unroll
      for (int i = 0; i < Config::kLaneRows; ++i) store_row(p, at, slot, i, state[i]);
    }
  }

  const float y = fmaf(layer.skip.value(), x, at.own_sum(sums));
  return p.z ? y * mamba::silu(tokens.z.value()) : y;
}

template <class Config>
__device__ __forceinline__ void store_result(const Params& p, const LanePosition<Config>& at,
                                             const Tokens<Config>& tokens, float y) {
  using Value = typename Config::Value;
  if (!at.writes_result() || at.own_token() >= tokens.count) return;
  const int64_t head = at.sequence * p.out_sequence_stride + tokens.own * p.out_token_stride +
                       at.head * p.out_head_stride;
  static_cast<Value*>(p.out)[head + at.own_row()] = from_float<Value>(y);
}

template <class Config>
__device__ __forceinline__ void advance(const Params& p) {
  const LanePosition<Config> at;
  if (at.head >= p.heads || at.sequence >= p.sequences) return;

  wait_for_previous_kernel();
  allow_next_kernel();

  const recurrent::Slots slots{p.state_slots, p.slots};
  const recurrent::DraftSlots drafts{slots, p.accepted, p.state_slots_sequence_stride,
                                     Config::kHasDrafts ? p.slot_columns : 0,
                                     Config::kHasDrafts ? p.tokens : 1};
  // A single slot is asked for first. A row of them is waited for, so it comes after the inputs.
  uint32_t start = Config::kHasDrafts ? 0 : drafts.start(at.sequence);
  const Layer<Config> layer(p, at);
  Tokens<Config> tokens(p, at, 0);
  if (Config::kHasDrafts) start = drafts.start(at.sequence);
  StatePart<Config> stored[Config::kLaneRows]{};
  if (slots.is_valid(start)) {
#pragma unroll
    for (int i = 0; i < Config::kLaneRows; ++i) stored[i] = load_row(p, at, start, i);
  }
  uint32_t own_slot = drafts.after(at.sequence, tokens.own, start);
  __syncwarp();  // keeps the compiler from putting off any load until another has arrived

  Columns state[Config::kLaneRows];
#pragma unroll
  for (int i = 0; i < Config::kLaneRows; ++i) state[i] = stored[i].widen();
#pragma unroll 1
  while (true) {
    const float y = slots.is_valid(start) ? update(p, at, layer, tokens, own_slot, state)
                                          : slots.fill_value(start);
    store_result(p, at, tokens, y);
    if (tokens.first + tokens.count == drafts.tokens) return;
    tokens = {p, at, tokens.first + tokens.count};
    own_slot = drafts.after(at.sequence, tokens.own, start);
  }
}

}  // namespace cubinet::step
