// The two matrix products: scores = K·Qᵀ and output = Vᵀ·P. They are transposed so that the few
// query rows take the mma's N side of 8. An 8-bit cache is widened in registers on the way.
//
// In both results, a lane holds query rows 2·(lane % 4) and the next, of each tile of 8 rows.
// Elements 0 and 1 are those rows for one token or dimension, and 2 and 3 for another.
#pragma once

#include <cubinet/attention/tile_address.cuh>
#include <cubinet/convert.cuh>
#include <cubinet/matrix_load.cuh>
#include <cubinet/mma.cuh>

#include "query_buffer.cuh"

namespace cubinet::decode {

template <class C>
struct Scores {
  float values[C::kTokenTiles][C::kRowTiles][4];

  __device__ static int token(int token_tile, int element) {
    return token_tile * 16 + element / 2 * 8 + lane() / 4;
  }

  // Calls visit(score, token, row_tile, which of the lane's two rows) on each of a lane's scores.
  template <class Visit>
  __device__ void for_each(Visit visit) {
#pragma unroll
    for (int token_tile = 0; token_tile < C::kTokenTiles; ++token_tile) {
#pragma unroll
      for (int row_tile = 0; row_tile < C::kRowTiles; ++row_tile) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          visit(values[token_tile][row_tile][i], token(token_tile, i), row_tile, i % 2);
        }
      }
    }
  }
};

template <class C>
struct Accumulators {
  float values[C::kDimTiles][C::kRowTiles][4];

  // Which dimension an element holds. With an 8-bit V their order differs: see load_values.
  __device__ static int dim(int dim_tile, int element) {
    const int within = C::kQuantized ? lane() / 4 * 2 + element / 2 : element / 2 * 8 + lane() / 4;
    return dim_tile * 16 + within;
  }
};

// Loads 16 tokens by 16 dimensions of K, as the A operand of an mma.
template <class C>
__device__ __forceinline__ void load_keys(uint32_t (&k_regs)[4], uint32_t k_smem, int token_tile,
                                          int dim_tile) {
  const int own = lane();
  auto address = [&](int lane_byte, int byte) {
    return tile_address<typename C::CacheTile>(k_smem, own % 16, lane_byte, token_tile * 16, byte);
  };
  if constexpr (C::kQuantized) {
    uint32_t bytes[2];
    load_matrices(bytes, address(0, dim_tile * 16));
    const uint2 early = widen_to_f16<typename C::Cache>(bytes[0]);
    const uint2 late = widen_to_f16<typename C::Cache>(bytes[1]);
    k_regs[0] = early.x, k_regs[1] = late.x, k_regs[2] = early.y, k_regs[3] = late.y;
  } else {
    load_matrices(k_regs, address(own / 16 * 16, dim_tile * 32));
  }
}

// Loads 16 dimensions by 16 tokens of Vᵀ, as the A operand of an mma.
template <class C>
__device__ __forceinline__ void load_values(uint32_t (&v_regs)[4], uint32_t v_smem, int token_tile,
                                            int dim_tile) {
  const int own = lane();
  auto address = [&](int lane_token, int lane_byte, int byte) {
    return tile_address<typename C::CacheTile>(v_smem, lane_token, lane_byte, token_tile * 16,
                                               byte);
  };
  if constexpr (C::kQuantized) {
    // Transposing 16-bit elements gives a lane two dimensions of two tokens; regroup by dimension.
    uint32_t bytes[2];
    load_matrices_transposed(bytes, address(own % 16, 0, dim_tile * 16));
    const uint2 early = widen_to_f16<typename C::Cache>(__byte_perm(bytes[0], 0, 0x3120));
    const uint2 late = widen_to_f16<typename C::Cache>(__byte_perm(bytes[1], 0, 0x3120));
    v_regs[0] = early.x, v_regs[1] = early.y, v_regs[2] = late.x, v_regs[3] = late.y;
  } else {
    load_matrices_transposed(v_regs,
                             address(own / 16 * 8 + own % 8, own / 8 % 2 * 16, dim_tile * 32));
  }
}

template <class C>
__device__ __forceinline__ Scores<C> multiply_keys(uint32_t k_smem, const QueryBuffer<C>& queries) {
  const uint32_t q_smem = queries.smem();
  Scores<C> scores{};
#pragma unroll
  for (int dim_tile = 0; dim_tile < C::kDimTiles; ++dim_tile) {
    uint32_t k_regs[C::kTokenTiles][4];
#pragma unroll
    for (int t = 0; t < C::kTokenTiles; ++t) load_keys<C>(k_regs[t], k_smem, t, dim_tile);
#pragma unroll
    for (int row_tile = 0; row_tile < C::kRowTiles; ++row_tile) {
      uint32_t q_regs[2];
      QueryBuffer<C>::load(q_regs, q_smem, row_tile, dim_tile);
#pragma unroll
      for (int t = 0; t < C::kTokenTiles; ++t) {
        mma<typename C::Operand>(scores.values[t][row_tile], k_regs[t], q_regs);
      }
    }
  }
  return scores;
}

template <class C>
__device__ __forceinline__ void add_values(Accumulators<C>& output, uint32_t v_smem,
                                           const Scores<C>& weights) {
  using Operand = typename C::Operand;
  uint32_t p_regs[C::kTokenTiles][C::kRowTiles][2];
#pragma unroll
  for (int t = 0; t < C::kTokenTiles; ++t) {
#pragma unroll
    for (int row_tile = 0; row_tile < C::kRowTiles; ++row_tile) {
      const float (&w)[4] = weights.values[t][row_tile];
      p_regs[t][row_tile][0] = transpose_matrix(pack<Operand>(w[0], w[1]));
      p_regs[t][row_tile][1] = transpose_matrix(pack<Operand>(w[2], w[3]));
    }
  }
#pragma unroll
  for (int t = 0; t < C::kTokenTiles; ++t) {
#pragma unroll
    for (int dim_tile = 0; dim_tile < C::kDimTiles; ++dim_tile) {
      uint32_t v_regs[4];
      load_values<C>(v_regs, v_smem, t, dim_tile);
#pragma unroll
      for (int row_tile = 0; row_tile < C::kRowTiles; ++row_tile) {
        mma<Operand>(output.values[dim_tile][row_tile], v_regs, p_regs[t][row_tile]);
      }
    }
  }
}

}  // namespace cubinet::decode
