// The state warps' matrix products for one chunk. With a and M as in intra_chunk.cuh:
//
//   outputs     Yᵀ = (S·Cᵀ) exp(a) + Xᵀ·Mᵀ                           [kRows, kChunk]
//   new state   S = S exp(a[end]) + (Xᵀ δ exp(a[end] - a))·B         [kRows, kStateSize]
//
// Y is transposed so that S and X are the left operands, which come from registers: the state never
// leaves them. A left operand's register i and the accumulators 2i and 2i + 1 are the same row and
// the same pair of columns.
#pragma once

#include "discretize.cuh"
#include "tiles.cuh"

namespace cubinet::chunk_scan {

// A warp's 16 rows of Xᵀ, for all the chunk's tokens, as a left operand. Also used for y and z.
struct XFragments {
  uint32_t regs[kTokenTiles][4];

  __device__ static XFragments load(const char* tile, int warp) {
    XFragments rows;
    const int own = lane();
    const uint32_t own_smem =
        shared_address(tile) + XTile::offset(own / 16 * 8 + own % 8, warp * 32 + own / 8 % 2 * 16);
#pragma unroll
    for (int t = 0; t < kTokenTiles; ++t) {
      load_matrices_transposed(rows.regs[t], own_smem + XTile::offset(t * 16, 0));
    }
    return rows;
  }

  // Calls visit(register, its number, which of the lane's two rows, the first of its two tokens).
  template <class Visit>
  __device__ void for_each(Visit visit) {
    const int own_token = lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 4 * kTokenTiles; ++i)
      visit(regs[i / 4][i % 4], i, i % 2, own_token + i / 2 * 8);
  }

  // Each token times its weight in the state after the chunk.
  __device__ XFragments weighted(const Decays& decays) const {
    XFragments rows = *this;
    rows.for_each(
        [&](uint32_t& reg, int, int, int token) { reg = decays.to_end[token / 2].times(reg); });
    return rows;
  }
};

// D, the weight of the skip connection, for each of the block's rows. A warp reads only its own.
// It is used only where D differs among a head's rows; any other D is part of M.
struct SkipWeights {
  float of_row[kRows];

  __device__ void load(const Params& p, const HeadGroup& head_group, int warp) {
    const int index = warp * 16 + lane() % 16;
    const Row row = head_group.row(index);
    const Scalars d{row.exists ? p.D : nullptr, p.D_is_fp32};
    if (lane() < 16) of_row[index] = d[row.head * p.D_head_stride + row.dim * p.D_dim_stride];
    __syncwarp();
  }
};

