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
constexpr int kRoundedColumns = 16;  // of the state, rounded to 16 bits at once

template <class Tile, int Depth>
__device__ __forceinline__ void multiply_tiles(float (&acc)[4], uint32_t a_smem, int row,
                                               uint32_t b_smem, int column) {
  acc[0] = acc[1] = acc[2] = acc[3] = 0;
  const int own_row = lane() % 16, a_byte = lane() / 16 * 16, b_byte = own_row / 8 * 16;
#pragma unroll
  for (int k = 0; k < Depth; k += 16) {
    uint32_t a[4], b[2];
    load_matrices(a, a_smem + Tile::offset(row + own_row, 2 * k + a_byte));
    load_matrices(b, b_smem + Tile::offset(column + own_row % 8, 2 * k + b_byte));
    mma<Value>(acc, a, b);
  }
}

template <class Tile>
__device__ __forceinline__ void store_piece(uint32_t tile_smem, int row, int column,
                                            const uint32_t (&pairs)[2]) {
  const uint32_t own_smem = tile_smem + Tile::offset(row + lane() / 4, 2 * column + lane() % 4 * 4);
  *shared_pointer<uint32_t>(own_smem) = pairs[0];
  *shared_pointer<uint32_t>(own_smem + Tile::offset(8, 0)) = pairs[1];
}

}  // namespace cubinet::chunk_scan
