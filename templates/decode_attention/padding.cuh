// Engines pad a batch with sequences of no token or one. Such a sequence needs neither Q nor any
// arithmetic, unless its LSE is wanted: each row's result is zeros, or the token's V.
#pragma once

#include "output.cuh"

namespace cubinet::attention {

template <class C>
__device__ bool is_padding(const Params& p, const Request<C>& request) {
  return (C::kOptions == Options::kNone) & !p.lse &
         (request.shared.end - request.shared.begin <= 1);
}

// From the pipeline's current stage.
template <class C>
__device__ void write_padding(const Params& p, const Pipeline<C>& pipeline, const Rows<C>& rows) {
  using Cache = typename C::Cache;
  struct alignas(kColumnDims * sizeof(Cache)) Stored {
    Cache values[kColumnDims];
  };
  if (WarpGrid<C>::slice(p, pipeline.warp) > 0) return;
  const Step& step = pipeline.step();
  Partial result{.top = 0, .sum = rows.broken || step.out_of_range ? not_a_number() : step.present};
#pragma unroll 2
  for (int index = lane(); index < p.group * C::kColumns; index += kLanes) {
    const auto column = Column<C>::of_unit(0, index);
    const Stored v = *shared_pointer<Stored>(
        pipeline.v_smem(0) + C::CacheTile::offset(0, column.first_dim * sizeof(Cache)));
#pragma unroll
    for (int i = 0; i < kColumnDims; ++i) result.values[i] = to_float(v.values[i]);
    Destination<C>::of(p, rows.queries, rows.unit, column.row, column.first_dim).write(p, result);
  }
}

}  // namespace cubinet::attention
