// The fused append and rotation, which the warps that multiply do at the start of a work item.
//
// An item writes the new tokens that it is about to read to the cache, and its block then loads
// them like any others. Items that read the same token all write the same bits, so none waits for
// another.
#pragma once

#include <cubinet/attention/rotary.cuh>
#include <cubinet/attention/tiled/cache.cuh>
#include <cubinet/attention/tiled/fragments.cuh>

namespace cubinet::tiled {

// The row of the rotary tables for a query of a sequence with tokens, or -1 if they have none.
__device__ int rotary_position(const auto& p, const Sequence& sequence, int query) {
  const int position =
      p.positions ? p.positions[sequence.offset(query, p.positions_sequence_stride,  //
                                                p.positions_query_stride)]
                  : sequence.position(p.draft_mask ? sequence.tree(p).depth(query) : query);
  return uint32_t(position) < uint32_t(p.rope_positions) ? position : -1;
}

// Whether a new token lies outside the rotary tables, which makes its sequence NaN. For a whole
// warp.
__device__ bool lacks_angles(const auto& p, const Sequence& sequence) {
  bool is_outside = false;
#pragma unroll 1
  for (int query = max(-sequence.position(0), 0) + lane(); query < sequence.queries;
       query += kLanes) {
    is_outside |= rotary_position(p, sequence, query) < 0;
  }
  return __any_sync(kAllLanes, is_outside);
}

// Reads angles[i] = angle(i, a value of the tables' type). The branch on the type stays outside the
// loads, so that they overlap.
template <class C, int Count>
__device__ __forceinline__ void read_angles(const auto& p, Angle (&angles)[Count], auto angle) {
  auto read_as = [&](auto type) {
#pragma unroll
    for (int i = 0; i < Count; ++i) angles[i] = angle(i, type);
  };
  p.rope_is_fp32 ? read_as(float{}) : read_as(typename C::Query{});
}

// Rotates the warp's rows of Q in shared memory.
template <class C>
__device__ void rotate_queries(const auto& p, const WorkItem& item, uint32_t q_smem, int warp) {
  using Query = typename C::Query;
  const int first_row = warp * kWarpRows;
  if (warp_uniform(item.sequence.length == 0 || !item.row(p, first_row).exists)) return;
  // A row without angles has no token to see, or is NaN, so any will do for it.
  const int position =
      max(rotary_position(p, item.sequence, item.row(p, first_row + lane() % kWarpRows).query), 0);
  if (p.rope_positions == 0) return;
  __syncwarp();
#pragma unroll 1
  for (int first = 0; first < p.rope_pairs; first += kLanes) {
    const int pair = min(first + lane(), p.rope_pairs - 1);
    Angle angles[kWarpRows];
    read_angles<C>(p, angles, [&]<class T>(int row, T) {
      return RotaryRow::at(p, __shfl_sync(kAllLanes, position, row)).template read<T>(pair);
    });
    if (first + lane() >= p.rope_pairs) continue;
    const int2 dims = dims_of_pair(p, pair);
    auto at = [&](int row, int dim) -> Query& {
      return *shared_pointer<Query>(q_smem + C::QueryTile::offset(first_row, 0) +
                                    C::QueryTile::offset(row, 2 * dim));
    };
    float2 values[kWarpRows];
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row)
      values[row] = {to_float(at(row, dims.x)), to_float(at(row, dims.y))};
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row) {
      const float2 rotated = angles[row].rotate(values[row]);
      at(row, dims.x) = from_float<Query>(rotated.x),
              at(row, dims.y) = from_float<Query>(rotated.y);
    }
  }
  __syncwarp();
}

constexpr int kTokenLanes = 8;  // that share a new token

