// The products of multiply.cuh by wgmma, which runs on while the warps do other work.
#pragma once

#include <cubinet/matrix_load.cuh>
#include <cubinet/warp.cuh>
#include <cubinet/wgmma.cuh>

namespace cubinet::recurrent {

template <class... Fragments>
__device__ __forceinline__ void begin_products(Fragments&... fragments) {
  begin_wgmmas(fragments...);
}

__device__ __forceinline__ void commit_products() { commit_wgmmas(); }

template <int Pending, class... Fragments>
__device__ __forceinline__ void wait_products(Fragments&... fragments) {
  wait_wgmmas<Pending>(fragments...);
}

// acc (+)= a × Bᵀ, for the 16 columns of the tile B from `k` on.
template <class T, class Tile, int Count>
__device__ __forceinline__ void multiply(float (&acc)[Count], const uint32_t (&a)[4],
                                         uint32_t b_smem, int k, bool accumulate) {
  wgmma<T>(acc, a, describe<Tile>(b_smem, 0, k), accumulate);
}

// acc += a × B, for the 16 rows of the tile B from `k` on.
template <class T, class Tile, int Count>
__device__ __forceinline__ void multiply_rows(float (&acc)[Count], const uint32_t (&a)[4],
                                              uint32_t b_smem, int k) {
  // ptxas allows one instruction only as many registers as a thread is launched with.
  constexpr int kAtOnce = Count < 64 ? Count : 64;
  auto* pieces = reinterpret_cast<float (*)[kAtOnce]>(acc);
#pragma unroll
  for (int i = 0; i < Count / kAtOnce; ++i) {
    wgmma<T>(pieces[i], a, describe_transposed<Tile>(b_smem, k, 2 * kAtOnce * i));
  }
}

// The inverse of load_matrices_transposed on the 16 × 16 elements at a tile's `row` and `byte`.
template <class Tile>
__device__ __forceinline__ void store_transposed(uint32_t tile_smem, int row, int byte,
                                                 const uint32_t (&regs)[4]) {
  const int lane = detail::warp::lane();
  store_matrices_transposed(tile_smem +
                                Tile::offset(lane / 16 * 8 + lane % 8, byte + lane / 8 % 2 * 16) +
                                Tile::offset(row, 0),
                            regs);
}

}  // namespace cubinet::recurrent
