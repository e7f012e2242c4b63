// Q·Kᵀ by mma.sync. A warp takes a quarter of the dimensions, whose Q it keeps in registers, and
// half of a tile's tokens. The softmax adds the quarters up.
#pragma once

#include <cubinet/matrix_load.cuh>
#include <cubinet/mma.cuh>

#include "config.cuh"

namespace cubinet::latent::narrow {

template <class C>
class ScoreProduct {
 public:
  __device__ explicit ScoreProduct(int warp)
      : quarter(warp % kQuarters), first_token(warp / kQuarters * kWarpTokens) {}

  __device__ void read_queries(uint32_t stage_smem) {
#pragma unroll
    for (int m = 0; m < C::kRowTiles; ++m) {
      for_each_slice(
          [&](int slice, int dim) { read_slice(queries[m][slice], stage_smem, m, dim); });
      if constexpr (kConverts) convert_queries(m);
    }
  }

  __device__ void multiply(uint32_t stage_smem, Shared<C>& smem) const {
    float scores[C::kRowTiles][kWarpTokens / 8][4] = {};
    for_each_slice([&](int slice, int dim) {
#pragma unroll
      for (int n = 0; n < kWarpTokens / 8; n += 2) {
        const uint4 keys = read_keys(stage_smem, first_token + 8 * n, dim);
#pragma unroll
        for (int m = 0; m < C::kRowTiles; ++m) {
          mma<Operand>(scores[m][n], queries[m][slice], {keys.x, keys.y});
          mma<Operand>(scores[m][n + 1], queries[m][slice], {keys.z, keys.w});
        }
      }
    });
#pragma unroll
    for (int nth = 0; nth < 2 * C::kRowTiles; ++nth) {
      float* row = smem.scores[quarter][8 * nth + threadIdx.x % kLanes / 4];
      const float factor = kConverts ? row_factors[nth / 2][nth % 2] : 1;
#pragma unroll
      for (int n = 0; n < kWarpTokens / 8; ++n) {
        const float* two = scores[nth / 2][n] + nth % 2 * 2;
        *reinterpret_cast<float2*>(row + first_token + 8 * n + threadIdx.x % 4 * 2) = {
            two[0] * factor, two[1] * factor};
      }
    }
  }

 private:
  using Operand = typename C::Operand;
  static constexpr bool kConverts = !is_same<Operand, typename C::Query>;
  static constexpr int kWarpTokens = C::kTokens * kQuarters / C::kWarps;
  static constexpr int kLatentSlices = C::kLatentDim / kQuarters / 16;  // of 16 dimensions each

  const int quarter;
  const int first_token;
  uint32_t queries[C::kRowTiles][kLatentSlices + 1][4] = {};
  float row_factors[C::kRowTiles][2];  // undo the scaling of convert_queries

  // visit(slice, its first dimension). The last slice is of the rope part, while that lasts.
  __device__ void for_each_slice(auto visit) const {
#pragma unroll
    for (int slice = 0; slice < kLatentSlices; ++slice) {
      visit(slice, 16 * (quarter * kLatentSlices + slice));
    }
    if (C::kRopeDim == 16 * kQuarters || 16 * quarter < C::kRopeDim) {
      visit(kLatentSlices, C::kLatentDim + 16 * quarter);
    }
  }

  // Of 16 dimensions, a lane gets four neighbours from an 8-bit cache, and so must it from Q.
  __device__ static void read_slice(uint32_t (&a)[4], uint32_t stage_smem, int m, int dim) {
    auto at = [&](int row, int column) {
      return stage_smem + C::QueryTile::offset(16 * m + row, 2 * (dim + column));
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
  __device__ void convert_queries(int m) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      auto for_each_pair = [&](auto visit) {
#pragma unroll
        for (auto& slice : queries[m]) visit(slice[r]), visit(slice[r + 2]);
      };
      float largest = 0x1p-112f;
      for_each_pair([&](uint32_t pair) {
        const float2 two = unpack<bf16>(pair);
        largest = fmaxf(largest, fmaxf(fabsf(two.x), fabsf(two.y)));
      });
      const uint32_t exponent = (__float_as_uint(max_of_lanes<4, 1>(largest)) >> 23) - 14;
      const float factor = __uint_as_float((254 - exponent) << 23);
      row_factors[m][r] = __uint_as_float(exponent << 23);
      for_each_pair([&](uint32_t& pair) {
        const float2 two = unpack<bf16>(pair);
        pair = pack<f16>(two.x * factor, two.y * factor);
      });
    }
  }

  // The operands for 16 tokens: x and y for the first eight, z and w for the others.
  __device__ static uint4 read_keys(uint32_t stage_smem, int token, int dim) {
    const int own = threadIdx.x % kLanes;
    if constexpr (C::kQuantized) {
      uint32_t stored[2];
      load_matrices(stored, stage_smem + C::TokenTile::offset(token + own % 16, dim));
      const uint2 first = widen_to_f16<e4m3>(stored[0]), second = widen_to_f16<e4m3>(stored[1]);
      return {first.x, first.y, second.x, second.y};
    } else {
      uint32_t keys[4];
      load_matrices(keys, stage_smem + C::TokenTile::offset(token + own % 8 + own / 16 * 8,
                                                            2 * (dim + (own & 8))));
      return {keys[0], keys[1], keys[2], keys[3]};
    }
  }
};

}  // namespace cubinet::latent::narrow
