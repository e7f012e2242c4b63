// A query's row of the rotary tables.
#pragma once

#include <cubinet/attention/rotary.cuh>

#include "position.cuh"

namespace cubinet::decode {

// The row of the rotary tables for a query, or -1 if they have none.
template <class C>
__device__ int rotary_position(const Params& p, Queries<C> queries, int query, int length) {
  queries.request = opaque(queries.request);
  const int position = p.positions
                           ? positions(p)[queries.offset(query, p.positions_request_stride,  //
                                                         p.positions_query_stride)]
                           : query_position(p, queries, query, length);
  return uint32_t(position) < uint32_t(p.rope_positions) ? position : -1;
}

// Whether the query's position, or that of any draft of its sequence, lies outside the tables,
// which makes the sequence invalid. The whole warp calls it.
template <class C>
__device__ bool lacks_angles(const Params& p, const Queries<C>& queries, int query, int length) {
  if constexpr (!C::kDrafts) return length > 0 && rotary_position(p, queries, query, length) < 0;
  bool outside = false;
#pragma unroll 1
  for (int draft = max(queries.count - length, 0) + lane(); draft < queries.count;
       draft += kLanes) {
    outside |= rotary_position(p, queries, draft, length) < 0;
  }
  return __any_sync(kAllLanes, outside);
}

}  // namespace cubinet::decode
