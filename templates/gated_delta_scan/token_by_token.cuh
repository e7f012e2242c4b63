// The recurrence itself, token by token in fp32, for the rare chunks whose matrix products would
// not be accurate enough. It takes several times as long as they do.
//
// Decay::prepare_by_token leaves the keys and queries in the stage as they were given, and the
// decays where decay_by_token finds them.
#pragma once

#include "dot_products.cuh"
#include "tile_row.cuh"

namespace cubinet::gated_delta_scan {

// By how much the squared length of the lane's key falls short of 1, once `norm` multiplies it.
__device__ __forceinline__ float shortfall_of_norm(const Tiles& tiles, float norm) {
  double squares = recurrent::DeltaGates::kNormEpsilon;
#pragma unroll 4
  for (int byte = 0; byte < 2 * kKeyDim; byte += 4) {
    const char* pair = tiles.keys_and_queries + KeyQueryTile::offset(lane(), byte);
    const float2 two = unpack<Value>(*reinterpret_cast<const uint32_t*>(pair));
    squares += double{two.x} * two.x + double{two.y} * two.y;
  }
  return 1 - squares * norm * norm;
}

// The producer's part: the factors of the lane's token, which here have no decay in them.
//
// Under one key and β = 2, the error of that key's norm compounds at every token. The tensor cores
// truncate their sums, which could come to 2% in 16,000 tokens, so the writes make up for it.
__device__ __forceinline__ void store_factors_by_token(const Params& p, const Tiles& tiles,
                                                       ChunkInfo& info, Norms norms, float beta) {
  store_factors(info, norms, beta);
  if (!p.normalize_qk) return;
  float& update = info.update.of_token(lane());
  update = fmaf(update, shortfall_of_norm(tiles, norms.key), update);
}

// The state warps' part, which does what scan_chunk does. Tokens past the chunk's end have keys of
// zeros and no decay.
template <bool HasOutputs>
__device__ __forceinline__ void scan_tokens(State& state, StageTiles& tiles, const ChunkInfo& info,
                                            bool has_values, int warp) {
#pragma unroll 1
  for (int token = 0; token < kChunk; ++token) {
    const TileRow<Value, KeyQueryTile> key{tiles.keys_and_queries, token};
    const TileRow<Value, KeyQueryTile> query{tiles.keys_and_queries, kChunk + token};
    auto in_value_tile = [&](int half) -> Value& {
      const int row = 16 * warp + 8 * half + lane() / 4;
      return *reinterpret_cast<Value*>(tiles.values + ValueTile::offset(token, 2 * row));
    };

    decay_by_token(state, tiles, token);
    float recalled[2], writes[2];
    key.times(state, recalled);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float value = HasOutputs || has_values ? to_float(in_value_tile(half)) : 0;
      const float residual = value - recalled[half] * info.recall.of_token(token);
      writes[half] = residual * info.update.of_token(token);
    }
    key.for_each([&](int i, int half, float number) { state.values[i] += writes[half] * number; });

    if constexpr (HasOutputs) {
      float outputs[2];
      query.times(state, outputs);
      __syncwarp();  // all have read the values that the outputs replace
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float output = outputs[half] * info.output.of_token(token);
        if (lane() % 4 == 0) in_value_tile(half) = from_float<Value>(output);
      }
    }
  }
}

}  // namespace cubinet::gated_delta_scan
