// From rows anywhere in global memory to a tile in shared memory, by cp.async. Eight lanes share a
// row, so that each instruction asks for whole 128-byte lines.
#pragma once

#include <cubinet/async_copy.cuh>
#include <cubinet/attention/tiled/problem.cuh>
#include <cubinet/convert.cuh>

namespace cubinet::tiled {

// A warp's rows of a tile of 16-bit values, `Dim` to a row. In global memory they are `Stored`.
// Each run of 128 8-bit values arrives in the first half of its place, and is widened there.
template <class Tile, class Stored, int Dim>
struct Gather {
  uint32_t tile_smem;

  // Starts to copy Count <= 32 rows, from `first_row` on. Lane i brings the address of the ith,
  // or null for a row of zeros. A CachePolicy may follow.
  template <int Count>
  __device__ void start(int first_row, const char* own_row, auto... policy) const {
    constexpr int kRowBytes = Dim * sizeof(Stored), kRowLanes = 8;
    const int own_byte = lane() % kRowLanes * 16;
#pragma unroll 4
    for (int first = 0; first < Count; first += kLanes / kRowLanes) {
      const char* row = shuffle_pointer(own_row, first + lane() / kRowLanes);
      const uint32_t row_smem = address(first_row + lane() / kRowLanes, own_byte, first);
#pragma unroll
      for (int byte = 0; byte < kRowBytes; byte += 128) {
        if (byte + 128 > kRowBytes && byte + own_byte >= kRowBytes) break;
        copy_async<16>(row_smem + Tile::offset(0, byte * 2 / sizeof(Stored)), row + own_byte + byte,
                       row != nullptr, policy...);
      }
    }
  }

  // Once the warp's copies have arrived, they become fp16, which holds them exactly. `first_row`
  // and Count are multiples of 8.
  template <int Count>
  __device__ void widen(int first_row) const {
    if constexpr (sizeof(Stored) == 1) {
      // The rows whose loads overlap. Each takes a register for every 128 values.
      constexpr int kBatch = Dim > 256 ? 2 : Dim > 128 || Count % 16 ? 8 : 16;
      __syncwarp();
#pragma unroll 1
      for (int first = 0; first < Count; first += kBatch) widen_rows<kBatch>(first_row + first);
    }
  }

 private:
  __device__ static uint4 widened(uint2 eight) {
    const uint2 low = widen_to_f16<Stored>(eight.x), high = widen_to_f16<Stored>(eight.y);
    return {low.x, low.y, high.x, high.y};
  }

  // The swizzle repeats every eight rows, so most of a constant `further` costs no instruction.
  __device__ uint32_t address(int row, int byte, uint32_t further) const {
    return tile_smem + Tile::offset(row + further % 8, byte) + Tile::offset(further / 8 * 8, 0);
  }

  // A lane takes eight values of each run, and so neither loads nor stores meet in a bank.
  template <int Count>
  __device__ void widen_rows(int first_row) const {
    constexpr int kRowLanes = Dim > 64 ? 16 : 8, kRowsAtOnce = kLanes / kRowLanes;
    constexpr int kRuns = ceil_div(Dim, 128);
    // Whole periods of the swizzle are added after it, so that it is the same for every batch.
    const int periods = Count % 8 ? 0 : first_row;
    const int row = first_row - periods + lane() / kRowLanes, dim = lane() % kRowLanes * 8;
    auto exists = [&](int run) {
      return 128 * run + 8 * kRowLanes <= Dim || 128 * run + dim < Dim;
    };
    auto at = [&](int i, int run, int byte) {
      return Tile::offset(0, 256 * run) + periods * Tile::kSwizzleBytes +
             address(row, byte, i * kRowsAtOnce);
    };
    uint2 stored[Count / kRowsAtOnce][kRuns] = {};
#pragma unroll
    for (int i = 0; i < Count / kRowsAtOnce; ++i) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run)
        if (exists(run)) stored[i][run] = *shared_pointer<uint2>(at(i, run, dim));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Count / kRowsAtOnce; ++i) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run)
        if (exists(run)) *shared_pointer<uint4>(at(i, run, 2 * dim)) = widened(stored[i][run]);
    }
  }
};

}  // namespace cubinet::tiled
