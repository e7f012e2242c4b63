// The state warps' matrix products for one chunk. All are transposed, so that a warp's 16 rows of
// the state are the left operand and the tokens run along the columns:
//
//   R = Vᵀ − (S·Kᵀ) recall        what the old state fails to predict
//   U = R·Tᵀ                      the same, after the chunk's own earlier writes
//   Y = (S·Qᵀ) output + U·Pᵀ
//   S = S decay + (U update)·K
#pragma once

#include <cubinet/recurrent/multiply.cuh>

#include "config.cuh"
#include "operands.cuh"

namespace cubinet::gated_delta_scan {

using recurrent::begin_products;
using recurrent::commit_products;
using recurrent::wait_products;

// Columns of the state that are rounded to 16 bits at once. More need fewer waits, and more
// registers.
constexpr int kRoundedColumns = !kIsHopper ? 16 : kKeyDim <= 128 ? kKeyDim : 64;
// The same where their low parts are kept too.
constexpr int kSplitColumns = kIsHopper ? 32 : 16;

// mma.sync has all its operands in registers, and ptxas loads and rounds them as far ahead as it
// can, until it has none to spare. It moves nothing across this.
__device__ __forceinline__ void hold_back_operands() {
  if constexpr (!kIsHopper) schedule_fence();
}

// A warp's 16 rows of a result that has a column for each token.
using ByToken = float[kChunk / 2];

// The factors of the lane's columns in such a result.
struct LaneFactors {
  float values[8];

  __device__ explicit LaneFactors(const TokenFactors& factors) {
    const auto* own = reinterpret_cast<const float4*>(factors.values[lane() % 4]);
    reinterpret_cast<float4*>(values)[0] = own[0], reinterpret_cast<float4*>(values)[1] = own[1];
  }
  __device__ float operator[](int index) const { return values[index / 4 * 2 + index % 2]; }

  __device__ void apply(ByToken& result) const {
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) result[i] *= (*this)[i];
  }
};

// Such a result as the left operand of the next product.
template <bool Refined>
struct TokenOperand {
  static constexpr int kSteps = kChunk / 16;

  Operand<Value> steps[kSteps];

  __device__ explicit TokenOperand(const ByToken& result) {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) steps[i] = Operand<Value>::of(result + 8 * i);
  }

  // Starts sums (+)= this × triangleᵀ.
  __device__ void times(const Triangle& triangle, ByToken& sums, bool accumulate) {
    begin(sums);
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      auto add = [&](const uint32_t (&part)[4], const char* tile, bool keeps) {
        recurrent::multiply<Value, TriangleTile>(sums, part, shared_address(tile), 16 * i, keeps);
      };
      add(steps[i].high, triangle.high, accumulate || i > 0);
      if constexpr (Refined) {
        add(steps[i].low, triangle.high, true);
        hold_back_operands();
        add(steps[i].high, triangle.low, true);
        hold_back_operands();
      }
    }
    commit_products();
  }

  // Starts state += this × K.
  __device__ void add_to(State& state, StageTiles& tiles) {
    begin(state.values);
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      auto add = [&](const uint32_t (&part)[4]) {
        const uint32_t keys_smem = shared_address(update_keys(tiles));
        recurrent::multiply_rows<Value, UpdateKeyTile>(state.values, part, keys_smem, 16 * i);
      };
      add(steps[i].high);
      if constexpr (Refined) hold_back_operands(), add(steps[i].low), hold_back_operands();
    }
    commit_products();
  }

 private:
  template <class Sums>
  __device__ void begin(Sums& sums) {
    if constexpr (Refined) {
      begin_products(sums, steps[0].high, steps[1].high, steps[0].low, steps[1].low);
    } else {
      begin_products(sums, steps[0].high, steps[1].high);
    }
  }
};

// Starts S·Kᵀ and, if `reads` has room for it, S·Qᵀ beside it. A precise read also multiplies the
// state's low part.
template <bool Precise, int Count>
__device__ __forceinline__ void read_state(float (&reads)[Count], const State& state,
                                           const Tiles& tiles) {
  constexpr int kSteps = (Precise ? kSplitColumns : kRoundedColumns) / 16;
  const uint32_t tile_smem = shared_address(tiles.keys_and_queries);
#pragma unroll
  for (int first = 0; first < kKeyDim; first += 16 * kSteps) {
    if (first > 0) wait_products<0>(reads);
    if (first > 0 && first % (Precise ? 16 : 64) == 0) hold_back_operands();
    uint32_t high[kSteps][4], low[kSteps][4];
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const float* two = state.values + first / 2 + 2 * i;
      const SplitPair pair = split<Value>(two[0], two[1]);
      high[i / 4][i % 4] = pair.high, low[i / 4][i % 4] = pair.low;
    }
    Precise ? begin_products(reads, high, low) : begin_products(reads, high);
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const int k = first + 16 * i;
      recurrent::multiply<Value, KeyQueryTile>(reads, high[i], tile_smem, k, k > 0);
      if constexpr (Precise) {
        hold_back_operands();
        recurrent::multiply<Value, KeyQueryTile>(reads, low[i], tile_smem, k, true);
      }
    }
    commit_products();
  }
}

