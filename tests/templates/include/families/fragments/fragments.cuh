#pragma once

#include <cubinet/matrix_load.cuh>
#include <cubinet/mma.cuh>
#include <cubinet/shared.cuh>
#include <cubinet/swizzle.cuh>

using namespace cubinet;

extern __shared__ __align__(1024) uint8_t shared[];

template <class Tile>
__host__ __device__ constexpr bool fills_its_bytes_once() {
  bool taken[Tile::kBytes / 4] = {};
  for (int row = 0; row < Tile::kRows; ++row) {
    for (int byte = 0; byte < Tile::kBytes / Tile::kRows; byte += 4) {
      if (taken[Tile::offset(row, byte) / 4]) return false;
      taken[Tile::offset(row, byte) / 4] = true;
    }
  }
  return true;
}

// The eight 16-byte rows of a matrix must lie in eight different sets of four banks.
template <class Tile>
__host__ __device__ constexpr bool is_free_of_bank_conflicts() {
  for (int first = 0; first + 8 <= Tile::kRows; ++first) {
    for (int byte = 0; byte < Tile::kBytes / Tile::kRows; byte += 16) {
      int sets = 0;
      for (int row = first; row < first + 8; ++row) sets |= 1 << Tile::offset(row, byte) / 16 % 8;
      if (sets != 0xff) return false;
    }
  }
  return true;
}

// Where row `index % 8` of matrix `index / 8` lies. The matrices are spread over rows and panels.
template <class Tile>
__device__ uint32_t row_address(int index) {
  return shared_address(shared) + Tile::offset(index % 16, 16 + index / 8 * 64);
}

// `source` and `out` are [Count][8][8], which is also the order of [register][lane] pairs.
template <class Tile, int Count>
__device__ void load_through_tile(const uint16_t* source, uint16_t* out, bool transposed) {
  const uint32_t row = row_address<Tile>(threadIdx.x);
  if (threadIdx.x < 8 * Count) {
    *shared_pointer<uint4>(row) = reinterpret_cast<const uint4*>(source)[threadIdx.x];
  }
  __syncwarp();
  uint32_t regs[Count];
  if (transposed) {
    load_matrices_transposed(regs, row);
  } else {
    load_matrices(regs, row);
  }
  for (int i = 0; i < Count; ++i) reinterpret_cast<uint32_t*>(out)[32 * i + threadIdx.x] = regs[i];
}

template <class Tile, int Count>
__device__ void store_through_tile(const uint16_t* source, uint16_t* out, bool transposed) {
  const uint32_t row = row_address<Tile>(threadIdx.x);
  uint32_t regs[Count];
  for (int i = 0; i < Count; ++i) {
    regs[i] = reinterpret_cast<const uint32_t*>(source)[32 * i + threadIdx.x];
  }
  if (transposed) {
    store_matrices_transposed(row, regs);
  } else {
    store_matrices(row, regs);
  }
  __syncwarp();
  if (threadIdx.x < 8 * Count) {
    reinterpret_cast<uint4*>(out)[threadIdx.x] = *shared_pointer<uint4>(row);
  }
}

// acc[16][8] += a[16][16] * transpose(b[8][16]), with a and b as pairs of elements.
template <class T>
__device__ void multiply(const uint32_t* a, const uint32_t* b, float* acc) {
  const int lane = threadIdx.x, pair = lane / 4 * 8 + lane % 4;
  float* upper = acc + 2 * lane;
  float* lower = upper + 64;
  float sums[4] = {upper[0], upper[1], lower[0], lower[1]};
  mma<T>(sums, {a[pair], a[pair + 64], a[pair + 4], a[pair + 68]}, {b[pair], b[pair + 4]});
  upper[0] = sums[0], upper[1] = sums[1], lower[0] = sums[2], lower[1] = sums[3];
}

// acc[16][8] += a[16][8] * transpose(b[8][8]).
template <class T>
__device__ void multiply_in_tf32(const T* a, const T* b, float* acc) {
  const int lane = threadIdx.x, own = lane / 4 * 8 + lane % 4;
  float* upper = acc + 2 * lane;
  float* lower = upper + 64;
  float sums[4] = {upper[0], upper[1], lower[0], lower[1]};
  mma_tf32(sums, {a[own], a[own + 64], a[own + 4], a[own + 68]}, {b[own], b[own + 4]});
  upper[0] = sums[0], upper[1] = sums[1], lower[0] = sums[2], lower[1] = sums[3];
}
