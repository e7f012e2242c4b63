// The kernel's parameters, in the small structs that the shared recurrent headers take. They are
// built where they are used, so they hold no registers in between.
#pragma once

#include <cubinet/recurrent/chunks.cuh>
#include <cubinet/recurrent/state_pool.cuh>

#include "config.cuh"

namespace cubinet::chunk_scan {

using recurrent::Chunk;
using recurrent::ChunkKind;
using recurrent::Range;
using recurrent::StateSource;

__device__ __forceinline__ recurrent::Sequences sequences_of(const Params& p) {
  return {p.cu_seq_lens, p.sequences, p.length, p.tokens};
}

__device__ __forceinline__ recurrent::Ranges ranges_of(const Params& p) {
  return {p.ranges, p.first_range_tokens, p.range_tokens, p.whole_sequences};
}

__device__ __forceinline__ recurrent::ChunkIterator<kChunk> chunks_of(const Params& p,
                                                                      const Range& range) {
  return {.range = range,
          .sequences = sequences_of(p),
          .slots = {p.state_slots, p.slots},
          .visits_empty_sequences = p.final_states != nullptr,
          .passes_states = p.passing_items || p.relays,
          .in_place = p.in_place != 0,
          .pause = p.relays ? uint32_t(p.first_range_tokens) : 0};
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

}  // namespace cubinet::chunk_scan
