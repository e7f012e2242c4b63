// Prepares a chunk whose decay is one number a token, as in Gated DeltaNet. Such a decay only
// scales rows and columns of the products, so the keys and queries stay as they are.
//
// channel_decay.cuh has the same names for KDA.
#pragma once

#include <cubinet/recurrent/chunk_decay.cuh>

#include "dot_products.cuh"

namespace cubinet::gated_delta_scan {

// The keys that the state's update multiplies by.
using UpdateKeyTile = KeyQueryTile;
__device__ __forceinline__ char* update_keys(Tiles& tiles) { return tiles.keys_and_queries; }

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
    const recurrent::DeltaGates gates = gates_of(p);
    const float log2_decay =
        lane() < chunk.scanned_tokens
            ? gates.log2_decay(g.value(), gates.rate(a_log.value()), bias.value())
            : 0;
    if (log2_decay != log2_decay) beta = log2_decay;  // the sums would hide a NaN
    recurrent::ChunkDecay<kChunk, kLanes> sums;
    sums.append(0, log2_decay);
    sums.sum_over_lanes();
    const recurrent::LogDecay own = sums.through(0);
    const float from_start = own.decay(), to_end = sums.through_end().decay_since(own);
    const float total = exp2_approx(sums.total_log2());
    if (lane() == 0) info.decays[0] = total;

    wait_for_keys();
    multiply(products, tiles);
    const Norms norms = products.norms(p);
    info.recall.of_token(lane()) = norms.key * from_start;
    info.output.of_token(lane()) = norms.query * from_start;
    info.update.of_token(lane()) = norms.key * beta * to_end;

    recurrent::LogDecay rows[kGroups], columns[kGroups][2];
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      rows[i] = {__shfl_sync(kAllLanes, own.fixed, 8 * i + block_row())};
      columns[i][0] = {__shfl_sync(kAllLanes, own.fixed, 8 * i + block_column())};
      columns[i][1] = {__shfl_sync(kAllLanes, own.fixed, 8 * i + block_column() + 1)};
    }
    products.weigh(norms, norms.key * beta,
                   [&](int i, int j, int e) { return rows[i].decay_since(columns[j][e]); });
    return norms;
  }

 private:
  const Params& p;
  const Slice& slice;
  mamba::Scalar<Value> g, a_log, bias;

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
