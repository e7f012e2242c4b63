// The gated delta rule in one launch, with the state in registers. It is the chunked algorithm of
// Yang, Kautz and Hatamizadeh, "Gated Delta Networks" (arXiv:2412.06464), section 3.3.
// docs/delta-design.md gives an overview.
//
// Chunks go round a ring of stages. Each stage has one producer warp, which loads a chunk, computes
// all that does not depend on the state, and later stores the outputs. The state warps take the
// stages in turn. kernel.cu.j2 includes a decay and a pipeline before this file.
#pragma once

#include "products.cuh"
#include "rescale_keys.cuh"
#include "triangles.cuh"
#include "work_items.cuh"

namespace cubinet::gated_delta_scan {

struct SharedMemory {
  StageTiles tiles[kStages];
  ChunkInfo infos[kStages];
  WorkItem item;
  Barriers barriers;
};

// A producer's main loop. It has every kStages-th chunk, and last hands over the mark of the end.
// It looks for its next chunk while the state warps have the stage.
__device__ __forceinline__ void produce_item(const Params& p, SharedMemory& smem, ProducerEnd& end) {
  const WorkItem& item = smem.item;
  StageTiles& tiles = smem.tiles[end.stage];
  ChunkInfo& info = smem.infos[end.stage];
  Decay decay(p, item.slice);
  Chunk chunk;
  mamba::Scalar<Value> beta;
  auto find_chunk = [&](const Chunk& from, int count) {
    chunk = chunks_of(p, item.range).after(from, count);
    decay.load(chunk);
    const bool exists = lane() < chunk.scanned_tokens;
    beta = Scalars{exists ? p.beta : nullptr, p.beta_is_fp32}.load(beta_index(p, chunk, item.slice.head, lane()));
  };

  find_chunk(item.first, end.stage);
  while (warp_uniform(chunk.kind != ChunkKind::kEnd)) {
    const bool has_tokens = warp_uniform(chunk.scanned_tokens > 0);
    if (has_tokens) end.start_loads(chunk);
    if (lane() == 0) info.chunk = chunk;
    __syncwarp();
    Mode mode = kSkipped;
#ifdef EXP_NO_PREP
    if (has_tokens) end.wait_for_keys(chunk), mode = kPlain;
#else
    if (has_tokens) {
      const bool exists = lane() < chunk.scanned_tokens;
      DotProducts products;
      const Norms norms = decay.prepare(products, tiles, info,
                                        exists ? gates_of(p).beta(beta.value()) : 0,
                                        [&] { end.wait_for_keys(chunk); });
      if constexpr (is_same<Value, f16>) rescale_keys(tiles, info, exists ? norms.key : 1);
      mode = write_triangles(products, tiles, item.has_outputs());
    }
#endif
    if (lane() == 0) info.turn = Turn::of(mode, info.chunk.ends_pass);
    __syncwarp();
    end.hand_over();

    const Chunk done = info.chunk;
    find_chunk(done, kStages);
#ifndef EXP_NO_PREFETCH
    end.prefetch(chunk);
#endif
    end.wait_until_empty();
    __syncwarp();
    if (item.has_outputs()) end.store_outputs(done);
  }
  if (lane() == 0) info.chunk = chunk;
  end.hand_over();
  end.finish_stores();
}

// Gives a warp's rows the state before a sequence's first chunk in the item.
__device__ __forceinline__ void load_state(const Params& p, const WorkItem& item,
                                           const Chunk& chunk, int row, State& state) {
  const int head = item.slice.head;
  const Cut cut{p, item.cut};
  if (item.is_after_cut) queue_of(p).wait_for(Rounds{p}.awaited());
  if (item.is_after_cut || (item.has_outputs() && initial_states_of(p).exist_for(chunk.sequence))) {
    state.load(item.is_after_cut ? cut.rows(head, row)
                                 : initial_states_of(p).rows(chunk.slot, head, row));
    if (item.is_after_cut) cut.clear(head, row);
  } else {
    const int diagonal = item.kind == WorkItem::kTransition ? row : kKeyDim;
    state.fill([&](recurrent::Pair pair) {
      const int column = diagonal + pair.row;
      return float2{float(pair.column == column), float(pair.column + 1 == column)};
    });
  }
}

// Stores them after its last chunk in the item.
__device__ __forceinline__ void store_state(const Params& p, const WorkItem& item,
                                            bool ends_sequence, int slot, int row,
                                            const State& state) {
  const int head = item.slice.head;
  if (ends_sequence ? !p.final_states : item.is_after_cut) return;
  const int scratch_row = row + (item.kind == WorkItem::kTransition ? Cut::kTransitionRow : 0);
  state.store(ends_sequence ? final_states_of(p).rows(slot, head, row)
                            : Cut{p, item.cut}.rows(head, scratch_row));
}

// Whether the state warps wait for the next stage while their last product runs, and so before they
// release this one.
#ifdef EXP_NO_AHEAD
constexpr bool kLooksAhead = false;
#else
constexpr bool kLooksAhead = kIsHopper;
#endif
static_assert(kStages > kLooksAhead);

// The state warps' main loop.
template <bool HasOutputs>
__device__ __forceinline__ void consume_item(const Params& p, SharedMemory& smem, ConsumerEnd& end,
                                             int warp) {
  const WorkItem& item = smem.item;
  const bool has_values = warp_uniform(item.has_values());
  int stage = 0;
  auto chunk = [&]() -> const Chunk& { return smem.infos[stage].chunk; };
  auto step = [&] { stage = stage + 1 < kStages ? stage + 1 : 0; };

  for (;; step()) {  // once for each sequence
    end.wait_until_full(stage);
    if (warp_uniform(chunk().kind == ChunkKind::kEnd)) break;
    if (warp_uniform(chunk().kind != ChunkKind::kScanned || 16 * warp >= item.slice.rows)) {
      end.release(stage);
      continue;
    }
    State state;
    load_state(p, item, chunk(), item.slice.first_row + 16 * warp, state);
    wait_products<0>(state.values);
    for (Turn turn = smem.infos[stage].turn.uniform(), next;; turn = next) {
      const int after = stage + 1 < kStages ? stage + 1 : 0;
      auto look_ahead = [&] {
        end.wait_until_full(after);
        next = smem.infos[after].turn.uniform();
      };
      auto meanwhile = [&] {
        if (HasOutputs) end.publish_outputs();
        if (kLooksAhead && !turn.is_last()) look_ahead();
      };
      const ChunkInfo& info = smem.infos[stage];
#ifdef EXP_NO_STATE
      if (p.tokens > 0) { meanwhile(); } else
#endif
      if (turn.mode() == kPlain) {
        scan_chunk<HasOutputs, false>(state, smem.tiles[stage], info, has_values, warp, meanwhile);
      } else if (turn.mode() == kRefined) {
        scan_chunk<HasOutputs, true>(state, smem.tiles[stage], info, has_values, warp, meanwhile);
      }
      if (turn.is_last()) break;
      end.release(stage);
      if (!kLooksAhead) look_ahead();
      stage = after;
    }
    const bool ends_sequence = chunk().ends_sequence();
    const int slot = chunk().slot;
    end.release(stage);
    store_state(p, item, ends_sequence, slot, item.slice.first_row + 16 * warp, state);
  }
  for (int others = 1; others < kStages; ++others) step(), end.wait_until_full(stage);
}

__device__ __forceinline__ void run_items(const Params& p, SharedMemory& smem) {
  const int warp = warp_index();
  if (warp < kStateWarps) {
    become_state_warp();
    if (threadIdx.x == 0) smem.barriers.init();
    ConsumerEnd end{smem.barriers};
    for_each_item<false>(p, smem.item, [&](int kind) {
      if (kind == WorkItem::kScan) return consume_item<true>(p, smem, end, warp);
      if (kind != WorkItem::kPassStates) return consume_item<false>(p, smem, end, warp);
      queue_of(p).wait_for(Rounds{p}.before_cuts());
      static_assert(2 * sizeof(PassedRows) <= sizeof(Tiles));
      pass_states(p, smem.item.slice, smem.item.chained_cuts,
                  reinterpret_cast<PassedRows*>(smem.tiles));
    });
  } else {
    become_producer(p);
    const int stage = warp - kStateWarps;
    ProducerEnd end{smem.barriers, stage, {p, smem.item, smem.tiles[stage % kStages]}};
    for_each_item<true>(p, smem.item, [&](int kind) {
      if (stage < kStages && kind != WorkItem::kPassStates) produce_item(p, smem, end);
    });
  }
}

}  // namespace cubinet::gated_delta_scan
