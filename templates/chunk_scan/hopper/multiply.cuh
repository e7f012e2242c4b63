// What the scan adds on Hopper to the matrix products of cubinet/recurrent/multiply.cuh.
// portable/multiply.cuh has the same functions for the other targets.
#pragma once

#include <cubinet/matrix_load.cuh>
#include <cubinet/recurrent/multiply.cuh>
#include <cubinet/warp.cuh>
#include <cubinet/wgmma.cuh>

namespace cubinet::chunk_scan {

// Tokens in a chunk. Longer chunks round and decay the state less often. The largest state needs
// shorter ones, to leave shared memory for the stages and registers for the outputs.
constexpr int kChunk = kStateSize <= 128 ? 64 : 32;
// Columns of the state that are rounded to 16 bits at once. More need fewer waits, and more
// registers.
constexpr int kRoundedColumns = kStateSize <= 128 ? kStateSize : 32;

// acc = A × Bᵀ, for two tiles in shared memory. With wgmma a warp's rows follow from its number.
template <class Tile, int Depth, int Count>
__device__ __forceinline__ void multiply_tiles(float (&acc)[Count], uint32_t a_smem, int /*row*/,
                                               uint32_t b_smem, int column) {
#pragma unroll
  for (int k = 0; k < Depth; k += 16) {
    wgmma<Value>(acc, describe<Tile>(a_smem, 0, k), describe<Tile>(b_smem, column, k), k > 0);
  }
}

// Stores a warp's 16 rows of a product, rounded to pairs, at a tile's `row` and `column`.
template <class Tile, int Count>
__device__ __forceinline__ void store_piece(uint32_t tile_smem, int row, int column,
                                            const uint32_t (&pairs)[Count]) {
  const int own = detail::warp::lane();
  const auto* quads = reinterpret_cast<const uint32_t (*)[4]>(pairs);
#pragma unroll
  for (int i = 0; i < Count / 4; ++i) {
    const int byte = 2 * column + 32 * i + own / 16 * 16;
    store_matrices(tile_smem + Tile::offset(row + own % 16, byte), quads[i]);
  }
}

}  // namespace cubinet::chunk_scan
