// Prepares a chunk whose decay is one number a token, as in Gated DeltaNet. Such a decay only
// scales rows and columns of the products, so the keys and queries stay as they are.
//
// channel_decay.cuh has the same names for KDA.
#pragma once

#include <cubinet/recurrent/chunk_decay.cuh>

#include "modes.cuh"
#include "tiles.cuh"

namespace cubinet::gated_delta_scan {

// The keys that the state's update multiplies by.
using UpdateKeyTile = KeyQueryTile;
__device__ __forceinline__ char* update_keys(Tiles& tiles) { return tiles.keys_and_queries; }

// A chunk that goes token by token has no inverse, and keeps each token's decay in its place.
__device__ __forceinline__ float& decay_of_token(Tiles& tiles, int token) {
  return reinterpret_cast<float*>(&tiles.inverse)[token];
}

__device__ __forceinline__ void decay_by_token(State& state, Tiles& tiles, int token) {
  state.multiply_by(decay_of_token(tiles, token));
}

// The decays within a chunk, from sums in fixed point. Rounding a logarithm to that can be off by
// 10⁻⁶, the same way at every token, which adds up where nothing erases it. Weak decays leave the
// sums' high bits unused, so their logarithms are magnified first.
class DecaySums {
 public:
  // For a whole warp, with the base-2 logarithm of each lane's token.
  __device__ explicit DecaySums(float log2_decay) {
    constexpr float kZoom = 1024;  // more would be finer, for fewer chunks
    const bool is_weak = __all_sync(kAllLanes, log2_decay * kZoom > -127);
    const float shrink = is_weak ? 1 / kZoom : 1;
    recurrent::ChunkDecay<kChunk, kLanes> sums;
    sums.append(0, is_weak ? log2_decay * kZoom : log2_decay);
    sums.sum_over_lanes();
    unit = shrink / recurrent::LogDecay::kOne;
    own = sums.through(0).fixed;
    from_start = between(0, own);
    to_end = between(own, sums.through_end().fixed);
    total = exp2_approx(sums.total_log2() * shrink);
  }

  float from_start, to_end;  // through the lane's token, and after it
  float total;

  __device__ int sum_through(int token) const { return __shfl_sync(kAllLanes, own, token); }
  __device__ float between(int earlier_sum, int later_sum) const {
    return exp2_approx((later_sum - earlier_sum) * unit);
  }

 private:
  float unit;  // the logarithm that 1 stands for in a sum
  int own;     // the sum through the lane's token
};

class Decay {
 public:
  __device__ Decay(const Params& p, const Slice& slice) : p(p), slice(slice) {}

  // Starts to load the gate of the lane's token.
  __device__ void load(const Chunk& chunk) {
    const bool exists = lane() < chunk.scanned_tokens;
    g = Scalars{exists ? p.g : nullptr, p.g_is_fp32}.load(g_index(p, chunk, slice.head, lane()));
    a_log = Scalars{p.A_log, p.A_log_is_fp32}.load(slice.head);
    bias = Scalars{p.dt_bias, p.dt_bias_is_fp32}.load(slice.head * p.dt_bias_head_stride);
  }

  // Leaves A and P in `products`, and the factors in `info`. `beta` and the result are those of the
  // lane's token. The tiles are not read before wait_for_keys().
  template <class Wait>
  __device__ Norms prepare(DotProducts& products, const Tiles& tiles, ChunkInfo& info,
                           const Chunk& chunk, float beta, Wait wait_for_keys) const {
    const float log2_decay = own_log2_decay(chunk);
    if (log2_decay != log2_decay) beta = log2_decay;  // the sums would hide a NaN
    const DecaySums decays(log2_decay);
    if (lane() == 0) info.decays[0] = decays.total;

    wait_for_keys();
    multiply(products, tiles);
    const Norms norms = products.norms(p);
    store_factors(info, norms, beta, decays.from_start, decays.to_end);

    int rows[kGroups], columns[kGroups][2];
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      rows[i] = decays.sum_through(8 * i + block_row());
      columns[i][0] = decays.sum_through(8 * i + block_column());
      columns[i][1] = decays.sum_through(8 * i + block_column() + 1);
    }
    products.weigh(norms, norms.key * beta,
                   [&](int i, int j, int e) { return decays.between(columns[j][e], rows[i]); });
    return norms;
  }

  // `strength` is β |k|² for the lane's token.
  __device__ static Mode choose_mode(const DotProducts& products, const ChunkInfo& info,
                                     float strength) {
    // With overlaps near 2, each write reflects the last. T's elements then do not fade away from
    // the diagonal, and even the errors of their low parts add up. That shows from 1.98 on.
    constexpr float kMostOverlap = 1.95f;
    const float squares = sum_of_squared_overlaps(products);
    if (errors_build_up(info, strength)) {
      return many_overlaps_exceed(products, kMostOverlap) ? kByToken : kPrecise;
    }
    return squares > kMostPlainSquares ? kRefined : kPlain;
  }

  // After prepare(), changes the tiles to what scan_tokens takes.
  __device__ void prepare_by_token(const TileCopier&, Tiles& tiles, const Chunk& chunk) {
    load(chunk);  // again, so that the other modes need not keep the gate in registers
    decay_of_token(tiles, lane()) = exp2_approx(own_log2_decay(chunk));
  }

 private:
  const Params& p;
  const Slice& slice;
  mamba::Scalar<Value> g, a_log, bias;

  __device__ float own_log2_decay(const Chunk& chunk) const {
    const recurrent::DeltaGates gates = gates_of(p);
    return lane() < chunk.scanned_tokens
               ? gates.log2_decay(g.value(), gates.rate(a_log.value()), bias.value())
               : 0;
  }

  __device__ void multiply(DotProducts& products, const Tiles& tiles) const {
#pragma unroll 2
    for (int channel = 0; channel < kKeyDim; channel += 16) {
      const uint32_t own_smem = GroupVectors::address(tiles, channel);
      GroupVectors groups[kGroups];
#pragma unroll
      for (int i = 0; i < kGroups; ++i) groups[i] = GroupVectors::load(own_smem, i);
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
#pragma unroll
        for (int j = 0; j <= i; ++j) groups[i].times_keys(products.blocks[i][j], groups[j]);
      }
      if (!p.normalize_qk) continue;
#pragma unroll
      for (int i = 0; i < kGroups; ++i) products.query_squares[i] += groups[i].query_squares();
    }
  }
};

}  // namespace cubinet::gated_delta_scan
