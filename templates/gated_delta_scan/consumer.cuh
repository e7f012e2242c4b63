// The state warps, which take the stages in turn and carry their rows of the state through them.
#pragma once

#include "products.cuh"
#include "token_by_token.cuh"
#include "work_items.cuh"

namespace cubinet::gated_delta_scan {

// Whether they wait for the next stage while their last product runs, and so before they release
// this one.
constexpr bool kLooksAhead = kIsHopper;
static_assert(kStages > kLooksAhead);

// Gives a warp's rows the state before a sequence's first chunk in the item.
__device__ __forceinline__ void load_state(const Params& p, const WorkItem& item,
                                           const ChunkInfo& info, int row, State& state) {
  const int head = item.slice.head;
  const Cut cut{p, item.cut};
  if (item.is_after_cut) queue_of(p).wait_for(Rounds{p}.awaited());
  if (item.is_after_cut || (item.has_outputs() && initial_states_of(p).exist_for(info.sequence))) {
    state.load(item.is_after_cut ? cut.rows(head, row)
                                 : initial_states_of(p).rows(info.slot, head, row));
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

// Their main loop.
template <bool HasOutputs>
__device__ __forceinline__ void consume_item(const Params& p, const WorkItem& item,
                                             StageTiles* tiles, const ChunkInfo* infos,
                                             ConsumerEnd& end, int warp) {
  const bool has_values = warp_uniform(item.has_values());
  const bool has_rows = warp_uniform(16 * warp < item.slice.rows);
  auto wait_for_turn = [&](int stage) {
    end.wait_until_full(stage);
    return infos[stage].turn.uniform();
  };

  int stage = 0;
  for (Turn turn; (turn = wait_for_turn(stage)).mode() != kEnd; stage = next_stage(stage)) {
    if (turn.mode() == kPadding || !has_rows) {
      end.release(stage);
      continue;
    }
    State state;
    load_state(p, item, infos[stage], item.slice.first_row + 16 * warp, state);
    wait_products<0>(state.values);
    for (Turn next;; turn = next, stage = next_stage(stage)) {  // through one sequence
      auto meanwhile = [&] {
        if (HasOutputs) end.publish_outputs();
        if (kLooksAhead && !turn.is_last()) next = wait_for_turn(next_stage(stage));
      };
      if (turn.mode() == kPlain) {
        scan_chunk<HasOutputs, kPlain>(state, tiles[stage], infos[stage], has_values, warp,
                                       meanwhile);
      } else if (turn.mode() == kRefined) {
        scan_chunk<HasOutputs, kRefined>(state, tiles[stage], infos[stage], has_values, warp,
                                         meanwhile);
      } else if (turn.mode() == kPrecise && !kDecaysByChannel) {
        scan_chunk<HasOutputs, kPrecise>(state, tiles[stage], infos[stage], has_values, warp,
                                         meanwhile);
      } else if (turn.mode() == kByToken) {
        scan_tokens<HasOutputs>(state, tiles[stage], infos[stage], has_values, warp);
        meanwhile();
      }
      if (turn.is_last()) break;
      end.release(stage);
      if (!kLooksAhead) next = wait_for_turn(next_stage(stage));
    }
    const int slot = infos[stage].slot;
    end.release(stage);
    store_state(p, item, turn.ends_sequence(), slot, item.slice.first_row + 16 * warp, state);
  }
  // Every producer marks the end.
  for (int others = 1; others < kStages; ++others) end.wait_until_full(stage = next_stage(stage));
}

}  // namespace cubinet::gated_delta_scan
