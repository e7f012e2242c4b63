// The end of a part: from the warps' accumulators to the output, or to scratch memory.
#pragma once

#include "exchange.cuh"
#include "pipeline.cuh"

namespace cubinet::attention {

// A warp that has all of a unit's tokens has nothing to merge, and writes its 16-bit results
// straight from the accumulators.
template <class C>
__device__ void write_unit(const Params& p, const RunningSoftmax<C>& softmax, const Rows<C>& rows) {
  const uint32_t broken_rows = __ballot_sync(kAllLanes, rows.broken);
  const int own = lane();
  const bool is_odd = own & 4;
#pragma unroll
  for (int r = 0; r < C::kRowTiles; ++r) {
    // Each lane closes one of its two rows, and gets the other from the lane four further on.
    const int row = r * 8 + own % 4 * 2 + is_odd;
    auto own_of = [&](const float (&two)[2]) { return is_odd ? two[1] : two[0]; };
    float sum = own_of(softmax.sum[r]) +
                __shfl_xor_sync(kAllLanes, is_odd ? softmax.sum[r][0] : softmax.sum[r][1], 4);
    sum += __shfl_xor_sync(kAllLanes, sum, 8);
    sum += __shfl_xor_sync(kAllLanes, sum, 16);
    if (broken_rows >> row & 1) sum = not_a_number();
    // Four lanes close each row, as if for its first four columns: so only one writes the LSE.
    const auto to = Destination<C>::of(p, rows.queries, rows.unit, row, own / 8 * kColumnDims);
    const float weight = to.close_softmax(own_of(softmax.top[r]), sum);
    const float weights[] = {__shfl_sync(kAllLanes, weight, own % 4),
                             __shfl_sync(kAllLanes, weight, own % 4 + 4)};

    // Transposed, a lane has row lane / 4.
    const int closer = own / 8 + own / 4 % 2 * 4;
    const bool is_empty = __shfl_sync(kAllLanes, sum, closer) == 0;
    char* out = shuffle_pointer(to.out, closer);
    uint2 pairs[C::kDimTiles];
#pragma unroll
    for (int dim_tile = 0; dim_tile < C::kDimTiles; ++dim_tile) {
      auto transposed = [&](const float* two) {
        return transpose_matrix(pack<typename C::Query>(two[0] * weights[0], two[1] * weights[1]));
      };
      const float* tile = softmax.output.values[dim_tile][r];
      pairs[dim_tile] = {transposed(tile), transposed(tile + 2)};
    }
    if (!out) continue;
    out += own % 4 * (C::kQuantized ? 8 : 4);
    // __stwb, because after the shuffle a plain store would no longer be known to be global.
#pragma unroll
    for (int dim_tile = 0; dim_tile < C::kDimTiles; ++dim_tile, out += 32) {
      const auto [a, b] = is_empty ? uint2{} : pairs[dim_tile];
      if constexpr (C::kQuantized) {  // see Accumulators::dim
        __stwb(reinterpret_cast<uint2*>(out),
               {__byte_perm(a, b, 0x5410), __byte_perm(a, b, 0x7632)});
      } else {
        __stwb(reinterpret_cast<uint32_t*>(out), a);
        __stwb(reinterpret_cast<uint32_t*>(out + 16), b);
      }
    }
  }
}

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
  for (int first_row = 0; first_row < rows; first_row += 8) {
#pragma unroll
    for (int r = 0; r < C::kRowTiles; ++r) {  // registers need constant indices
      if (C::kRowTiles == 1 || r * 8 == first_row) staged.store(softmax, r, broken_rows);
    }
    Grid::sync_slices(p);
#pragma unroll 1
    for (int index = first_row * C::kColumns + Grid::slice(p, warp) * kLanes + lane();
         index < min(first_row + 8, rows) * C::kColumns; index += Grid::slices(p) * kLanes) {
      const auto column = Column<C>::of_unit(Grid::unit(p, warp), index);
      const Partial partial = merge_slices(p, pipeline, column);
      if (is_split) {
        Mailbox(p, slot, column.index(p)).write(Packet::of(partial));
      } else {
        const auto to =
            Destination<C>::of(p, unit_rows.queries, unit_rows.unit, column.row, column.first_dim);
        if (to.out) to.write(p, partial);
      }
    }
    Grid::sync_slices(p);
  }
  if (lane() == 0) ++split.part;
  __syncwarp();
}

}  // namespace cubinet::attention