__device__ __forceinline__ void decay_state(State& state, const ChunkInfo& info) {
  if constexpr (kDecaysByChannel) {
    recurrent::Pair::for_each<State::kPairs>([&](int i, recurrent::Pair pair) {
      const float2 decays = *reinterpret_cast<const float2*>(info.decays + pair.column);
      state.values[2 * i] *= decays.x, state.values[2 * i + 1] *= decays.y;
    });
  } else {
    state.multiply_by(info.decays[0]);
  }
}

// A warp's 16 columns of the value tile, transposed.
struct ValueRows {
  uint32_t pairs[kChunk / 16][4]{};

  __device__ void load(const Tiles& tiles, int warp) {
    const int own = lane();
    const uint32_t own_smem =
        shared_address(tiles.values) +
        ValueTile::offset(own / 16 * 8 + own % 8, 32 * warp + own / 8 % 2 * 16);
#pragma unroll
    for (int i = 0; i < kChunk / 16; ++i) {
      load_matrices_transposed(pairs[i], own_smem + ValueTile::offset(16 * i, 0));
    }
  }

  __device__ float operator[](int index) const {
    const float2 two = unpack<Value>(pairs[index / 8][index / 2 % 4]);
    return index % 2 ? two.y : two.x;
  }

  __device__ static void store(Tiles& tiles, int warp, const ByToken& outputs) {
#pragma unroll
    for (int i = 0; i < kChunk / 16; ++i) {
      recurrent::store_transposed<ValueTile>(shared_address(tiles.values), 16 * i, 32 * warp,
                                             Operand<Value>::of(outputs + 8 * i).high);
    }
  }
};

// Advances the state past a chunk, and leaves the outputs in the place of the values. Without
// `has_values`, those count as zeros. It calls meanwhile() while the last product runs.
template <bool HasOutputs, Mode ChunkMode, class Meanwhile>
__device__ __forceinline__ void scan_chunk(State& state, StageTiles& tiles, const ChunkInfo& info,
                                           bool has_values, int warp, Meanwhile meanwhile) {
  using Rounded = TokenOperand</*Refined=*/ChunkMode != kPlain>;
  float reads[HasOutputs ? kChunk : kChunk / 2]{};
  ByToken& recalled = *reinterpret_cast<ByToken*>(reads);
  ByToken& outputs = reinterpret_cast<ByToken*>(reads)[HasOutputs];
  read_state</*Precise=*/ChunkMode == kPrecise>(reads, state, tiles);
  hold_back_operands();
  ValueRows values;
  if (HasOutputs || has_values) values.load(tiles, warp);
  const LaneFactors recall(info.recall);
  if constexpr (kIsHopper) decay_state(state, info);  // while the products run
  wait_products<0>(reads, state.values);
  if constexpr (kIsHopper && kDecaysByChannel) schedule_fence();  // the decays took registers

  ByToken residuals, writes{};
#pragma unroll
  for (int i = 0; i < kChunk / 2; ++i) residuals[i] = values[i] - recalled[i] * recall[i];
  if (ChunkMode != kPlain) hold_back_operands();
  Rounded(residuals).times(tiles.inverse, writes, /*accumulate=*/false);
  hold_back_operands();
  if constexpr (HasOutputs) LaneFactors(info.output).apply(outputs);
  const LaneFactors update(info.update);
  wait_products<0>(writes);

  if constexpr (HasOutputs) {
    Rounded(writes).times(tiles.scores, outputs, /*accumulate=*/true);
  }
  if constexpr (!kIsHopper) {  // with the outputs gone, there are registers for the factors
    if constexpr (HasOutputs) ValueRows::store(tiles, warp, outputs);
    hold_back_operands();
    decay_state(state, info);
  }
  update.apply(writes);
  Rounded(writes).add_to(state, tiles);
  if constexpr (HasOutputs && kIsHopper) {
    wait_products<1>(outputs);
    ValueRows::store(tiles, warp, outputs);
  }
  meanwhile();
  wait_products<0>(state.values);
}

}  // namespace cubinet::gated_delta_scan
