// A producer warp. It has one stage, and so every kStages-th chunk: it loads the chunk, computes
// all that does not depend on the state, and later stores the outputs.
#pragma once

#include "rescale_keys.cuh"
#include "token_by_token.cuh"
#include "triangles.cuh"
#include "work_items.cuh"

namespace cubinet::gated_delta_scan {

// Its main loop, which last hands over the mark of the end. It finds its next chunk and loads the
// gates while the state warps have the stage.
__device__ __forceinline__ void produce_item(const Params& p, const WorkItem& item,
                                             StageTiles& tiles, ChunkInfo& info, ProducerEnd& end) {
  Decay decay(p, item.slice);
  Chunk chunk;
  mamba::Scalar<Value> raw_beta;
  auto exists = [&] { return lane() < chunk.scanned_tokens; };
  auto find_chunk = [&](const Chunk& from, int count) {
    chunk = chunks_of(p, item.range).after(from, count);
    decay.load(chunk);
    raw_beta = Scalars{exists() ? p.beta : nullptr, p.beta_is_fp32}.load(
        beta_index(p, chunk, item.slice.head, lane()));
    return Stashed<Chunk>(chunk);
  };

  Stashed<Chunk> stashed = find_chunk(item.first, end.stage);
  while (warp_uniform(chunk.kind != ChunkKind::kEnd)) {
    const bool has_tokens = warp_uniform(chunk.scanned_tokens > 0);
    if (has_tokens) end.start_loads(chunk);
    if (lane() == 0)
      info.turn = Turn::of(chunk), info.sequence = chunk.sequence, info.slot = chunk.slot;
    Mode mode = chunk.kind == ChunkKind::kScanned ? kEmpty : kPadding;
    if (has_tokens) {
      const float beta = exists() ? gates_of(p).beta(raw_beta.value()) : 0;
      DotProducts products;
      const Norms norms =
          decay.prepare(products, tiles, info, chunk, beta, [&] { end.wait_for_keys(chunk); });
      mode = Decay::choose_mode(products, info, beta * norms.key_squares);
      if (mode == kByToken) {
        decay.prepare_by_token(end.copier, tiles, stashed.get());
        store_factors_by_token(p, tiles, info, norms, beta);
      } else {
        if constexpr (is_same<Value, f16>) rescale_keys(tiles, info, exists() ? norms.key : 1);
        write_triangles(products, tiles, mode, item.has_outputs());
      }
    }
    if (lane() == 0) info.turn = info.turn.with(mode);
    end.hand_over();

    const Chunk done = stashed.get();
    stashed = find_chunk(done, kStages);
    end.wait_until_empty();
    if (item.has_outputs()) end.store_outputs(done);
  }
  if (lane() == 0) info.turn = Turn{}.with(kEnd);
  end.hand_over();
  end.finish_stores();
}

}  // namespace cubinet::gated_delta_scan
