// The matrix products by mma.sync; hopper/multiply.cuh describes the functions. Each warp computes
// its 16 rows in the same registers as there, and has finished when a function returns.
#pragma once

#include <cubinet/matrix_load.cuh>
#include <cubinet/mma.cuh>
#include <cubinet/recurrent/multiply.cuh>
#include <cubinet/shared.cuh>
#include <cubinet/warp.cuh>

namespace cubinet::chunk_scan {

using detail::warp::lane;

constexpr int kChunk = 32;           // tokens: two stages of the largest state must fit 99 KiB
constexpr bool kIsCrowded = false;   // there are registers to spare
constexpr int kRoundedColumns = 16;  // of the state, rounded to 16 bits at once
constexpr int kSlicesAhead = 0;      // no product runs on while the next slice is rounded

template <class Tile, int Depth>
__device__ __forceinline__ void multiply_tiles(float (&acc)[8], uint32_t a_smem, int row,
                                               uint32_t b_smem, int column) {
#pragma unroll
  for (int k = 0; k < Depth; k += 16) {
    uint32_t a[4];
    load_matrices(a, a_smem + Tile::offset(row + lane() % 16, 2 * k + lane() / 16 * 16));
    recurrent::multiply<Value, Tile>(acc, a, b_smem + Tile::offset(column, 0), k, k > 0);
  }
}

template <class Tile>
__device__ __forceinline__ void store_tile(uint32_t tile_smem, int column,
                                           const uint32_t (&pairs)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t own = Tile::offset(lane() / 4 + i % 2 * 8, lane() % 4 * 4 + i / 2 * 16);
    *shared_pointer<uint32_t>(tile_smem + own + Tile::offset(0, 2 * column)) = pairs[i];
  }
}

}  // namespace cubinet::chunk_scan
