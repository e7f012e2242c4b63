// A chunk's two triangular matrices, from a warp's registers to shared memory: the inverse
// T = (I + A)⁻¹, and the scores P.
//
// The two diagonal blocks of T, 16 × 16 each, come from substitution in fp32. The tensor cores then
// give the block below them, −T₂₂ A₂₁ T₁₁. A series in powers of A would need fewer steps, but with
// repeated keys its terms grow to 10⁸ and cancel.
#pragma once

#include "dot_products.cuh"
#include "operands.cuh"

namespace cubinet::gated_delta_scan {

template <bool Refined>
class TriangleWriter {
 public:
  __device__ TriangleWriter(const DotProducts& products, Tiles& tiles)
      : products(products), tiles(tiles) {}

  __device__ void write_inverse() const {
    share_diagonal_blocks();
    __syncwarp();
    invert_diagonal_blocks();
    __syncwarp();
    add_lower_block();
  }

  // After the inverse, which borrows the memory.
  __device__ void write_scores() const {
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
#pragma unroll
      for (int j = 0; j < kGroups; ++j) {
        const float* two = products.blocks[i][j] + DotProducts::kQuery;
        store_pair(tiles.scores, i, j, j <= i ? split<Value>(two[0], two[1]) : SplitPair{});
      }
    }
  }

 private:
  // A₁₁ or A₂₂, as its three blocks of 8 × 8. The padding puts the two in different banks.
  struct DiagonalBlock {
    float blocks[3][8][8];
    float padding[4];

    __device__ float* at(int row, int column) {
      return &blocks[row / 8 + column / 8][row % 8][column % 8];
    }
  };

  const DotProducts& products;
  Tiles& tiles;

  __device__ DiagonalBlock& diagonal_block(int half) const {
    return reinterpret_cast<DiagonalBlock*>(&tiles.scores)[half];
  }

  __device__ void share_diagonal_blocks() const {
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
#pragma unroll
      for (int j = i / 2 * 2; j <= i; ++j) {
        const float* a = products.blocks[i][j] + DotProducts::kKey;
        float* block = diagonal_block(i / 2).at(i % 2 * 8, j % 2 * 8);
        reinterpret_cast<float2*>(block)[lane()] = {a[0], a[1]};
      }
    }
  }

  // Each lane solves t (I + A) = e for its own row t, from the last column back.
  __device__ void invert_diagonal_blocks() const {
    const int own = lane(), half = own / 16;
    float t[16];
#pragma unroll
    for (int j = 0; j < 16; ++j) t[j] = j == own % 16;
#pragma unroll
    for (int m = 15; m > 0; --m) {
#pragma unroll
      for (int first = 0; first < m; first += 4) {
        const float4 four = *reinterpret_cast<const float4*>(diagonal_block(half).at(m, first));
        const float a[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int j = first; j < first + 4 && j < m; ++j) t[j] -= t[m] * a[j - first];
      }
    }
    const auto row = Operand<Value>::of(t), rest = Operand<Value>::of(t + 8);
    auto store = [&](char* tile, const uint32_t (&first)[4], const uint32_t (&second)[4]) {
      auto at = [&](int byte) -> uint4& {
        return *reinterpret_cast<uint4*>(tile + TriangleTile::offset(own, 32 * half ^ byte));
      };
      at(0) = bit_cast<uint4>(first), at(16) = bit_cast<uint4>(second), at(32) = at(48) = {};
    };
    store(tiles.inverse.high, row.high, rest.high);
    if constexpr (Refined) store(tiles.inverse.low, row.low, rest.low);
  }

  __device__ void add_lower_block() const {
    Operand<Value> first_transposed, second, lower;
    const int own = lane();
    const uint32_t first_at = TriangleTile::offset(own / 16 * 8 + own % 8, own / 8 % 2 * 16);
    const uint32_t second_at = TriangleTile::offset(16 + own % 16, 32 + own / 16 * 16);
    load_matrices_transposed(first_transposed.high, shared_address(tiles.inverse.high) + first_at);
    load_matrices(second.high, shared_address(tiles.inverse.high) + second_at);
    if constexpr (Refined) {
      load_matrices_transposed(first_transposed.low, shared_address(tiles.inverse.low) + first_at);
      load_matrices(second.low, shared_address(tiles.inverse.low) + second_at);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* a = products.blocks[2 + i % 2][i / 2] + DotProducts::kKey;
      lower.set(i, split<Value>(-a[0], -a[1]));
    }
    float partial[8]{}, result[8]{};  // (−A₂₁ T₁₁)ᵀ, and T₂₁
    add_product<Refined>(partial, first_transposed, lower);
    add_product<Refined>(result, second, Operand<Value>::of(partial));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      store_pair(tiles.inverse, 2 + i % 2, i / 2, split<Value>(result[2 * i], result[2 * i + 1]));
    }
  }

  // Stores the lane's part of the 8 × 8 block in group i's rows and group j's columns.
  __device__ static void store_pair(Triangle& triangle, int i, int j, SplitPair pair) {
    const uint32_t at = TriangleTile::offset(block_row(), 16 * j + 2 * block_column()) +
                        TriangleTile::offset(8 * i, 0);
    *reinterpret_cast<uint32_t*>(triangle.high + at) = pair.high;
    if constexpr (Refined) *reinterpret_cast<uint32_t*>(triangle.low + at) = pair.low;
  }
};

// Takes A and P as DotProducts::weigh leaves them.
__device__ __forceinline__ void write_triangles(const DotProducts& products, Tiles& tiles,
                                                Mode mode, bool has_outputs) {
  auto write = [&](auto writer) {
    writer.write_inverse();
    if (has_outputs) writer.write_scores();
  };
  mode == kPlain ? write(TriangleWriter<false>(products, tiles))
                 : write(TriangleWriter<true>(products, tiles));
}

}  // namespace cubinet::gated_delta_scan