// A warp's 16 rows of Yᵀ.
class Outputs {
 public:
  // Starts S·Cᵀ. A copy of S is rounded to 16 bits, a slice of kRoundedColumns at a time. The
  // slices' tiles are interleaved, because otherwise ptxas moves the rest of the state between
  // registers.
  __device__ Outputs(const State& state, const Stage& stage) {
    constexpr int kSliceTiles = kRoundedColumns / 16, kSlices = kStateSize / kRoundedColumns;
    float factors[] = {1, 1};
    if constexpr (kRescales) choose_row_scales(state, factors);
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      auto column = [&](int tile) { return 16 * (slice + tile * kSlices); };
      uint32_t rounded[kSliceTiles][4];
#pragma unroll
      for (int i = 0; i < 4 * kSliceTiles; ++i) {
        const float* pair = state.values + column(i / 4) / 2 + i % 4 * 2;
        rounded[i / 4][i % 4] = pack<Value>(pair[0] * factors[i % 2], pair[1] * factors[i % 2]);
      }
      slice == 0 ? begin_products(values, rounded) : begin_products(rounded);
#pragma unroll
      for (int t = 0; t < kSliceTiles; ++t) {
        recurrent::multiply<Value, BcTile>(values, rounded[t], shared_address(stage.c), column(t),
                                           column(t) > 0);
      }
      commit_products();
      if (slice >= kSlicesAhead && slice < kSlices - 1) wait_products<kSlicesAhead>();
    }
  }

  // Waits for all but the newest `Pending` of the products that the warp has started.
  template <int Pending>
  __device__ void wait() {
    wait_products<Pending>(values);
  }

  // Decays S·Cᵀ. In fp16 it also divides each token's outputs by the scale of its row of M, so that
  // they match Xᵀ·Mᵀ.
  __device__ void decay(const Decays& decays) {
    XFragments{}.for_each([&](uint32_t, int i, int row, int token) {
      const float2 decay = pair_at(decays.from_start, token);
      values[2 * i] = values[2 * i] * row_scales[row] * decay.x;
      values[2 * i + 1] = values[2 * i + 1] * row_scales[row] * decay.y;
    });
    scale_tokens(decays, [](float scale) { return inverse_of_power(scale); });
  }

  // Starts to add Xᵀ·Mᵀ.
  __device__ void add_inputs(XFragments& x, const Stage& stage, int warp) {
    const uint32_t m_smem = shared_address(stage.m[warp * 16 / kHeadRows]);
    begin_products(values, x.regs);
    kIsCrowded ? add_strips(x, m_smem) : add_tiles(x, m_smem);
    commit_products();
  }

  // Multiplies the outputs back, once Xᵀ·Mᵀ is done.
  __device__ void undo_m_scales(const Decays& decays) {
    scale_tokens(decays, [](float scale) { return scale; });
  }

  // Adds x times a D that differs among a head's rows.
  __device__ void add_skip(const Stage& stage, const SkipWeights& skip_weights, int warp) {
    const float* own = skip_weights.of_row + warp * 16 + lane() / 4;
    const float skip[] = {own[0], own[8]};
    XFragments::load(stage.x, warp).for_each([&](uint32_t reg, int i, int row, int) {
      const float2 input = unpack<Value>(reg);
      values[2 * i] = fmaf(input.x, skip[row], values[2 * i]);
      values[2 * i + 1] = fmaf(input.y, skip[row], values[2 * i + 1]);
    });
  }

  // Multiplies by silu(z). `z` points at the chunk's first token of the head group's first head, in
  // global memory.
  __device__ void gate(const Params& p, const char* z, int tokens, const HeadGroup& head_group,
                       int warp) {
    const Row row = HeadGroup{.heads = head_group.heads}.row(warp * 16);
    const int own_token = lane() / 4;
    z += own_token * p.z_token_stride + (row.head ? p.z_head_stride : 0) + 2 * row.dim +
         lane() % 4 * 4;
    __builtin_assume(__isGlobal(z));
    constexpr int kAtOnce = kIsCrowded ? 8 : kChunk / 4;  // registers, whose loads overlap
#pragma unroll
    for (int first = 0; first < kChunk / 4; first += kAtOnce) {
      uint32_t gates[kAtOnce];
#pragma unroll
      for (int i = first; i < first + kAtOnce; ++i) {
        const bool exists = row.exists && i / 2 * 8 + own_token < tokens;
        const char* pair = z + i / 2 * 8 * p.z_token_stride + i % 2 * 16;
        gates[i - first] = exists ? *reinterpret_cast<const uint32_t*>(pair) : 0;
      }
#pragma unroll
      for (int i = first; i < first + kAtOnce; ++i) {
        const float2 pair = unpack<Value>(transpose_matrix(gates[i - first]));
        values[2 * i] *= mamba::silu(pair.x);
        values[2 * i + 1] *= mamba::silu(pair.y);
      }
    }
  }

  // Writes y over the warp's own rows of x in the stage, which no other warp reads.
  __device__ void store(Stage& stage, int warp) const {
    XFragments y;
    y.for_each([&](uint32_t& reg, int i, int, int) {
      reg = pack<Value>(values[2 * i], values[2 * i + 1]);
    });
    __syncwarp();
#pragma unroll
    for (int t = 0; t < kTokenTiles; ++t) {
      recurrent::store_transposed<XTile>(shared_address(stage.x), t * 16, warp * 32, y.regs[t]);
    }
  }

 private:
  float values[kChunk / 2];
  float row_scales[2] = {1, 1};  // S·Cᵀ is computed divided by these, in the lane's two rows

  __device__ void add_tiles(const XFragments& x, uint32_t m_smem) {
    auto* tiles = reinterpret_cast<float (*)[8]>(values);
    auto add = [&](int down, int across, int m_column) {
      recurrent::multiply<Value, MTiles>(tiles[down], x.regs[across], m_smem, m_column, true);
    };
#pragma unroll
    for (int down = kTokenTiles - 1; down >= 0; --down) add(down, down, MTiles::remainder(down));
#pragma unroll
    for (int across = 0; across < kTokenTiles; ++across) {
#pragma unroll
      for (int down = kTokenTiles - 1; down >= across; --down)
        add(down, across, MTiles::tile(down, across));
    }
  }

  __device__ void add_strips(const XFragments& x, uint32_t m_smem) {
#pragma unroll
    for (int across = 0; across < 2 * kTokenTiles; ++across) {
      recurrent::multiply<Value, MTiles>(values, x.regs[across % kTokenTiles], m_smem,
                                         Strips::strip(across), true);
    }
  }

  // Multiplies each token's outputs by factor(the scale of its row of M).
  template <class Factor>
  __device__ void scale_tokens(const Decays& decays, Factor factor) {
    if constexpr (!kRescales) return;
    const int own_token = lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kChunk / 2; i += 4) {
      const float2 scales = pair_at(decays.m_scales, own_token + 2 * i);
      values[i] *= factor(scales.x), values[i + 1] *= factor(scales.y);
      values[i + 2] *= factor(scales.x), values[i + 3] *= factor(scales.y);
    }
  }

  // Finds the factors that bring the largest value of each row of the state into [2^14, 2^15).
  __device__ void choose_row_scales(const State& state, float (&factors)[2]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float largest = 0;
#pragma unroll
      for (int i = 2 * row; i < kStateSize / 2; i += 4) {
        largest = fmaxf(largest, fmaxf(fabsf(state.values[i]), fabsf(state.values[i + 1])));
      }
      const float scale = power_of_two_below(largest_of_row(largest), 0x1p-80f) * 0x1p-14f;
      factors[row] = reciprocal_approx(scale);
      row_scales[row] = scale * state.scale;
    }
  }
};

__device__ __forceinline__ void decay_state(State& state, const Decays& decays) {
  state.multiply_by(decays.chunk_decay * state.change_scale(decays.scale));
}

// Starts to add the chunk's tokens to the decayed state.
__device__ __forceinline__ void start_update(State& state, const Stage& stage,
                                             XFragments& weighted) {
  begin_products(state.values, weighted.regs);
#pragma unroll
  for (int t = 0; t < kTokenTiles; ++t) {
    recurrent::multiply_rows<Value, BcTile>(state.values, weighted.regs[t], shared_address(stage.b),
                                            t * 16);
  }
  commit_products();
}

}  // namespace cubinet::chunk_scan
