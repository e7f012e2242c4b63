// The end of a work item: combine, normalise and store, straight from each warp's registers.
#pragma once

#include <cubinet/attention/packed_queries.cuh>
#include <cubinet/attention/tiled/combine.cuh>

namespace cubinet::tiled {

// Making it reads global memory, which is best done while the last product runs. Of a quad's four
// lanes, two store its first row and two its second, 16 bytes at a time.
template <class C>
class Epilogue {
 public:
  __device__ Epilogue(const auto& p, const WorkItem& item, int warp) : item(item), warp(warp) {
    sink = p.sinks ? p.sinks[stored_row(p).head] : -infinity();
    v_scale = HeadScale{p.v_scale, p.v_scales, p.v_scales_stride}.of(item.kv_head);
  }

  __device__ void finish(const auto& p, Partial<C>& partial) const {
    if (warp_uniform(item.first_row + warp * kWarpRows >= item.sequence.rows(p))) return;
    OnlineSoftmax<2>& softmax = partial.softmax;
    if (item.sequence.is_invalid) softmax.sum[0] = softmax.sum[1] = not_a_number();
    if (warp_uniform(item.splits > 1) && !combine_splits(p, item, warp, partial)) return;

    const bool is_second = lane() & 2;
    const float sums[] = {sum_of_lanes<4, 1>(softmax.sum[0]), sum_of_lanes<4, 1>(softmax.sum[1])};
    const float sum = is_second ? sums[1] : sums[0];
    const FinalSoftmax closed(is_second ? softmax.max[1] : softmax.max[0], sum, sink * kLog2E);
    const Row row = stored_row(p);
    auto offset = [&](int64_t sequence_stride, int64_t query_stride, int64_t head_stride) {
      return item.sequence.offset(row.query, sequence_stride, query_stride) +
             along(head_stride, row.head);
    };
    if (p.lse && row.exists && lane() % 2 == 0) {
      p.lse[offset(p.lse_sequence_stride, p.lse_query_stride, p.lse_head_stride)] = closed.lse();
    }
    char* out = static_cast<char*>(p.out) +
                offset(p.out_sequence_stride, p.out_query_stride, p.out_head_stride);
    if (__any_sync(kAllLanes, sum == 0)) clear_empty_rows(partial, sums);
    const float own = sum == 0 ? 0 : closed.normalizer(v_scale),
                other = __shfl_xor_sync(kAllLanes, own, 2);
    store(out, row.exists, partial, is_second ? other : own, is_second ? own : other);
  }

 private:
  const WorkItem& item;
  const int warp;
  float sink;
  float v_scale;

  __device__ Row stored_row(const auto& p) const {
    return item.row(p, own_row(warp, lane() / 2 % 2));
  }

  // They may hold 0 × NaN, from a token that only other rows see.
  __device__ static void clear_empty_rows(Partial<C>& partial, const float (&sums)[2]) {
#pragma unroll
    for (int i = 0; i < Partial<C>::kUsed; ++i) {
      if (sums[row_of_element(i)] == 0) partial.values[i] = 0;
    }
  }

  __device__ static void store(char* out, bool exists, const Partial<C>& partial,
                               float first_factor, float second_factor) {
#pragma unroll
    for (int i = 0; i < Partial<C>::kUsed; i += 8) {  // 16 columns
      auto pair = [&](int at, float factor) {
        const float* two = partial.values + i + at;
        return pack<typename C::Query>(two[0] * factor, two[1] * factor);
      };
      uint32_t words[] = {pair(0, first_factor), pair(4, first_factor), pair(2, second_factor),
                          pair(6, second_factor)};
      transpose_quad(words);
      const uint4 vector = {words[0], words[1], words[2], words[3]};
      if (exists) __stwb(reinterpret_cast<uint4*>(out) + lane() % 2 + i / 4, vector);
    }
  }
};

// Packed queries that belong to no sequence give zeros. For the warps that multiply.
template <class C>
__device__ void clear_unused_queries(const auto& p) {
  if (!p.cu_q_lens) return;
  constexpr uint32_t kVectors = C::kValueDim / 8;
  const UnusedQueries unused(p.cu_q_lens, p.sequences, p.packed_queries);
#pragma unroll 1
  for (int nth = blockIdx.x; nth < unused.count(); nth += gridDim.x) {
    const int query = unused.at(nth);
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < p.kv_heads * p.group * kVectors; i += C::kWarps * kLanes) {
      const uint32_t head = i / kVectors;
      char* row = static_cast<char*>(p.out) + along(p.out_query_stride, query) +
                  along(p.out_head_stride, head);
      reinterpret_cast<uint4*>(row)[i % kVectors] = {};
      if (p.lse && i % kVectors == 0) {
        p.lse[along(p.lse_query_stride, query) + along(p.lse_head_stride, head)] = -infinity();
      }
    }
  }
}

}  // namespace cubinet::tiled
