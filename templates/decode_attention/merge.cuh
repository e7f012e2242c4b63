// Merging, in fp32 and in a fixed order: first a block's warps, then the parts of a split job.
#pragma once

#include "exchange.cuh"
#include "pipeline.cuh"

namespace cubinet::attention {

// Eight rows of one warp's results, in the pipeline stage that it has just used.
template <class C>
struct StagedRows {
  float values[8][C::kHeadDim + 4];  // the padding spreads a warp's stores over all banks
  float top[8];
  float sum[8];

  __device__ void store(const RunningSoftmax<C>& softmax, int row_tile, uint32_t broken_rows) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = lane() % 4 * 2 + i;
#pragma unroll
      for (int dim_tile = 0; dim_tile < C::kDimTiles; ++dim_tile) {
        const auto& tile = softmax.output.values[dim_tile][row_tile];
        values[row][Accumulators<C>::dim(dim_tile, i)] = tile[i];
        values[row][Accumulators<C>::dim(dim_tile, i + 2)] = tile[i + 2];
      }
      const float total =
          across_tokens(softmax.sum[row_tile][i], [](float a, float b) { return a + b; });
      if (lane() < 4) {
        top[row] = softmax.top[row_tile][i];
        sum[row] = broken_rows >> (row_tile * 8 + row) & 1 ? not_a_number() : total;
      }
    }
  }

  __device__ Partial load(int row, int first_dim) const {
    const auto* quads = reinterpret_cast<const float4*>(&values[row][first_dim]);
    const float4 a = quads[0], b = quads[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}, top[row], sum[row]};
  }
};

// Adds up the warps that took slices of the same unit.
template <class C>
__device__ Partial merge_slices(const Params& p, const Pipeline<C>& pipeline,
                                const Column<C>& column) {
  auto staged = [&](int w) { return reinterpret_cast<const StagedRows<C>*>(pipeline.data_of(w)); };
  const int row = column.row % 8;
  const int units = WarpGrid<C>::units(p);
  if (!WarpGrid<C>::is_sliced(p)) return staged(column.unit)->load(row, column.first_dim);
  Partial merged;
#pragma unroll
  for (int w = 0; w < C::kWarps; ++w) {
    merged.top = fmaxf(merged.top, staged(w & -units | column.unit)->top[row]);
  }
#pragma unroll 2
  for (int w = column.unit; w < C::kWarps; w += units) {
    merged.add(staged(w)->load(row, column.first_dim));
  }
  return merged;
}

// The whole block hands over one part: to the output if it is the job's only one, else to its slot.
template <class C>
__device__ void finish_part(const Params& p, const Pipeline<C>& pipeline,
                            const RunningSoftmax<C>& softmax, const Rows<C>& unit_rows,
                            const Split& split, int nth_part) {
  using Grid = WarpGrid<C>;
  const int warp = uniform_warp();  // anew, or what follows from it is kept in registers throughout
  static_assert(sizeof(StagedRows<C>) <= C::kStageBytes);
  auto& staged = *reinterpret_cast<StagedRows<C>*>(pipeline.data());
  const uint32_t broken_rows = __ballot_sync(kAllLanes, unit_rows.broken);
  const int rows = min(unit_rows.queries.rows(p), C::kRows);
  __syncwarp();
  const bool is_split = split.parts > 1;
  const int slot = split.first_slot + split.first_part + nth_part;
#pragma unroll 1
  for (int first_row = 0; first_row < rows; first_row += 8) {
#pragma unroll
    for (int row_tile = 0; row_tile < C::kRowTiles;
         ++row_tile) {  // registers need constant indices
      if (C::kRowTiles == 1 || row_tile * 8 == first_row)
        staged.store(softmax, row_tile, broken_rows);
    }
    Grid::sync_slices(p);
#pragma unroll 1
    for (int index = first_row * C::kColumns + Grid::slice(p, warp) * kLanes + lane();
         index < min(first_row + 8, rows) * C::kColumns; index += Grid::slices(p) * kLanes) {
      const auto column = Column<C>::of_unit(Grid::unit(p, warp), index);
      const Partial partial = merge_slices(p, pipeline, column);
      if (is_split) {
        Mailbox(p, slot, column.index(p)).write(Packet::of(partial));
      } else if (const auto to = Destination<C>::of(p, unit_rows.queries, unit_rows.unit,
                                                    column.row, column.first_dim);
                 to.out) {
        to.write(p, partial);
      }
    }
    Grid::sync_slices(p);
  }
}

