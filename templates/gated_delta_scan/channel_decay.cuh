// Prepares a chunk whose decay has a value for each key channel, as in KDA. head_decay.cuh has the
// same names for Gated DeltaNet.
//
// The decay between two tokens now lies inside their dot product. It is split at a point between
// them: the later token takes the decay since that point, and the earlier one the decay until it.
// Both are at most 1, so nothing overflows however strong the decay. For tokens of different
// groups the point is the start of the later group. Within a group it is the middle of the
// smallest aligned run of 2, 4 or 8 tokens that has both.
#pragma once

#include "channel_gates.cuh"
#include "modes.cuh"
#include "tile_row.cuh"
#include "tiles.cuh"

namespace cubinet::gated_delta_scan {

// The keys that the state's update multiplies by.
using UpdateKeyTile = KeyTile;
__device__ __forceinline__ char* update_keys(ChannelTiles& tiles) { return tiles.end_keys; }

// A chunk that goes token by token has no such keys. In their place it keeps the base-2 logarithms
// of its decays, in fp16. That changes a decay by a small share of what it forgets, so the error
// does not build up.
__device__ __forceinline__ void decay_by_token(State& state, ChannelTiles& tiles, int token) {
  const TileRow<f16, KeyTile> logs{tiles.end_keys, token};
  logs.for_each([&](int i, int, float log2_decay) { state.values[i] *= exp2_approx(log2_decay); });
}

class Decay {
 public:
  __device__ Decay(const Params& p, const Slice& slice) : p(p), slice(slice) {}

  __device__ void load(const Chunk& chunk) const { ChannelGates::prefetch(p, chunk, slice.head); }

  // As for a decay by head. It also decays the keys and queries from the chunk's start, in place.
  template <class Wait>
  __device__ Norms prepare(DotProducts& products, ChannelTiles& tiles, ChunkInfo& info,
                           const Chunk& chunk, float beta, Wait wait_for_keys) const {
    ChannelGates gates(p, chunk, slice.head);
    wait_for_keys();
#pragma unroll 1
    for (int channel = 0; channel < kKeyDim; channel += 16) {
      gates.load_bias(channel);
      add_channels(products, tiles, info, gates, channel);
    }
    const Norms norms = products.norms(p);
    store_factors(info, norms, beta);
    products.weigh(norms, norms.key * beta, [](int, int, int) { return 1.0f; });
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
    ChannelGates gates(p, chunk, slice.head);
#pragma unroll 1
    for (int channel = 0; channel < kKeyDim; channel += 16) {
      gates.load_bias(channel);
#pragma unroll 1
      for (int i = 0; i < kGroups; ++i) {
        const Channels logs = gates.take_log2(i, channel);
        const uint32_t at = KeyTile::offset(8 * i + block_row(), 2 * (channel + block_column()));
        *reinterpret_cast<uint32_t*>(tiles.end_keys + at) = logs.rounded<f16>(0);
        *reinterpret_cast<uint32_t*>(tiles.end_keys + (at ^ 16)) = logs.rounded<f16>(1);
      }
    }
    copier.finish_loads();
  }

 private:
  const Params& p;
  const Slice& slice;

  // The decays of a run of tokens, as one of them sees it.
  struct Run {
    Channels since_start;  // through the token
    Channels until_end;    // after it
    Channels total;
  };

  __device__ static GroupVectors scaled(const Channels& keys, const Channels& queries,
                                        const Channels& factors) {
    const Channels k = keys * factors, q = queries * factors;
    return {k.rounded(0), q.rounded(0), k.rounded(1), q.rounded(1)};
  }

  // Adds 16 channels to a block on the diagonal, and returns the run of the whole group.
  __device__ static Run add_within_group(float (&block)[4], const GroupVectors& plain,
                                         const Channels& keys, const Channels& queries,
                                         const Channels& decays) {
    const int row = block_row(), apart = row ^ block_column();
    // `length` is that of the smallest run that has an element's row and column.
    auto add = [&](const GroupVectors& vectors, int length) {
      float sums[4]{};
      vectors.times_keys(sums, vectors);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (length > 2 ? apart / (length / 2) == 1 : (apart ^ i % 2) == length / 2)
          block[i] += sums[i];
      }
    };
    add(plain, 1);
    Run run{decays, {1, 1, 1, 1}, decays};
#pragma unroll
    for (int half = 1; half < 8; half *= 2) {
      const bool is_later = row & half;
      Channels to_middle;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const float since = run.since_start.values[c], until = run.until_end.values[c];
        const float other = __shfl_xor_sync(kAllLanes, run.total.values[c], 4 * half);
        to_middle.values[c] = is_later ? since : until;
        run.since_start.values[c] = is_later ? since * other : since;
        run.until_end.values[c] = is_later ? until : until * other;
        run.total.values[c] *= other;
      }
      add(scaled(keys, queries, to_middle), 2 * half);
    }
    return run;
  }

  __device__ void add_channels(DotProducts& products, ChannelTiles& tiles, ChunkInfo& info,
                               ChannelGates& gates, int channel) const {
    const int byte = 2 * (channel + block_column());
    const uint32_t own_smem =
        shared_address(tiles.keys_and_queries) + KeyQueryTile::offset(block_row(), byte);
    auto store = [](uint32_t to_smem, int rows_on, const Channels& values) {
      const uint32_t rows_bytes = KeyTile::offset(rows_on, 0);
      *shared_pointer<uint32_t>(to_smem + rows_bytes) = values.rounded(0);
      *shared_pointer<uint32_t>((to_smem ^ 16) + rows_bytes) = values.rounded(1);
    };
    const uint32_t vectors_smem = GroupVectors::address(tiles, channel);
    Channels before{1, 1, 1, 1};     // the decay over the groups so far
    Channels earlier_keys[kGroups];  // theirs, decayed until the start of the next group
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const GroupVectors plain = GroupVectors::load(vectors_smem, i);
      const Channels keys = Channels::widen(plain.regs[0], plain.regs[2]);
      const Channels queries = Channels::widen(plain.regs[1], plain.regs[3]);
      if (p.normalize_qk) products.query_squares[i] += plain.query_squares();
      const Run run =
          add_within_group(products.blocks[i][i], plain, keys, queries, gates.take(i, channel));

      const GroupVectors later = scaled(keys, queries, run.since_start);
#pragma unroll
      for (int j = 0; j < i; ++j) {
        const Channels& earlier = earlier_keys[j];
        later.times_keys(products.blocks[i][j], {earlier.rounded(0), 0, earlier.rounded(1), 0});
        earlier_keys[j] = earlier * run.total;
      }
      earlier_keys[i] = keys * run.until_end;

      const Channels from_start = before * run.since_start;
      __syncwarp();  // all have read what is overwritten
      store(own_smem, 8 * i, keys * from_start);
      store(own_smem, kChunk + 8 * i, queries * from_start);
      before = before * run.total;
    }
    const uint32_t end_smem = shared_address(tiles.end_keys) + KeyTile::offset(block_row(), byte);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) store(end_smem, 8 * i, earlier_keys[i]);
    if (block_row() > 0) return;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      info.decays[channel + block_column() + c / 2 * 8 + c % 2] = before.values[c];
    }
  }
};

}  // namespace cubinet::gated_delta_scan
