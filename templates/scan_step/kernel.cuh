// Mamba-2, token by token: S <- exp(delta A) S + delta x B^T, then y = (S C + D x) silu(z).
//
// Nearly all the bytes are the state's, which is read once, and written once for each token that
// has a slot. A warp takes a few rows of one head's state and needs no other warp. A small batch is
// bound by latency, so all of a thread's loads are issued before any is used, only the slot has to
// arrive before the state is asked for, and each token is loaded while the one before it is applied.
#pragma once

#include <cubinet/dependent_launch.cuh>
#include <cubinet/mamba.cuh>
#include <cubinet/math.cuh>
#include <cubinet/recurrent/drafts.cuh>

#include "config.cuh"
#include "inputs.cuh"
#include "pool.cuh"
#include "position.cuh"
#include "row.cuh"

namespace cubinet::step {

using detail::warp::kAllLanes;

// Advances the lane's rows by the token, stores them if `slot` is valid, and returns the result of
// its own row.
template <class Config>
__device__ __forceinline__ float update(const Params& p, const LanePosition<Config>& at,
                                        const Layer<Config>& layer, const Token<Config>& token,
                                        uint32_t slot, Columns (&state)[Config::kLaneRows]) {
  static_assert(!Config::kIsGeneral || Config::kLaneRows == 1, "the decays are those of one row");
  constexpr int kRates = Layer<Config>::kRates;
  const mamba::StepRule rule{p.dt_softplus, p.dt_min, p.dt_max};
  const float delta = rule.delta(token.dt.value(), layer.bias.value());
  float decays[kRates];
#pragma unroll
  for (int j = 0; j < kRates; ++j) {
    decays[j] = exp2_approx(delta * layer.rates[j].value() * mamba::kLog2e);
  }
  const float x = to_float(token.x);
  const Columns b = token.b.widen(p.B_is_fp32), c = token.c.widen(p.C_is_fp32);

  float sums[Config::kLaneRows] = {};
#pragma unroll
  for (int i = 0; i < Config::kLaneRows; ++i) {
    const float input = __shfl_sync(kAllLanes, delta * x, i, Config::kRowLanes);
#pragma unroll
    for (int j = 0; j < kLaneColumns; ++j) {
      state[i].at[j] = fmaf(decays[j % kRates], state[i].at[j], input * b.at[j]);
      sums[i] = fmaf(state[i].at[j], c.at[j], sums[i]);
    }
    if (slot < p.slots) store_row(p, at, slot, i, state[i]);
  }

  float y = 0.0f;
#pragma unroll
  for (int i = 0; i < Config::kLaneRows; ++i) {
#pragma unroll
    for (int distance = Config::kRowLanes / 2; distance > 0; distance /= 2) {
      sums[i] += __shfl_xor_sync(kAllLanes, sums[i], distance);
    }
    if (at.row_lane == i) y = sums[i];
  }
  y = fmaf(layer.skip.value(), x, y);
  return p.z ? y * mamba::silu(token.z.value()) : y;
}

template <class Config>
__device__ __forceinline__ void store_result(const Params& p, const LanePosition<Config>& at,
                                             uint32_t token, float y) {
  using Value = typename Config::Value;
  if (!at.writes_result()) return;
  const int64_t head = at.sequence * p.out_sequence_stride + token * p.out_token_stride +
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
  const uint32_t tokens = Config::kHasDrafts ? p.tokens : 1;
  const recurrent::DraftSlots drafts{slots, p.accepted, p.state_slots_sequence_stride,
                                     Config::kHasDrafts ? p.slot_columns : 0, tokens};
  // A single slot is asked for first. A row of them is waited for, so it comes after the inputs.
  uint32_t start = Config::kHasDrafts ? 0 : drafts.start(at.sequence);
  const Layer<Config> layer(p, at);
  Token<Config> token = Token<Config>::load(p, at, 0);
  if (Config::kHasDrafts) start = drafts.start(at.sequence);
  StatePart<Config> stored[Config::kLaneRows];
  uint32_t slot;
  if (slots.is_valid(start)) {
#pragma unroll
    for (int i = 0; i < Config::kLaneRows; ++i) stored[i] = load_row(p, at, start, i);
    slot = drafts.after(at.sequence, 0, start);
  }
  __syncwarp();  // keeps the compiler from putting off any load until another has arrived

  if (!slots.is_valid(start)) {
#pragma unroll 1
    for (uint32_t t = 0; t < tokens; ++t) store_result(p, at, t, slots.fill_value(start));
    return;
  }
  Columns state[Config::kLaneRows];
#pragma unroll
  for (int i = 0; i < Config::kLaneRows; ++i) state[i] = stored[i].widen();
#pragma unroll 1
  for (uint32_t t = 0; t < tokens; ++t) {
    const uint32_t later = min(t + 1, tokens - 1);
    const Token<Config> next = Config::kHasDrafts ? Token<Config>::load(p, at, later) : token;
    const uint32_t next_slot = drafts.after(at.sequence, later, start);
    store_result(p, at, t, update(p, at, layer, token, slot, state));
    token = next, slot = next_slot;
  }
}

}  // namespace cubinet::step
