// From rows anywhere in global memory to a tile in shared memory, by cp.async. Eight lanes share a
// row, so that each instruction asks for whole 128-byte lines.
#pragma once

#include <cubinet/async_copy.cuh>
#include <cubinet/attention/tiled/problem.cuh>
#include <cubinet/convert.cuh>

namespace cubinet::tiled {

// A warp's rows of a tile of 16-bit values, `Dim` to a row. In global memory they are `Stored`.
template <class Tile, class Stored, int Dim>
struct Gather {
  uint32_t tile_smem;

  // Starts to copy Count <= 32 rows, from `first_row` on. Lane i brings the address of the ith,
  // or null for a row of zeros. A CachePolicy may follow.
  template <int Count>
  __device__ void start(int first_row, const char* own_row, auto... policy) const {
#pragma unroll 4
    for (int first = 0; first < Count; first += kRowsAtOnce) {
      const int row = first + lane() / kRowLanes;
      const auto* pieces = reinterpret_cast<const uint4*>(shuffle_pointer(own_row, row));
      for_each_piece(first_row + row, [&](int piece, uint32_t piece_smem) {
        copy_async<16>(piece_smem, pieces + piece, pieces != nullptr, policy...);
      });
    }
  }

  // Once the lane's own copies have arrived. Sixteen 8-bit values lie in one half of their place,
  // and the lane that copied them widens them there, to fp16, which holds them exactly.
  template <int Count>
    requires(sizeof(Stored) == 1)
  __device__ void widen(int first_row) const {
    constexpr int kRowPieces = ceil_div(kPieces, kRowLanes);        // of a lane
    constexpr int kBatch = Count >= 16 && kRowPieces == 1 ? 4 : 2;  // rows whose loads overlap
#pragma unroll 1
    for (int first = 0; first < Count; first += kBatch * kRowsAtOnce) {
      uint4 stored[kBatch * kRowPieces];
      auto for_each = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int row = first_row + first + i * kRowsAtOnce + lane() / kRowLanes;
          int nth = i * kRowPieces;
          for_each_piece(row, [&](int, uint32_t piece_smem) { visit(stored[nth++], piece_smem); });
        }
      };
      for_each(
          [](uint4& piece, uint32_t piece_smem) { piece = *shared_pointer<uint4>(piece_smem); });
      for_each([](uint4 piece, uint32_t piece_smem) {
        if (takes_upper_half()) piece = {piece.z, piece.w, piece.x, piece.y};
        *shared_pointer<uint4>(piece_smem) = widened(piece.x, piece.y);
        *shared_pointer<uint4>(piece_smem ^ 16) = widened(piece.z, piece.w);
      });
    }
  }

  template <int Count>
  __device__ void widen(int) const {}

 private:
  static constexpr int kRowLanes = 8;
  static constexpr int kRowsAtOnce = kLanes / kRowLanes;
  static constexpr int kPieces = Dim * sizeof(Stored) / 16;  // of a row

  // So that a row's eight lanes meet all banks.
  __device__ static bool takes_upper_half() { return sizeof(Stored) == 1 && lane() & 4; }

  __device__ void for_each_piece(int row, auto visit) const {
    constexpr int kPlaceBytes = 32 / sizeof(Stored);
    const int own = lane() % kRowLanes;
    const uint32_t own_smem =
        tile_smem + Tile::offset(row, own * kPlaceBytes + 16 * takes_upper_half());
#pragma unroll
    for (int first = 0; first < kPieces; first += kRowLanes) {
      if (first + kRowLanes <= kPieces || first + own < kPieces) {
        visit(first + own, own_smem + Tile::offset(0, first * kPlaceBytes));
      }
    }
  }

  __device__ static uint4 widened(uint32_t first, uint32_t second) {
    const uint2 low = widen_to_f16<Stored>(first), high = widen_to_f16<Stored>(second);
    return {low.x, low.y, high.x, high.y};
  }
};

}  // namespace cubinet::tiled
