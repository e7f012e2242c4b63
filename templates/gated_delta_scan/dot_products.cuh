// The dot products among a chunk's keys and queries, in one warp's registers.
//
// The chunk is four groups of eight tokens. One mma.sync multiplies a group's keys and queries by
// another group's keys, so only the ten blocks on and below the diagonal are computed.
#pragma once

#include <cubinet/matrix_load.cuh>
#include <cubinet/mma.cuh>
#include <cubinet/shared.cuh>

#include "views.cuh"

namespace cubinet::gated_delta_scan {

constexpr int kGroups = kChunk / 8;

// In a block of 8 × 8, a lane has one row, and this column and the next.
__device__ __forceinline__ int block_row() { return lane() / 4; }
__device__ __forceinline__ int block_column() { return lane() % 4 * 2; }

// 16 channels of a group: its keys above its queries, as a left operand.
struct GroupVectors {
  uint32_t regs[4];  // keys, queries, and both again eight channels on

  // What the lane passes to `load` for the 16 channels from this one on.
  __device__ static uint32_t address(const Tiles& tiles, int channel) {
    const int own = lane(), row = own / 8 % 2 * kChunk + own % 8;
    return shared_address(tiles.keys_and_queries) +
           KeyQueryTile::offset(row, 2 * channel + own / 16 * 16);
  }

  __device__ static GroupVectors load(uint32_t own_smem, int group) {
    GroupVectors vectors;
    load_matrices(vectors.regs, own_smem + KeyQueryTile::offset(8 * group, 0));
    return vectors;
  }

  __device__ void times_keys(float (&block)[4], const GroupVectors& other) const {
    mma<Value>(block, regs, {other.regs[0], other.regs[2]});
  }

  // The sum of the squares of a query, in the lane of its row that is on the diagonal.
  __device__ float query_squares() const {
    float block[4]{};
    mma<Value>(block, regs, {regs[1], regs[3]});
    return block_row() % 2 ? block[3] : block[2];
  }
};

// What multiplies the key and the query of the lane's token.
struct Norms {
  float key, query;
  float key_squares;  // |k|², with that factor
};

// Stores the factors of the lane's token, with its decay from the chunk's start and until its end.
__device__ __forceinline__ void store_factors(ChunkInfo& info, Norms norms, float beta,
                                              float from_start = 1, float to_end = 1) {
  info.recall.of_token(lane()) = norms.key * from_start;
  info.output.of_token(lane()) = norms.query * from_start;
  info.update.of_token(lane()) = norms.key * beta * to_end;
}

struct DotProducts {
  static constexpr int kKey = 0, kQuery = 2;  // where a block's two results of each kind start

  float blocks[kGroups][kGroups][4]{};  // by row and column; [kKey] is k·k, and [kQuery] q·k
  float query_squares[kGroups]{};       // only to normalise

  __device__ Norms norms(const Params& p) const {
    const float keys = from_diagonals(
        [&](int i) { return block_row() % 2 ? blocks[i][i][kKey + 1] : blocks[i][i][kKey]; });
    if (!p.normalize_qk) return {1, p.scale, keys};
    const float queries = from_diagonals([&](int i) { return query_squares[i]; });
    const float key = gates_of(p).norm_factor(keys);
    return {key, gates_of(p).norm_factor(queries) * p.scale, keys * key * key};
  }

  // Turns k·k into A and q·k into P. A row takes its token's norms, a column its token's
  // `column_factor`, and each element decay(row group, column group, 0 or 1). What lies above the
  // diagonal becomes zero, and so does A's diagonal.
  template <class Decay>
  __device__ void weigh(Norms norms, float column_factor, Decay decay) {
    Norms rows[kGroups];
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      rows[i] = {__shfl_sync(kAllLanes, norms.key, 8 * i + block_row()),
                 __shfl_sync(kAllLanes, norms.query, 8 * i + block_row())};
    }
    const int below = block_row() - block_column();
#pragma unroll
    for (int j = 0; j < kGroups; ++j) {
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        const float column = __shfl_sync(kAllLanes, column_factor, 8 * j + block_column() + e);
#pragma unroll
        for (int i = j; i < kGroups; ++i) {
          const float both = column * decay(i, j, e);
          float &a = blocks[i][j][kKey + e], &score = blocks[i][j][kQuery + e];
          a = i > j || below > e ? a * rows[i].key * both : 0;
          score = i > j || below >= e ? score * rows[i].query * both : 0;
        }
      }
    }
  }

 private:
  // The number for the lane's token, from of_group(its group) in the lane that has its diagonal.
  template <class OfGroup>
  __device__ static float from_diagonals(OfGroup of_group) {
    const int source = lane() % 8 * 4 + lane() % 8 / 2;
    float own = 0;
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const float diagonal = __shfl_sync(kAllLanes, of_group(i), source);
      if (lane() / 8 == i) own = diagonal;
    }
    return own;
  }
};

}  // namespace cubinet::gated_delta_scan
