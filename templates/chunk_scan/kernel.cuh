// Mamba-2's scan in one launch, with the state in registers. It is the chunked algorithm of Dao and
// Gu, "Transformers are SSMs" (arXiv:2405.21060), section 6. docs/scan-design.md gives an overview.
//
// This file is the main loop of the eight state warps. A `Pipeline`, from hopper/ or portable/,
// brings them each chunk's tiles, decays and intra-chunk matrix M, and stores their outputs. Its
// `step` counts the chunks of a work item, and it has these functions:
//
//   advance()           moves on to the next chunk
//   wait_for_chunk()    returns which chunk that is; it is of the kind kEnd if there is none
//   wait_for_b_and_c()  waits for its B, its C and its decays
//   wait_for_stage()    waits for those, its x and its M
//   release()           gives its stage back, with any outputs in it
#pragma once

#include "products.cuh"
#include "relay.cuh"

namespace cubinet::chunk_scan {

// The shared memory that both pipelines have. The stages and rings are indexed by the step.
struct SharedBuffers {
  Stage stages[kStages];
  ChunkRings rings;
  WorkItem item;
  SkipWeights skip_weights;

  __device__ Stage& stage(uint32_t step) { return stages[step % kStages]; }
  __device__ Row first_row(int warp) const { return item.head_group.row(warp * 16); }
  __device__ const Decays& decays(uint32_t step, int warp) {
    return rings.decays_of(step)[warp * 16 / kHeadRows];
  }
};

// Computes one chunk's outputs, and starts to advance the state past it.
template <class Pipeline>
__device__ __forceinline__ void scan_chunk(const Params& p, SharedBuffers& smem,
                                           const Pipeline& pipeline, State& state, int warp) {
  const uint32_t step = pipeline.step;
  Stage& stage = smem.stage(step);
  const Decays& decays = smem.decays(step, warp);

  // S·Cᵀ needs neither x nor M. Starting it without them has paid only in long chunks of bf16.
  constexpr bool kStartsEarly = kChunk == 64 && !kRescales;
  kStartsEarly ? pipeline.wait_for_b_and_c() : pipeline.wait_for_stage();
  Outputs y(state, stage);
  decay_state(state, decays);
  if constexpr (kStartsEarly) pipeline.wait_for_stage();
  // With kIsCrowded the rounded state, x and the weighted x take turns in one set of registers, so
  // each waits for the products that read the one before.
  XFragments x;
  if constexpr (!kIsCrowded) x = XFragments::load(stage.x, warp);
  y.wait<0>();
  y.decay(decays);
  if constexpr (kIsCrowded) x = XFragments::load(stage.x, warp);
  y.add_inputs(x, stage, warp);
  if constexpr (kIsCrowded) y.wait<0>();
  XFragments weighted = x.weighted(decays);
  start_update(state, stage, weighted);  // runs on while y is finished
  y.wait<1>();
  y.undo_m_scales(decays);
  if (p.D_dim_stride) y.add_skip(stage, smem.skip_weights, warp);
  if (p.z) {
    const Chunk& chunk = smem.rings.chunk(step);
    const HeadGroup& head_group = smem.item.head_group;
    y.gate(p, ChunkPointers::of(p, chunk, head_group).z, chunk.scanned_tokens, head_group, warp);
  }
  y.store(stage, warp);
}

// Advances the state through the chunks before a chunk boundary, without computing their outputs.
// Returns the decay over all of them.
template <class Pipeline>
__device__ __forceinline__ float state_only_pass(SharedBuffers& smem, Pipeline& pipeline,
                                                 State& state, int warp) {
  float decay = 1;
  int goes_on;
  do {
    pipeline.wait_for_stage();
    goes_on = !smem.rings.chunk(pipeline.step).ends_pass;
    const Stage& stage = smem.stage(pipeline.step);
    const Decays& decays = smem.decays(pipeline.step, warp);
    decay *= decays.chunk_decay;
    XFragments weighted = XFragments::load(stage.x, warp).weighted(decays);
    decay_state(state, decays);
    start_update(state, stage, weighted);
    wait_products<0>(state.values);
    pipeline.release();
    if (goes_on) pipeline.advance();
  } while (opaque(goes_on));  // or this short loop is peeled, and the largest state spills
  return decay;
}

// Scans the chunks of a pass with outputs.
template <class Pipeline>
__device__ __forceinline__ void full_pass(const Params& p, SharedBuffers& smem, Pipeline& pipeline,
                                          State& state, int warp) {
  for (;; pipeline.advance()) {
    scan_chunk(p, smem, pipeline, state, warp);
    const bool is_last = smem.rings.chunk(pipeline.step).ends_pass;
    wait_products<0>(state.values);
    pipeline.release();
    if (is_last) break;
  }
}

// Stores the state after a sequence's last chunk in the range: to scratch memory at a chunk
// boundary, or to the final states at the sequence's end. One call must serve all cases, or ptxas
// spills the state.
__device__ __forceinline__ void store_state(const Params& p, const WorkItem& item,
                                            const Chunk& chunk, const Row& row, const State& state,
                                            float decay) {
  if (!row.exists || chunk.kind != ChunkKind::kScanned) return;
  if (p.passing_items && item.is_early && !chunk.ends_sequence()) {
    const Boundary boundary{p, item.range.index};
    const BoundaryInfo& info = item.info;
    if (row.dim + lane() == 0) {
      boundary.info(row.head) = {info.kind, info.slot, info.sequence, decay};
    }
    boundary.state(row).store(state);
  } else if (p.final_states && chunk.ends_sequence()) {
    // Without state passing, the earlier ranges of a pool's only sequence all start from this slot,
    // so wait until they are done.
    if (!p.passing_items && p.early_items && initial_states_of(p).exist_for(chunk.sequence)) {
      Progress{p}.wait_for(item.range.index * p.head_groups);
    }
    state.store(final_states_of(p).rows(chunk.slot, row.head, row.dim));
  }
}

template <class Pipeline>
__device__ __forceinline__ void scan_item(const Params& p, SharedBuffers& smem,
                                          Pipeline& pipeline) {
  const int warp = uniform_warp();
  auto chunk = [&]() -> const Chunk& { return smem.rings.chunk(pipeline.step); };

  if (p.D_dim_stride) smem.skip_weights.load(p, smem.item.head_group, warp);
  if (p.relays) relay_initial_state(p, smem.item.range, smem.first_row(warp));
  for (;;) {  // once for each sequence in the range
    pipeline.advance();
    const Chunk& first = pipeline.wait_for_chunk();
    if (first.kind == ChunkKind::kEnd) break;
    State state;
    load_state(p, state, smem.item.range, first, smem.first_row(warp));
    float decay;  // over the last pass, if that was state-only
    for (bool has_outputs = first.has_outputs;; has_outputs = true) {  // once for each pass
      // No product runs here, but without this ptxas 12.6 copies the state, and spills it.
      wait_products<0>(state.values);
      if (has_outputs) {
        full_pass(p, smem, pipeline, state, warp);
        decay = 1;  // not needed after a full pass, and its loop is spared a register
      } else {
        decay = state_only_pass(smem, pipeline, state, warp);
      }
      if (chunk().ends_sequence() || chunk().pass_end == smem.item.range.end) break;
      if (p.relays) relay_state(p, smem.item, chunk(), smem.first_row(warp), state, decay);
      pipeline.advance();
    }
    store_state(p, smem.item, chunk(), smem.first_row(warp), state, decay);
  }
  if (p.relays) clear_received_state(p, smem.item, smem.first_row(warp));
}

}  // namespace cubinet::chunk_scan