template <class C>
__device__ void append_token(const auto& p, const WorkItem& item, int token) {
  using Query = typename C::Query;
  using Cache = typename C::Cache;
  constexpr int kPairs = C::kHeadDim / 2;
  constexpr int kAtOnce = kPairs < 8 * kTokenLanes ? kPairs / kTokenLanes : 8;  // pairs of a lane

  const Sequence& sequence = item.sequence;
  const int query = token - sequence.position(0);
  const auto cache = paged_cache(p);
  PageIds pages{sequence.index, sequence.index};
  if (p.page_size) cache.read_entry(pages, sequence.index, entry_of(p, token));
  const int position = p.rope_cos ? rotary_position(p, sequence, query) : -1;
  const int rotated_pairs = position < 0 ? 0 : p.rope_pairs;
  const float k_factor =
      reciprocal_approx(HeadScale{p.k_scale, p.k_scales, p.k_scales_stride}.of(item.kv_head));
  const float v_factor =
      reciprocal_approx(HeadScale{p.v_scale, p.v_scales, p.v_scales_stride}.of(item.kv_head));

  auto source = [&](const void* array, int64_t sequence_stride, int64_t query_stride,
                    int64_t head_stride) {
    return reinterpret_cast<const Query*>(static_cast<const char*>(array) +
                                          sequence.offset(query, sequence_stride, query_stride) +
                                          along(head_stride, item.kv_head));
  };
  const Query* new_k =
      source(p.new_k, p.new_k_sequence_stride, p.new_k_query_stride, p.new_k_head_stride);
  const Query* new_v =
      source(p.new_v, p.new_v_sequence_stride, p.new_v_query_stride, p.new_v_head_stride);
  const int slot = CacheSide<C, Side::kKeys>::slot_of(p, sequence, token);

#pragma unroll 1
  for (int first = lane() % kTokenLanes; first < kPairs; first += kAtOnce * kTokenLanes) {
    // Spare turns repeat the last pair. V is not rotated, so its pairs are always neighbours.
    auto pair = [&](int i) { return min(first + i * kTokenLanes, kPairs - 1); };
    Query k[kAtOnce][2];
    uint32_t v[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int2 dims = dims_of_pair(p, pair(i));
      k[i][0] = new_k[dims.x], k[i][1] = new_k[dims.y];
      v[i] = reinterpret_cast<const uint32_t*>(new_v)[pair(i)];
    }
    Angle angles[kAtOnce] = {};
    if (rotated_pairs) {
      read_angles<C>(p, angles, [&]<class T>(int i, T) {
        return RotaryRow::at(p, position).template read<T>(min(pair(i), rotated_pairs - 1));
      });
    }
    if (!cache.contains(pages)) return;
    auto* k_row = reinterpret_cast<Cache*>(cache.k.row(pages.k, slot, item.kv_head));
    auto* v_row = reinterpret_cast<Cache*>(cache.v.row(pages.v, slot, item.kv_head));
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int2 dims = dims_of_pair(p, pair(i));
      float2 key{to_float(k[i][0]), to_float(k[i][1])};
      if (pair(i) < rotated_pairs) key = angles[i].rotate(key);
      k_row[dims.x] = from_float<Cache>(key.x * k_factor);
      k_row[dims.y] = from_float<Cache>(key.y * k_factor);
      const float2 value = unpack<Query>(v[i]);
      v_row[2 * pair(i)] = from_float<Cache>(value.x * v_factor);
      v_row[2 * pair(i) + 1] = from_float<Cache>(value.y * v_factor);
    }
  }
}

// One item of each KV head writes all the new tokens, since no query may see some of them.
template <class C>
__device__ void append_new_tokens(const auto& p, const WorkItem& item, int warp) {
  const Sequence& sequence = item.sequence;
  Span tokens{max(sequence.position(0), 0), sequence.length};
  if (item.first_row > 0 || item.split < item.splits - 1) {
    tokens = {max(tokens.begin, item.first_tile * C::kTokens),
              min(tokens.end, item.end_tile * C::kTokens)};
  }
#pragma unroll 1
  for (int token = tokens.begin + (warp * kLanes + lane()) / kTokenLanes; token < tokens.end;
       token += C::kWarps * kLanes / kTokenLanes) {
    append_token<C>(p, item, token);
  }
  __syncwarp();
}

}  // namespace cubinet::tiled
