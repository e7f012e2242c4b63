// One token's key, query or decays, as a state warp reads them when it goes token by token.
#pragma once

#include <cubinet/convert.cuh>
#include <cubinet/matrix_load.cuh>
#include <cubinet/shared.cuh>

#include "config.cuh"

namespace cubinet::gated_delta_scan {

// One row of a tile of T, which has a number for each column of the state.
template <class T, class Tile>
struct TileRow {
  const char* tile;
  int row;

  // Calls visit(index, half, number) for each of the lane's values of the state. `half` tells which
  // of the lane's two rows the value is in.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int first = 0; first < kKeyDim; first += 32) {
      uint32_t pairs[4];  // from matrices whose eight rows are all this one
      load_matrices(pairs, shared_address(tile) + Tile::offset(row, 2 * first + lane() / 8 * 16));
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const float2 two = unpack<T>(pairs[i / 4]);
        visit(first / 2 + i, i / 2 % 2, i % 2 ? two.y : two.x);
      }
    }
  }

  // Its dot products with the lane's two rows of the state, each of which four lanes share.
  __device__ void times(const State& state, float (&sums)[2]) const {
    sums[0] = sums[1] = 0;
    for_each([&](int i, int half, float number) { sums[half] += state.values[i] * number; });
#pragma unroll
    for (float& sum : sums) {
      sum += __shfl_xor_sync(kAllLanes, sum, 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
    }
  }
};

}  // namespace cubinet::gated_delta_scan
