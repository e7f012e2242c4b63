// The end of a part that must be merged: from the warps' accumulators, through shared memory, to
// the output or to scratch memory.
#pragma once

#include "exchange.cuh"
#include "pipeline.cuh"

namespace cubinet::attention {

// Some rows of one warp's results, in the pipeline stage that it has just used.
template <class C>
struct StagedRows {
  float values[C::kStagedRows][C::kHeadDim + 4];  // the padding spreads the rows over all banks
  float top[C::kStagedRows];
  float sum[C::kStagedRows];

  __device__ void store(const RunningSoftmax<C>& softmax, int row_tile, uint32_t broken_rows) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int unit_row = row_tile * 8 + lane() % 4 * 2 + i;
      const int row = row_tile * 8 % C::kStagedRows + lane() % 4 * 2 + i;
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
        sum[row] = broken_rows >> unit_row & 1 ? not_a_number() : total;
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
  const int row = column.row % C::kStagedRows;
  const int units = WarpGrid<C>::units(p);
  if (!WarpGrid<C>::is_sliced(p)) return staged(column.unit)->load(row, column.first_dim);
  Partial merged;
#pragma unroll
  for (int w = 0; w < C::kWarps; ++w) {
    merged.top = fmaxf(merged.top, staged(w & -units | column.unit)->top[row]);
  }
  auto add = [&](int w) { merged.add(staged(w)->load(row, column.first_dim)); };
  if (C::kRowTiles == 1 && units == 1) {  // the smallest launches, which wait for each of the loads
#pragma unroll
    for (int w = 0; w < C::kWarps; ++w) add(w);
  } else {
#pragma unroll 2
    for (int w = column.unit; w < C::kWarps; w += units) add(w);
  }
  return merged;
}

// A unit's warps hand over one part: to the output if it is the job's only one, else to its slot.
template <class C>
__device__ void finish_part(const Params& p, const Pipeline<C>& pipeline,
                            const RunningSoftmax<C>& softmax, const Rows<C>& unit_rows,
                            Split& split) {
  using Grid = WarpGrid<C>;
  const int warp = own_warp();  // anew, or what follows from it is kept in registers throughout
  static_assert(sizeof(StagedRows<C>) <= C::kStageBytes);
  auto& staged = *reinterpret_cast<StagedRows<C>*>(pipeline.data());
  const uint32_t broken_rows = __ballot_sync(kAllLanes, unit_rows.broken);
  const int rows = min(unit_rows.queries.rows(p), C::kRows);
  __syncwarp();
  const bool is_split = split.parts > 1;
  const int slot = split.first_slot + split.part;
#pragma unroll 1
  for (int first_row = 0; first_row < rows; first_row += C::kStagedRows) {
#pragma unroll
    for (int r = 0; r < C::kRowTiles; ++r) {  // registers need constant indices
      if (C::kRows == C::kStagedRows || (r * 8 & -C::kStagedRows) == first_row)
        staged.store(softmax, r, broken_rows);
    }
    Grid::sync_slices(p);
#pragma unroll 1
    for (int index = first_row * C::kColumns + Grid::slice(p, warp) * kLanes + lane();
         index < min(first_row + C::kStagedRows, rows) * C::kColumns;
         index += Grid::slices(p) * kLanes) {
      const auto column = Column<C>::of_unit(Grid::unit(p, warp), index);
      const Partial partial = merge_slices(p, pipeline, column);
      if (is_split) {
        Mailbox(p, slot, column.index(p)).write(Packet::of(partial));
      } else {
        const auto to =
            Destination<C>::of(p, unit_rows.queries, unit_rows.unit, column.row, column.first_dim);
        if (to.exists) to.write(p, partial);
      }
    }
    Grid::sync_slices(p);
  }
  if (lane() == 0) ++split.part;
  __syncwarp();
}

}  // namespace cubinet::attention
