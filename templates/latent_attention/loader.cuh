// Copies a step's rows to its pipeline stage by cp.async: the queries, or a tile of tokens.
//
// A row of a stage is a latent and then its rope part. Each token is found on its own, so all page
// sizes and sparse indices take the same path. Absent rows become zeros, since unused memory may
// hold NaN, which a weight of 0 would not hide.
#pragma once

#include <cubinet/attention/tiled/gather.cuh>

#include "planner.cuh"

namespace cubinet::latent {

// A stage whose values take `ValueBytes` each. The rope part has a panel to itself.
template <class Variant, int Rows, int ValueBytes>
using StageTile = SwizzledTile<Rows, Variant::kLatentDim * ValueBytes + 128, 128>;

// The rows of a `Tile`, dealt evenly to the C::kLoaderWarps warps that load. In global memory their
// values are `Stored`. Each has the room of a `Placed` in the stage.
template <class C, class Tile, class Stored, class Placed>
struct StageRows {
  static constexpr int kWarpRows = ceil_div(Tile::kRows, 4 * C::kLoaderWarps) * 4;

  uint32_t stage_smem;
  int first_row;

  __device__ StageRows(uint32_t stage_smem, int warp)
      : stage_smem(stage_smem), first_row(warp * kWarpRows) {}

  // The row whose addresses this lane brings to `start`.
  __device__ int own_row() const { return first_row + lane() % kWarpRows; }

  // Null addresses give a row of zeros.
  __device__ void start(const char* latent, const char* rope, auto... policy) const {
    if (first_row >= Tile::kRows) return;
    part<C::kLatentDim>(0).template start<kWarpRows>(first_row, latent, policy...);
    part<C::kRopeDim>(C::kLatentDim).template start<kWarpRows>(first_row, rope, policy...);
  }

  // For the whole warp, once its copies have arrived.
  __device__ void widen() const {
    part<C::kLatentDim + C::kRopeDim>(0).template widen<kWarpRows>(first_row);
  }

 private:
  // Values that are not widened move as pairs of bytes, whatever their type.
  template <int Dim>
  __device__ auto part(int first_dim) const {
    const uint32_t part_smem = stage_smem + Tile::offset(0, first_dim * sizeof(Placed));
    if constexpr (sizeof(Stored) < sizeof(Placed)) {
      return tiled::Gather<Tile, Stored, Dim>{part_smem};
    } else {
      return tiled::Gather<Tile, uint16_t, Dim * sizeof(Stored) / 2>{part_smem};
    }
  }
};

template <class C>
using QueryRows = StageRows<C, typename C::QueryTile, typename C::Query, typename C::Query>;
template <class C>
using TokenRows = StageRows<C, typename C::TokenTile, typename C::Cache, typename C::Staged>;

template <class C>
__device__ void load_queries(const Params& p, const Task& task, const QueryRows<C>& rows) {
  const Row row = task.row(p, rows.own_row());
  const bool is_needed = rows.own_row() < task.rows && task.sequence.length;
  const char* latent =
      static_cast<const char*>(p.q_latent) +
      row.offset(p.q_latent_sequence_stride, p.q_latent_query_stride, p.q_latent_head_stride);
  const char* rope =
      static_cast<const char*>(p.q_rope) +
      row.offset(p.q_rope_sequence_stride, p.q_rope_query_stride, p.q_rope_head_stride);
  rows.start(is_needed ? latent : nullptr, is_needed ? rope : nullptr);
}

struct TokenAddresses {
  const char* latent;
  const char* rope;
};

__device__ __forceinline__ TokenAddresses addresses_of(const Params& p, int page, int slot) {
  auto address = [&](const void* pool, int64_t page_stride, int64_t token_stride) {
    return static_cast<const char*>(pool) + along(page_stride, page) + along(token_stride, slot);
  };
  return {address(p.latent, p.latent_page_stride, p.latent_token_stride),
          address(p.rope, p.rope_page_stride, p.rope_token_stride)};
}

template <class C>
__device__ void load_tokens(const Params& p, const Step<C>& step, const TokenRows<C>& rows,
                            CachePolicy policy) {
  const int id = step.ids[rows.own_row()];
  const int place = p.is_sparse ? id : step.first_token + rows.own_row();
  const int pages_before = Divisor{p.page_size, p.page_reciprocal}.quotient(place);
  const int page = p.is_sparse ? pages_before : id, slot = place - pages_before * p.page_size;
  const TokenAddresses row = addresses_of(p, page, slot);
  const bool is_present = step.is_present(p, id);
  rows.start(is_present ? row.latent : nullptr, is_present ? row.rope : nullptr, policy);
}

// Tokens that are read once should not push anything else out of L2.
__device__ __forceinline__ CachePolicy policy_for(const Params& p) {
  return p.is_read_once ? CachePolicy::evict_first() : CachePolicy::evict_normal();
}

// `warp` counts among those that load. The policy is for the tokens.
template <class C>
__device__ void load_step(const Params& p, const Step<C>& step, uint32_t stage_smem, int warp,
                          CachePolicy policy) {
  if (warp_uniform(step.kind == StepKind::kTile)) {
    load_tokens(p, step, {stage_smem, warp}, policy);
  } else if (warp_uniform(step.kind == StepKind::kQueries)) {
    load_queries<C>(p, step.split, {stage_smem, warp});
  }
}

}  // namespace cubinet::latent
