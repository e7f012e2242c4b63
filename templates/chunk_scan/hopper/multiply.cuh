// What the scan adds on Hopper to the matrix products of cubinet/recurrent/multiply.cuh.
// portable/multiply.cuh has the same functions for the other targets.
#pragma once

#include <cubinet/matrix_load.cuh>
#include <cubinet/recurrent/multiply.cuh>
#include <cubinet/warp.cuh>
#include <cubinet/wgmma.cuh>

namespace cubinet::chunk_scan {

// Tokens in a chunk. Longer chunks round and decay the state less often. With the largest state,
// shared memory and the registers allow long ones only for a single head in bf16.
constexpr int kChunk = kStateSize <= 128 || (kHeadDim > 64 && is_same<Value, bf16>) ? 64 : 32;
// The state, the outputs and x then leave a state warp no register to spare.
constexpr bool kIsCrowded = kStateSize > 128 && kChunk == 64;
// Columns of the state that are rounded to 16 bits at once, and how many such slices may still be
// multiplied meanwhile. More of either need fewer waits, and more registers.
constexpr int kRoundedColumns = kStateSize <= 128 ? kStateSize : kIsCrowded ? 16 : 32;
constexpr int kSlicesAhead = kIsCrowded ? 2 : 1;

// acc = A × Bᵀ, for two tiles in shared memory. With wgmma a warp's rows follow from its number.
template <class Tile, int Depth, int Count>
__device__ __forceinline__ void multiply_tiles(float (&acc)[Count], uint32_t a_smem, int /*row*/,
                                               uint32_t b_smem, int column) {
#pragma unroll
  for (int k = 0; k < Depth; k += 16) {
    wgmma<Value>(acc, describe<Tile>(a_smem, 0, k), describe<Tile>(b_smem, column, k), k > 0);
  }
}

// Stores a warp's product of 16 × 16, rounded to pairs, at a `column` of a tile of 16 rows.
template <class Tile>
__device__ __forceinline__ void store_tile(uint32_t tile_smem, int column,
                                           const uint32_t (&pairs)[4]) {
  const int own = threadIdx.x % detail::warp::kLanes;  // not lane(), so that tiles share the offset
  store_matrices(tile_smem + Tile::offset(own % 16, own / 16 * 16) + Tile::offset(0, 2 * column),
                 pairs);
}

}  // namespace cubinet::chunk_scan
