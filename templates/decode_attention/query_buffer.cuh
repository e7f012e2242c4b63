// A head tile's Q in shared memory: fetched, rotated, and permuted to match an 8-bit cache.
#pragma once

#include <cubinet/attention/query_range.cuh>
#include <cubinet/attention/tile_address.cuh>
#include <cubinet/convert.cuh>
#include <cubinet/matrix_load.cuh>

#include "new_tokens.cuh"
#include "scales.cuh"

namespace cubinet::decode {

// The warps that share a head tile share its buffer, and divide the work on it by tiles of 8 rows.
template <class C>
class QueryBuffer {
 public:
  NewTokens<C> new_tokens;

  // Starts to copy Q. The whole block calls `prepare` once they have arrived.
  __device__ void fetch(const Params& p, const Queries<C> queries, const HeadTile<C> head_tile,
                        int warp) {
    for_own_rows(p, warp, [&](int first_row) {
      auto address_of = [&](int index) {
        const auto row = head_tile.row(p, queries, first_row + index);
        return static_cast<const char*>(p.q) +
               queries.offset(row.query, p.q_request_stride, p.q_query_stride) +
               along(p.q_head_stride, row.head);
      };
      const uint32_t present = bit_range(0, queries.rows(p) - head_tile.first_row - first_row);
      copy_rows<Layout, 8, C::kQueryRowBytes, Absent::kZeroed>(
          shared_address(tile) + Layout::offset(first_row, 0), present, address_of);
      if (lane() < 8)
        scales[first_row + lane()] = opaque_float(p.scale) * kLog2E * k_scale(p, head_tile.kv_head);
    });
  }

  __device__ void fetch_new_tokens(const Params& p, const QueryRows<C>& rows, int warp) {
    if (WarpGrid<C>::slice(p, warp) == WarpGrid<C>::slices(p) - 1) new_tokens.fetch(p, rows);
  }

  __device__ void prepare(const Params& p, const QueryRows<C>& rows, int warp) {
    if (p.rope_cos) {
      WarpGrid<C>::sync_slices(p);
      for_own_rows(p, warp, [&](int first_row) { rotate(p, rows, first_row); });
    }
    if constexpr (C::kQuantized) {
      for_own_rows(p, warp, [&](int first_row) { match_8_bit_keys(first_row + lane() / 4); });
    }
    WarpGrid<C>::sync_slices(p);
  }

  // It is opaque, or the address of each piece of the tile would be kept in a register.
  __device__ uint32_t smem() const { return opaque(shared_address(tile)); }

  // Loads 8 rows by 16 dimensions, as the B operand of an mma.
  __device__ static void load(uint32_t (&q_regs)[2], uint32_t q_smem, int row_tile, int dim_tile) {
    const int own = lane();
    load_matrices(q_regs, tile_address<Layout>(q_smem, own % 8, own / 8 % 2 * 16, row_tile * 8,
                                               dim_tile * 32));
  }

  // The factors that turn a score into a base-2 logit, for the lane's two rows of a row tile.
  __device__ float2 scale(int row_tile) const {
    return reinterpret_cast<const float2*>(scales)[row_tile * 4 + lane() % 4];
  }

 private:
  using Layout = typename C::QueryTile;
  using Query = typename C::Query;

  alignas(128) char tile[Layout::kBytes];
  float scales[C::kRows];

  template <class T>
  __device__ T& at(int row, int dim) {
    return *reinterpret_cast<T*>(tile + Layout::offset(row, dim * sizeof(Query)));
  }

  template <class Visit>
  __device__ static void for_own_rows(const Params& p, int warp, Visit visit) {
    const int slice = WarpGrid<C>::slice(p, warp);
    if constexpr (C::kRowTiles == 1) {
      if (slice < 1) visit(0);
    } else {
#pragma unroll 1
      for (int tile = slice; tile < C::kRowTiles; tile += WarpGrid<C>::slices(p)) visit(tile * 8);
    }
  }

  // Rotates 8 rows. It goes query by query, because all the heads of a query have the same angles.
  __device__ void rotate(const Params& p, const QueryRows<C>& rows, int first_row) {
    const int query_position = rows.exists && rows.length > 0
                                   ? rotary_position(p, rows.queries, rows.query, rows.length)
                                   : -1;
    const int end_row = min(rows.queries.rows(p) - rows.head_tile.first_row, first_row + 8);
#pragma unroll 1
    for (int row = first_row, end; warp_uniform(row < end_row); row = end) {
      const int query = __shfl_sync(kAllLanes, rows.query, row);
      const int position = __shfl_sync(kAllLanes, query_position, row);
      end = min((query + 1) * p.group - rows.head_tile.first_row, end_row);
      if (position >= 0) rotate_rows(p, new_tokens.angles(p, rows, query, position), row, end);
    }
    __syncwarp();
  }

  __device__ void rotate_rows(const Params& p, const RotaryRow& angles, int first_row,
                              int end_row) {
    constexpr int kAtOnce = 4;  // rows whose loads overlap
#pragma unroll 1
    for (int pair = lane(); pair < p.rope_pairs; pair += kLanes) {
      const Angle angle = angles.angle<C>(p, pair);
      const int2 dims = dims_of_pair(p, pair);
#pragma unroll 1
      for (int first = first_row; first < end_row; first += kAtOnce) {
        float2 rotated[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const int row = min(first + i, end_row - 1);
          rotated[i] =
              angle.rotate({to_float(at<Query>(row, dims.x)), to_float(at<Query>(row, dims.y))});
        }
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const int row = min(first + i, end_row - 1);
          at<Query>(row, dims.x) = from_float<Query>(rotated[i].x);
          at<Query>(row, dims.y) = from_float<Query>(rotated[i].y);
        }
      }
    }
  }

  // ldmatrix gives a lane four neighbouring dimensions of an 8-bit K, where the mma expects two and
  // two, and they are widened to fp16. A dot product does not depend on the order of its terms, so
  // Q is permuted and converted to match, once a segment.
  __device__ void match_8_bit_keys(int row) {
    constexpr int kRounds = ceil_div(C::kDimTiles, 4);  // four lanes share a row
    auto for_each_tile = [&](auto visit) {
#pragma unroll 2
      for (int round = 0; round < kRounds; ++round) {
        const int dim = (round * 4 + lane() % 4) * 16;
        if (dim < C::kHeadDim) visit(at<uint4>(row, dim), at<uint4>(row, dim + 8));
      }
    };
    float factor = 1;
    if constexpr (is_same<Query, bf16>) {
      QueryRange range;
      for_each_tile([&](uint4 low, uint4 high) { range.include(low), range.include(high); });
      const float divisor = range.divisor();
      if (lane() % 4 == 0) scales[row] *= divisor;
      factor = reciprocal_approx(divisor);
    }
    auto to_f16 = [&](uint32_t word) {
      return is_same<Query, f16> ? word : scaled_to_f16(word, factor);
    };
    for_each_tile([&](uint4& low, uint4& high) {
      const uint4 a = low, b = high;
      low = {to_f16(a.x), to_f16(a.z), to_f16(b.x), to_f16(b.z)};
      high = {to_f16(a.y), to_f16(a.w), to_f16(b.y), to_f16(b.w)};
    });
  }
};

}  // namespace cubinet::decode
