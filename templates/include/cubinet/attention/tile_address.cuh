// Addresses in a swizzled tile, in the form that takes the fewest registers.
#pragma once

#include <cubinet/swizzle.cuh>

namespace cubinet::attention {

// Equals `tile_smem + Tile::offset(lane_row + row, lane_byte + byte)`, provided that the tile
// starts at a multiple of 128, `row` is a multiple of 8, and `lane_byte` and `byte` have no bit in
// common. With constant `row` and `byte` it is one instruction on a value that all the lane's
// accesses share. For the plain sum, ptxas would keep each access's offset in a register.
template <class Tile>
__device__ __forceinline__ uint32_t tile_address(uint32_t tile_smem, int lane_row, int lane_byte,
                                                 int row, int byte) {
  const int column = byte % Tile::kSwizzleBytes;
  return ((tile_smem + Tile::offset(lane_row, lane_byte)) ^ column) +
         Tile::offset(row, byte - column);
}

}  // namespace cubinet::attention
