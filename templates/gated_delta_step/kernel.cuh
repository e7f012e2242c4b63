// The gated delta rule, a token at a time: S <- S diag(exp(g)), S <- S + beta (v - S k) k^T, and
// then out = scale S q.
//
// Nearly all the bytes are the state's. Its rows do not depend on one another, so a warp keeps a
// few in registers, as fp32, from the first token to the last. A block's warps share only the
// tokens. A small batch is bound by latency, so the tokens and the state are asked for together.
#pragma once

#include <cubinet/dependent_launch.cuh>
#include <cubinet/prefetch.cuh>
#include <cubinet/recurrent/drafts.cuh>

#include "config.cuh"
#include "token.cuh"

namespace cubinet::delta_step {

using recurrent::Columns;
using recurrent::kLaneColumns;

// The rows of the state of which a lane has some columns.
template <class Config>
struct Rows {
  using Stored = recurrent::RowPart<Config, typename Config::Stored>;

  Columns rows[Config::kLaneRows];

  __device__ __forceinline__ void update(const Token<Config>& token,
                                         const LanePosition<Config>& at) {
    const Columns k = own_columns(token.k, at);
    Columns decay;
    if constexpr (Config::kDecaysByChannel) decay = own_columns(token.decay, at);
#pragma unroll
    for (int i = 0; i < Config::kLaneRows; ++i) {
      auto& row = rows[i].at;
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) {
        row[j] *= Config::kDecaysByChannel ? decay.at[j] : token.decay[0];
      }
      const float v = token.v[at.first_row % Config::kBlockRows + i * Config::kRowsPerLoad];
      const float delta = token.beta * (v - dot(rows[i], k));
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) row[j] = fmaf(delta, k.at[j], row[j]);
    }
  }

  // S q, for the row whose result the lane writes.
  __device__ __forceinline__ float query(const Token<Config>& token,
                                         const LanePosition<Config>& at) const {
    const Columns q = own_columns(token.q, at);
    float own = 0.0f;
#pragma unroll
    for (int i = 0; i < Config::kLaneRows; ++i) {
      const float sum = dot(rows[i], q);
      if (at.row_lane == i) own = sum;
    }
    return own;
  }

  __device__ __forceinline__ void store(const Params& p, const LanePosition<Config>& at,
                                        uint32_t slot) const {
#pragma unroll
    for (int i = 0; i < Config::kLaneRows; ++i) Stored::narrow(rows[i]).store(at.state(p, slot, i));
  }

 private:
  __device__ __forceinline__ static Columns own_columns(const float* vector,
                                                        const LanePosition<Config>& at) {
    return recurrent::RowPart<Config, float>::load(vector + at.column()).widen();
  }

  __device__ __forceinline__ static float dot(const Columns& a, const Columns& b) {
    float sum = 0.0f;
#pragma unroll
    for (int j = 0; j < kLaneColumns; ++j) sum = fmaf(a.at[j], b.at[j], sum);
    return recurrent::sum_over_lanes<Config::kRowLanes>(sum);
  }
};

template <class Config>
__device__ __forceinline__ void write_result(const Params& p, const LanePosition<Config>& at,
                                             uint32_t t, float result) {
  using Value = typename Config::Value;
  auto* head = static_cast<Value*>(p.out) + at.sequence * p.out_sequence_stride +
               t * p.out_token_stride + at.head * p.out_head_stride;
  if (at.writes_result()) head[at.own_row()] = from_float<Value>(result);
}

// Asks L2 for the lane's rows while the previous kernel still runs. That kernel may yet change the
// slot or the state, and then this is only a wasted hint.
template <class Config>
__device__ __forceinline__ void prefetch_state(const Params& p, const LanePosition<Config>& at,
                                               const recurrent::DraftSlots& drafts) {
  using Stored = typename Rows<Config>::Stored;
  const uint32_t slot = drafts.start(at.sequence);
  if (!drafts.slots.is_valid(slot)) return;
#pragma unroll
  for (int i = 0; i < Config::kLaneRows; ++i) {
#pragma unroll
    for (int j = 0; j < Stored::kVectors; ++j) {
      prefetch_l2(at.state(p, slot, i) + j * Stored::kVectorStride);
    }
  }
}

template <class Config>
__device__ __forceinline__ void advance(const Params& p) {
  using Stored = typename Rows<Config>::Stored;
  __shared__ Token<Config> round[Config::kRoundTokens];

  const LanePosition<Config> at;
  if (at.sequence >= p.sequences) return;
  const uint32_t warp = threadIdx.x / 32, tokens = Config::kDrafts ? p.tokens : 1;
  const recurrent::Slots slots{p.state_slots, p.slots};
  const recurrent::DraftSlots drafts{slots, p.accepted, p.state_slots_sequence_stride,
                                     Config::kDrafts ? p.slot_columns : 0, tokens};

  const uint32_t block = at.sequence * gridDim.x + blockIdx.x;
  if (kDependentLaunch && block < p.sm_count * (kEarlyWarps / Config::kWarps)) {
    prefetch_state(p, at, drafts);
  }
  wait_for_previous_kernel();
  allow_next_kernel();

  const uint32_t start = drafts.start(at.sequence);
  if (!detail::warp::warp_uniform(slots.is_valid(start))) {
#pragma unroll 1
    for (uint32_t t = 0; t < tokens; ++t) write_result(p, at, t, slots.fill_value(start));
    return;
  }
  Stored stored[Config::kLaneRows];
#pragma unroll
  for (int i = 0; i < Config::kLaneRows; ++i) stored[i] = Stored::load(at.state(p, start, i));
  __syncwarp();  // keeps the compiler from putting off any load until another has arrived
  const auto prepare_round = [&](uint32_t first) {
    const uint32_t t = first + warp;
    if (t < tokens)
      RawToken<Config>(p, at, t).prepare(p, drafts.after(at.sequence, t, start), round[warp]);
    __syncthreads();
  };
  prepare_round(0);

  Rows<Config> state;
#pragma unroll
  for (int i = 0; i < Config::kLaneRows; ++i) state.rows[i] = stored[i].widen();
#pragma unroll 1
  for (uint32_t t = 0; t < tokens; ++t) {
    if (t > 0 && t % Config::kRoundTokens == 0) {
      __syncthreads();  // all have finished with the last round
      prepare_round(t);
    }
    const Token<Config>& token = round[t % Config::kRoundTokens];
    state.update(token, at);
    if (slots.is_valid(token.slot)) state.store(p, at, token.slot);
    write_result(p, at, t, state.query(token, at));
  }
}

}  // namespace cubinet::delta_step