// Waits for parts `own`, `own + stride` and so on of one column, and adds them up.
template <int InFlight>
__device__ __forceinline__ Partial collect(const Params& p, const Split& split, int column, int own,
                                           int stride) {
  Partial merged;
#pragma unroll 1
  for (int first = 0; agreed(first < split.parts); first += InFlight * stride) {
    auto for_each_part = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < InFlight; ++i) {
        const int part = first + own + i * stride;
        if (part < split.parts) visit(i, Mailbox(p, split.first_slot + part, column));
      }
    };
    Packet packets[InFlight]{};
    bool complete;
    do {
      for_each_part([&](int i, const Mailbox& box) { packets[i] = box.read(); });
      complete = true;
      for_each_part([&](int i, const Mailbox&) { complete &= packets[i].has_arrived(); });
    } while (!__all_sync(kAllLanes, complete));

    float top = merged.top;
    for_each_part([&](int i, const Mailbox&) { top = fmaxf(top, packets[i].partial().top); });
    merged.raise_top(top);
    for_each_part([&](int i, const Mailbox& box) {
      merged.add(packets[i].partial());
      box.clear();
    });
  }
  return merged;
}

// Adds up the lanes whose numbers differ only in the bits from `least_distance` up.
__device__ __forceinline__ void merge_lanes(Partial& partial, int least_distance) {
  float top = partial.top;
#pragma unroll 1
  for (int distance = least_distance; distance < kLanes; distance *= 2) {
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, distance));
  }
  partial.raise_top(top);
#pragma unroll 1
  for (int distance = least_distance; distance < kLanes; distance *= 2) {
#pragma unroll
    for (float& value : partial.values) value += __shfl_xor_sync(kAllLanes, value, distance);
    partial.sum += __shfl_xor_sync(kAllLanes, partial.sum, distance);
  }
}

// A job's columns are dealt out among its parts, so all its blocks merge side by side. The more
// parts there are, the fewer columns a block has, and the more lanes share each.
template <class C>
__device__ void merge_parts(const Params& p, const Split& split) {
  const auto queries = Queries<C>::of(p, split.request);
  const int columns = Column<C>::before_row(p, min(queries.rows(p), C::kRows));
  const int part_columns = ceil_div(uint32_t(columns), uint32_t(split.merging_parts));
  const int end = min(split.end_part * part_columns, columns);
  const int sharers_log2 = __shfl_sync(kAllLanes, min(32 - __clz((split.parts - 1) / 2), 5), 0);
  const int warp_columns = kLanes >> sharers_log2;
  const int sharer = lane() >> (5 - sharers_log2);
#pragma unroll 1
  for (int first = split.first_part * part_columns + uniform_warp() * warp_columns;
       agreed(first < end); first += C::kWarps * warp_columns) {
    const int index = first + (lane() & (warp_columns - 1));
    Destination<C> to;
    if (index < end) {
      const auto column = Column<C>::at(p, index);
      const auto unit = Unit<C>::of(p, queries, split.job, column.unit);
      to = Destination<C>::of(p, queries, unit, column.row, column.first_dim);
    }
    // Two packets a lane take the fewest instructions; five cover an H100's blocks in one trip.
    const int own = index < end ? sharer : split.parts;
    Partial merged = agreed(split.parts <= 2 * kLanes)
                         ? collect<2>(p, split, index, own, 1 << sharers_log2)
                         : collect<5>(p, split, index, own, kLanes);
    if (sharers_log2 > 0) merge_lanes(merged, warp_columns);
    if (to.out && sharer == 0) to.write(p, merged);
  }
}

}  // namespace cubinet::attention
