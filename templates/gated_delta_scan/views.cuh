// The kernel's parameters, in the small structs that the shared recurrent headers take. They are
// built where they are used, so they hold no registers in between.
#pragma once

#include <cubinet/recurrent/delta_gates.cuh>
#include <cubinet/recurrent/state_pool.cuh>
#include <cubinet/recurrent/work_queue.cuh>

#include "config.cuh"

namespace cubinet::gated_delta_scan {

using recurrent::Range;
using recurrent::StateRows;

// The same parameters, for code that runs once a work item.
__device__ __forceinline__ Params unhoisted(Params p) {
  unhoist(p.sequences, p.length, p.tokens, p.value_heads, p.group_heads);
  unhoist(p.ranges, p.range_tokens, p.range_rows, p.cuts, p.teams, p.team_heads);
  return p;
}

__device__ __forceinline__ recurrent::Sequences sequences_of(const Params& p) {
  return {p.cu_seq_lens, p.sequences, p.length, p.tokens};
}

__device__ __forceinline__ recurrent::Slots slots_of(const Params& p) {
  return {p.state_slots, p.slots};
}

__device__ __forceinline__ recurrent::ChunkIterator<kChunk> chunks_of(const Params& p,
                                                                      const Range& range) {
  return {.range = range,
          .sequences = sequences_of(p),
          .slots = slots_of(p),
          .visits_empty_sequences = p.final_states != nullptr,
          .passes_states = true};
}

__device__ __forceinline__ recurrent::WorkQueue queue_of(const Params& p) {
  return {static_cast<char*>(p.scratch) + opaque(0)};
}

__device__ __forceinline__ recurrent::DeltaGates gates_of(const Params& p) {
  return {p.A_log != nullptr, p.beta_sigmoid, p.normalize_qk};
}

__device__ __forceinline__ recurrent::InitialStates initial_states_of(const Params& p) {
  return {{const_cast<void*>(p.initial_states), p.initial_states_slot_stride,
           p.initial_states_head_stride, p.initial_states_row_stride, p.initial_states_type},
          p.has_initial_state};
}

__device__ __forceinline__ recurrent::StatePool final_states_of(const Params& p) {
  return {p.final_states, p.final_states_slot_stride, p.final_states_head_stride,
          p.final_states_row_stride, p.final_states_type};
}

// The index of a token's element in g or beta; by channel, that of its first.
__device__ __forceinline__ int64_t g_index(const Params& p, const Chunk& chunk, int head,
                                           int token) {
  return (chunk.first_token + token) * p.g_token_stride + chunk.sequence * p.g_skip +
         head * p.g_head_stride;
}

__device__ __forceinline__ int64_t beta_index(const Params& p, const Chunk& chunk, int head,
                                              int token) {
  return (chunk.first_token + token) * p.beta_token_stride + chunk.sequence * p.beta_skip +
         head * p.beta_head_stride;
}

}  // namespace cubinet::gated_delta_scan
