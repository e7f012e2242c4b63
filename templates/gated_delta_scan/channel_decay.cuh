// Prepares a chunk whose decay has a value for each key channel, as in KDA. head_decay.cuh has the
// same names for Gated DeltaNet.
#pragma once

#include "channel_products.cuh"
#include "modes.cuh"
#include "tile_row.cuh"
#include "tiles.cuh"

namespace cubinet::gated_delta_scan {

// The keys that the state's update multiplies by.
using UpdateKeyTile = KeyTile;
__device__ __forceinline__ char* update_keys(ChannelTiles& tiles) { return tiles.end_keys; }

// A chunk that goes token by token has no such keys. In their place it keeps the base-2 logarithms
// of its decays, in fp16.
__device__ __forceinline__ void decay_by_token(State& state, ChannelTiles& tiles, int token) {
  const TileRow<f16, KeyTile> logs{tiles.end_keys, token};
  logs.for_each([&](int i, int, float log2_decay) { state.values[i] *= exp2_approx(log2_decay); });
}

class Decay {
 public:
  __device__ Decay(const Params& p, const Slice& slice) : p(p), slice(slice) {}

  __device__ void load(const Chunk& chunk) const { ChannelGates(p, chunk, slice.head).prefetch(); }

  // As for a decay by head. It also decays the keys and queries from the chunk's start, in place.
  template <class Wait>
  __device__ Norms prepare(DotProducts& products, ChannelTiles& tiles, ChunkInfo& info,
                           const Chunk& chunk, float beta, Wait wait_for_keys) const {
    ChannelGates(p, chunk, slice.head).store_logs(tiles.end_keys, kLogZoom);
    const SumWeights weights;
    wait_for_keys();
    if (p.normalize_qk) square_queries(products, tiles);
#pragma unroll 1
    for (int channel = 0; channel < kKeyDim; channel += 16) {
      add_channels(products, tiles, info, weights, channel);
    }
    const Norms norms = products.norms(p);
    const Norms raised{norms.key, norms.query * kTf32Raise};
    store_factors(info, raised, beta);
    products.weigh(raised, norms.key * beta, [](int, int, int) { return 1.0f; });
    return norms;
  }

  // `strength` is β |k|² for the lane's token.
  __device__ static Mode choose_mode(const DotProducts& products, const ChunkInfo& info,
                                     float strength) {
    // A stage has no room for the low parts of the decayed keys. They matter where errors build up,
    // and where keys repeat: the writes then all but cancel, and the keys' roundings do not. Lower
    // limits are more accurate, and send more chunks the slow way.
    constexpr float kMostUnrelatedSquares = 4, kMostCosine = 0.92f;
    const float squares = sum_of_squared_overlaps(products);
    const bool keys_repeat =
        squares > kMostUnrelatedSquares && many_overlaps_exceed(products, kMostCosine * strength);
    if (keys_repeat || errors_build_up(info, strength)) return kByToken;
    return squares > kMostPlainSquares ? kRefined : kPlain;
  }

  // After prepare(), changes the tiles to what scan_tokens takes. The keys and queries have been
  // decayed, so they are loaded again.
  __device__ void prepare_by_token(const TileCopier& copier, ChannelTiles& tiles,
                                   const Chunk& chunk) const {
    __syncwarp();  // all have stored what is overwritten
    copier.start_key_and_query_loads(chunk);
    commit_copies();
    ChannelGates(p, chunk, slice.head).store_logs(tiles.end_keys, /*zoom=*/1);
    copier.finish_loads();
  }

 private:
  const Params& p;
  const Slice& slice;

  __device__ static void square_queries(DotProducts& products, const Tiles& tiles) {
#pragma unroll 2
    for (int channel = 0; channel < kKeyDim; channel += 16) {
      const uint32_t own_smem = GroupVectors::address(tiles, channel);
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        products.query_squares[i] += GroupVectors::load(own_smem, i).query_squares();
      }
    }
  }
};

}  // namespace cubinet::gated_delta_scan
