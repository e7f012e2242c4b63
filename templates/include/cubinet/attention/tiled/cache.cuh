// Where a sequence's keys and values lie: in pages, in a row of a padded batch, or packed.
#pragma once

#include <cubinet/attention/paged_cache.cuh>
#include <cubinet/attention/tiled/gather.cuh>

namespace cubinet::tiled {

enum class Side { kKeys, kValues };

__device__ __forceinline__ PagedCache<kAnyPageSize> paged_cache(const auto& p) {
  return {{const_cast<void*>(p.k), p.k_pages, p.k_page_stride, p.k_token_stride, p.k_head_stride,
           p.page_table, p.table_stride},
          {const_cast<void*>(p.v), p.v_pages, p.v_page_stride, p.v_token_stride, p.v_head_stride,
           p.v_page_table, p.v_table_stride},
          p.page_size};
}

__device__ __forceinline__ int entry_of(const auto& p, int token) {
  return Divisor{p.page_size, p.page_reciprocal}.quotient(token);
}

// The keys or the values of a cache.
template <class C, Side side>
struct CacheSide {
  static constexpr bool kIsKeys = side == Side::kKeys;
  static constexpr int kAbsent = -1, kOutOfRange = -2;
  using Tile = conditional<kIsKeys, typename C::KeyTile, typename C::ValueTile>;
  using Rows = Gather<Tile, typename C::Cache, kIsKeys ? C::kHeadDim : C::kValueDim>;

  // A token's page, or one of the two marks. A token that no query sees is absent, and never read.
  __device__ static int page_of(const auto& p, const Sequence& sequence, int token) {
    const bool is_seen = (token >= sequence.begin) & (token < sequence.length);
    if (!p.page_size) return !is_seen ? kAbsent : p.cu_kv_lens ? 0 : sequence.index;
    const auto cache = paged_cache(p);
    PageIds ids;
    if (is_seen) cache.read_entry(ids, sequence.index, entry_of(p, token));
    const int mark = cache.is_out_of_range(ids) ? kOutOfRange : kAbsent;
    return !cache.contains(ids) ? mark : kIsKeys ? ids.k : ids.v;
  }

  // Without pages, the reciprocal and so the entry are 0. With them, first_slot is.
  __device__ static int slot_of(const auto& p, const Sequence& sequence, int token) {
    return sequence.first_slot + token - entry_of(p, token) * p.page_size;
  }

  // The address of a token's row, or null without a page.
  __device__ static const char* row_of(const auto& p, const WorkItem& item, int token, int page) {
    const auto cache = paged_cache(p);
    const PagePool& pool = kIsKeys ? cache.k : cache.v;
    const char* row = pool.row(page, slot_of(p, item.sequence, token), item.kv_head);
    return page < 0 ? nullptr : row;
  }
};

// A page id out of range makes its whole sequence NaN. A work item meets the pages of its own
// tokens as it loads them, and learns here of those that only other rows see. For a whole warp.
template <class C>
__device__ bool has_bad_page_elsewhere(const auto& p, const Sequence& sequence) {
  if (!p.page_size || sequence.rows(p) <= C::kRows) return false;
  const auto cache = paged_cache(p);
  const int* v_table = p.v_page_table ? p.v_page_table : p.page_table;
  const int* k_entries = p.page_table + along(p.table_stride, sequence.index);
  const int* v_entries = v_table + along(p.v_table_stride, sequence.index);
  bool is_bad = false;
  auto scan = [&](int begin, int end) {
    if (begin >= end) return;
    const int last = entry_of(p, end - 1);
#pragma unroll 4
    for (int entry = entry_of(p, begin) + lane(); entry <= last; entry += kLanes) {
      is_bad |= cache.is_out_of_range({k_entries[entry], v_entries[entry]});
    }
  };
  scan(sequence.begin, sequence.seen_by(p, sequence.queries - 1).begin);
  scan(max(sequence.seen_by(p, 0).end, sequence.begin), sequence.length);
  return __any_sync(kAllLanes, is_bad);
}

}  // namespace cubinet::tiled
