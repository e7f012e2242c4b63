// The dot products among a chunk's keys and queries under a decay by channel, 16 channels at a
// time.
//
// The decay between two tokens lies inside their dot product. It is split at the middle of the
// later token's group: that token takes the decay since the middle, and the earlier one the decay
// until it. Within a group, one of the two can be far above 1. So the products are in tf32, which
// has fp32's range, and channel_sums.cuh bounds the factors. Only products above the diagonal can
// overflow, and those are dropped.
#pragma once

#include "channel_gates.cuh"
#include "channel_sums.cuh"

namespace cubinet::gated_delta_scan {

// The tensor cores truncate their operands to tf32. Raising a key by the mean loss first makes that
// as good as rounding, and leaves a value that fits as it is. Nothing builds up from the queries,
// so it is enough to raise their results.
constexpr float kTf32Raise = 1.00034f;

// Stores 16 channels of a group's rows in a tile, and of the eight rows `Apart` further down.
template <class Tile, int Apart>
class GroupWriter {
 public:
  __device__ GroupWriter(char* tile, int channel) {
    const int own = lane(), row = kIsHopper ? own / 8 % 2 * Apart + own % 8 : block_row();
    const int column = kIsHopper ? own / 16 * 8 : block_column();
    own_smem = shared_address(tile) + Tile::offset(row, 2 * (channel + column));
  }

  __device__ void store(int group, const Channels& upper, const Channels& lower) const {
    const uint32_t regs[4] = {upper.rounded(0), lower.rounded(0), upper.rounded(1),
                              lower.rounded(1)};
    if constexpr (kIsHopper) {
      store_matrices(own_smem + Tile::offset(8 * group, 0), regs);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t rows_bytes = Tile::offset(8 * group + i % 2 * Apart, 0);
        *shared_pointer<uint32_t>((own_smem ^ i / 2 * 16) + rows_bytes) = regs[i];
      }
    }
  }

 private:
  uint32_t own_smem;
};

// All that has been decayed until one point, which moves from the middle of one group to the next.
struct DecayedSoFar {
  static constexpr float kLower = 1 / kTf32Raise;

  Channels factor = Channels::all(kLower);  // from the chunk's start, for a raised key
  Channels keys[kGroups];                   // of the groups so far, raised

  // The last step, to the chunk's end, also lowers the keys again.
  __device__ void step_to(int group, const GroupSums& sums) {
    const Channels half = sums.half_step.exp2();
    const Channels rest = half * Channels::all(group < kGroups ? 1 : kLower), step = half * rest;
#pragma unroll
    for (int j = 0; j < group; ++j) {
      // A whole step can underflow, which matters only for the keys that may have been magnified.
      keys[j] = j + 1 < group ? keys[j] * step : keys[j] * half * rest;
    }
    factor = factor * step;
  }

  // After that step.
  __device__ Channels over_chunk() const {
    constexpr float kUndo = 1 / (kLower * kLower);
    static_assert(kLower * kLower * kUndo == 1, "a state without decay would drift");
    return factor * Channels::all(kUndo);
  }
};

// Adds 16 channels to a block: a group's keys above its queries, by another group's keys.
__device__ __forceinline__ void add_to_block(float (&block)[4], const Channels& keys,
                                             const Channels& queries, const Channels& others) {
#pragma unroll
  for (int c = 0; c < 4; c += 2) {
    const float *k = keys.values + c, *q = queries.values + c, *other = others.values + c;
    mma_tf32(block, {k[0], q[0], k[1], q[1]}, {other[0], other[1]});
  }
}

// Adds the 16 channels from `channel` on to all the blocks. It also decays them in the tiles: the
// keys and queries from the chunk's start, in place, and the keys until its end, in the place of
// the logarithms.
__device__ __forceinline__ void add_channels(DotProducts& products, ChannelTiles& tiles,
                                             ChunkInfo& info, const SumWeights& weights,
                                             int channel) {
  const uint32_t logs_smem = SumWeights::address(tiles.end_keys, channel);
  const uint32_t vectors_smem = GroupVectors::address(tiles, channel);
  const GroupWriter<KeyQueryTile, kChunk> in_place(tiles.keys_and_queries, channel);
  DecayedSoFar decayed;
  GroupSums next_sums = weights.sum(logs_smem, 0);
  GroupVectors next_plain = GroupVectors::load(vectors_smem, 0);
#pragma unroll
  for (int i = 0; i < kGroups; ++i) {
    if (i > 0 && !kIsHopper) schedule_fence();  // on Hopper, producers have registers to spare
    const GroupSums sums = next_sums;
    const GroupVectors plain = next_plain;
    __syncwarp();  // all have read what is overwritten
    next_sums = weights.sum(logs_smem, i + 1);
    if (i + 1 < kGroups) next_plain = GroupVectors::load(vectors_smem, i + 1);
    decayed.step_to(i, sums);

    const Channels raised =
        Channels::widen(plain.regs[0], plain.regs[2]) * Channels::all(kTf32Raise);
    const Channels from_middle = sums.from_middle.exp2(), keys = raised * from_middle;
    const Channels queries = Channels::widen(plain.regs[1], plain.regs[3]) * from_middle;
    decayed.keys[i] = raised * (sums.from_middle * Channels::all(-1)).exp2();
#pragma unroll
    for (int j = 0; j <= i; ++j)
      add_to_block(products.blocks[i][j], keys, queries, decayed.keys[j]);
    in_place.store(i, keys * decayed.factor, queries * decayed.factor);
  }

  decayed.step_to(kGroups, next_sums);
  __syncwarp();  // all have read the logarithms
  const GroupWriter<KeyTile, 8> at_end(tiles.end_keys, channel);
#pragma unroll
  for (int i = 0; i < kGroups; i += 2) at_end.store(i, decayed.keys[i], decayed.keys[i + 1]);
  if (block_row() > 0) return;
  const Channels decays = decayed.over_chunk();
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    info.decays[channel + block_column() + c / 2 * 8 + c % 2] = decays.values[c];
  }
}

}  // namespace cubinet::gated_delta_scan
