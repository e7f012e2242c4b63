// Q·Kᵀ by mma.sync. A warp takes a quarter of the dimensions, whose Q it keeps in registers, and
// 16 of 32 rows, or else half of a tile's tokens. The softmax adds the quarters up.
#pragma once

#include <cubinet/attention/tile_address.cuh>
#include <cubinet/matrix_load.cuh>
#include <cubinet/mma.cuh>

#include "config.cuh"

namespace cubinet::latent::narrow {

template <class C>
class ScoreProduct {
 public:
  __device__ explicit ScoreProduct(int warp)
      : quarter(warp % kQuarters),
        first_row(C::kRowTiles == 2 ? warp / kQuarters * 16 : 0),
        first_token(C::kRowTiles == 2 ? 0 : warp / kQuarters * kWarpTokens) {}

  __device__ void read_queries(uint32_t stage_smem) {
    for_each_slice([&](int slice, int first_dim, int dim) {
      read_slice(queries[slice], stage_smem, opaque(first_dim) + dim);
    });
    if constexpr (kConverts) convert_queries();
  }

  __device__ void multiply(uint32_t stage_smem, Shared<C>& smem) const {
    float scores[kChains][kWarpTokens / 8][4] = {};
    const int own = threadIdx.x % kLanes;
    const int own_token = first_token + (C::kQuantized ? own % 16 : own % 8 + own / 16 * 8);
    const int own_dim = C::kQuantized ? 0 : own & 8;
    for_each_slice([&](int slice, int first_dim, int dim) {
#pragma unroll
      for (int n = 0; n < kWarpTokens / 8; n += 2) {
        const uint4 keys = read_keys(tile_address<Tile>(
            stage_smem, own_token, kValueBytes * (first_dim + own_dim), 8 * n, kValueBytes * dim));
        mma<Operand>(scores[slice % kChains][n], queries[slice], {keys.x, keys.y});
        mma<Operand>(scores[slice % kChains][n + 1], queries[slice], {keys.z, keys.w});
      }
    });
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float* row = smem.scores[quarter][first_row + 8 * r + threadIdx.x % kLanes / 4];
#pragma unroll
      for (int n = 0; n < kWarpTokens / 8; ++n) {
        auto score = [&](int i) {
          const float sum =
              kChains == 1 ? scores[0][n][i] : scores[0][n][i] + scores[kChains - 1][n][i];
          return kConverts ? sum * row_factors[r] : sum;
        };
        *reinterpret_cast<float2*>(row + first_token + 8 * n + threadIdx.x % 4 * 2) = {
            score(2 * r), score(2 * r + 1)};
      }
    }
  }

 private:
  using Operand = typename C::Operand;
  using Tile = typename C::TokenTile;
  static constexpr int kValueBytes = sizeof(typename C::Cache);
  static constexpr bool kConverts = !is_same<Operand, typename C::Query>;
  static constexpr int kWarpTokens = C::kTokens * C::kRowTiles / 2;
  static constexpr int kLatentSlices = C::kLatentDim / kQuarters / 16;  // of 16 dimensions each
  // Sums that run side by side, since an mma must wait for the last one on its accumulators.
  static constexpr int kChains = kWarpTokens == 16 ? 2 : 1;

  const int quarter;
  const int first_row;
  const int first_token;
  uint32_t queries[kLatentSlices + 1][4] = {};
  float row_factors[2];  // undo the scaling of convert_queries

  // visit(slice, first_dim, dim) for the slice at first_dim + dim. The last slice is of the rope
  // part, while that lasts.
  __device__ void for_each_slice(auto visit) const {
#pragma unroll
    for (int slice = 0; slice < kLatentSlices; ++slice) {
      visit(slice, 16 * kLatentSlices * quarter, 16 * slice);
    }
    if (C::kRopeDim == 16 * kQuarters || 16 * quarter < C::kRopeDim) {
      visit(kLatentSlices, C::kLatentDim + 16 * quarter, 0);
    }
  }

  // Of 16 dimensions, a lane gets four neighbours from an 8-bit cache, and so must it from Q.
  __device__ void read_slice(uint32_t (&a)[4], uint32_t stage_smem, int dim) const {
    auto at = [&](int row, int column) {
      return stage_smem + C::QueryTile::offset(first_row + row, 2 * (dim + column));
    };
    if constexpr (C::kQuantized) {
      const uint2 first = *shared_pointer<uint2>(at(lane() / 4, lane() % 4 * 4));
      const uint2 second = *shared_pointer<uint2>(at(lane() / 4 + 8, lane() % 4 * 4));
      a[0] = first.x, a[1] = second.x, a[2] = first.y, a[3] = second.y;
    } else {
      load_matrices(a, at(lane() % 16, lane() / 16 * 8));
    }
  }

  // From bf16 to fp16. A power of two first brings each row's largest value to between 2^14 and
  // 2^15, so none overflows, and only those below 2^-31 of it lose bits.
  __device__ void convert_queries() {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      auto for_each_pair = [&](auto visit) {
#pragma unroll
        for (auto& slice : queries) visit(slice[r]), visit(slice[r + 2]);
      };
      float largest = 0x1p-112f;
      for_each_pair([&](uint32_t pair) {
        const float2 two = unpack<bf16>(pair);
        largest = fmaxf(largest, fmaxf(fabsf(two.x), fabsf(two.y)));
      });
      const uint32_t exponent = (__float_as_uint(max_of_lanes<4, 1>(largest)) >> 23) - 14;
      const float factor = __uint_as_float((254 - exponent) << 23);
      row_factors[r] = __uint_as_float(exponent << 23);
      for_each_pair([&](uint32_t& pair) {
        const float2 two = unpack<bf16>(pair);
        pair = pack<f16>(two.x * factor, two.y * factor);
      });
    }
  }

  // The operands for 16 tokens: x and y for the first eight, z and w for the others.
  __device__ static uint4 read_keys(uint32_t own_smem) {
    if constexpr (C::kQuantized) {
      uint32_t stored[2];
      load_matrices(stored, own_smem);
      const uint2 first = widen_to_f16<e4m3>(stored[0]), second = widen_to_f16<e4m3>(stored[1]);
      return {first.x, first.y, second.x, second.y};
    } else {
      uint32_t keys[4];
      load_matrices(keys, own_smem);
      return {keys[0], keys[1], keys[2], keys[3]};
    }
  }
};

}  // namespace cubinet::latent::narrow
