// The products of multiply.cuh by mma.sync. Each has finished when its function returns.
#pragma once

#include <cubinet/matrix_load.cuh>
#include <cubinet/mma.cuh>
#include <cubinet/shared.cuh>
#include <cubinet/warp.cuh>

namespace cubinet::recurrent {

__device__ __forceinline__ void begin_products(auto&...) {}
__device__ __forceinline__ void commit_products() {}
template <int Pending>
__device__ __forceinline__ void wait_products(auto&...) {
  __syncwarp();  // keeps ptxas from loading operands so far ahead that it spills
}

// Adds 16 columns to `acc`, from the `first` on.
template <class T, int Count>
__device__ __forceinline__ void add_columns(float (&acc)[Count], int first, const uint32_t (&a)[4],
                                            const uint32_t (&b)[4]) {
  auto* quads = reinterpret_cast<float (*)[4]>(acc + first / 2);
  mma<T>(quads[0], a, {b[0], b[1]});
  mma<T>(quads[1], a, {b[2], b[3]});
}

template <class T, class Tile, int Count>
__device__ __forceinline__ void multiply(float (&acc)[Count], const uint32_t (&a)[4],
                                         uint32_t b_smem, int k, bool accumulate) {
  using detail::warp::lane;
#pragma unroll
  for (float& sum : acc) sum = accumulate ? sum : 0;
  const uint32_t own = Tile::offset(lane() / 16 * 8 + lane() % 8, 2 * k + lane() / 8 % 2 * 16);
#pragma unroll
  for (int column = 0; column < 2 * Count; column += 16) {
    uint32_t b[4];
    load_matrices(b, b_smem + own + Tile::offset(column, 0));
    add_columns<T>(acc, column, a, b);
  }
}

template <class T, class Tile, int Count>
__device__ __forceinline__ void multiply_rows(float (&acc)[Count], const uint32_t (&a)[4],
                                              uint32_t b_smem, int k) {
  using detail::warp::lane;
  const int row = lane() % 16, byte = lane() / 16 * 16;
#pragma unroll
  for (int column = 0; column < 2 * Count; column += 16) {
    uint32_t b[4];
    load_matrices_transposed(b, b_smem + Tile::offset(row, 2 * column + byte) + Tile::offset(k, 0));
    add_columns<T>(acc, column, a, b);
  }
}

template <class Tile>
__device__ __forceinline__ void store_transposed(uint32_t tile_smem, int row, int byte,
                                                 const uint32_t (&regs)[4]) {
  using detail::warp::lane;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t own = Tile::offset(lane() / 4, byte + i % 2 * 16 + lane() % 4 * 4);
    *shared_pointer<uint32_t>(tile_smem + own + Tile::offset(row + i / 2 * 8, 0)) =
        transpose_matrix(regs[i]);
  }
}

}  // namespace cubinet::recurrent
