// Attention in tiles of query rows by tiles of tokens, as in FlashAttention (Dao,
// arXiv:2307.08691). It serves prefill_attention, and decode_attention where a sequence has many
// drafts. Include hopper.cuh or portable.cuh; docs/prefill-design.md tells the story.
//
// This file says what a call asks for. A row is one head of one query. A sequence's rows for one KV
// head run over the heads of the group first and then over the queries, so that any group fills a
// tile. The kernel's parameters, `p`, are the members of the family's own struct:
//
//   sequences, kv_heads, group
//   cu_q_lens, packed_queries   the queries' offsets, and their number in all
//   max_queries                 of each sequence; with cu_q_lens, more make it invalid
//   seq_lens, seq_starts        its tokens' end and start; a null seq_lens gives it all its room
//   cu_kv_lens                  the offsets of packed keys, which all lie in page 0
//   capacity                    a sequence's room, or with cu_kv_lens that of all
//   page_size                   0 without a page_table; unpacked sequence i then has page i
//   window, lookahead           a query sees this many tokens up to itself, and this many after it
//   draft_mask                  which drafts each draft sees, in place of `lookahead`
//   box_tokens                  of the boxes of k_map and v_map; 0 where there are no maps
//   slots                       how many partial results fit the scratch memory
//   fixed_splits                whether a sequence's KV splits depend on that sequence alone
//   new_k, new_v, rope_*        the queries' own keys and values, and their rotation; see
//   append.cuh
//
// Trees, fixed splits and the append are compiled only for a variant with kForDrafts.
// Strides of untyped pointers are in bytes, and the others in elements.
#pragma once

#include <cubinet/attention/indexing.cuh>
#include <cubinet/attention/mask.cuh>
#include <cubinet/math.cuh>
#include <cubinet/swizzle.cuh>
#include <cubinet/tensor_map.cuh>

namespace cubinet::tiled {

using namespace attention;

constexpr int kWarpRows = 16;  // of one matrix product

// What follows from a variant and a block's shape, on any target.
template <class Variant, int Warps, int Tokens>
struct Shape : Variant {
  static_assert(Variant::kHeadDim % 16 == 0 && Variant::kValueDim % 16 == 0 && Tokens % 16 == 0);

  static constexpr int kWarps = Warps;  // that multiply
  static constexpr int kRows = Warps * kWarpRows;
  static constexpr int kTokens = Tokens;
  static constexpr int kMaskWords = ceil_div(Tokens, 32);

  // An 8-bit cache is widened on its way in. All three tiles then hold the products' operands.
  static constexpr bool kWidens = sizeof(typename Variant::Cache) == 1;
  using Operand = conditional<kWidens, f16, typename Variant::Query>;
  using QueryTile = SwizzledTile<kRows, 2 * Variant::kHeadDim, 128>;
  using KeyTile = SwizzledTile<Tokens, 2 * Variant::kHeadDim, 128>;
  using ValueTile = SwizzledTile<Tokens, 2 * Variant::kValueDim, 128>;
};

struct Span {
  int begin;
  int end;

  __device__ bool contains(int index) const { return (begin <= index) & (index < end); }
};

// One sequence, from the lengths on the device. An invalid one has no tokens, and its result is
// NaN.
struct Sequence {
  int index;
  int first_query;  // along the packed axis
  int queries;
  int first_slot;  // of packed keys
  int begin;       // the first token that any of its queries sees
  int length;
  int is_invalid;

  __device__ static Sequence read(const auto& p, int index) {
    Sequence s{.index = index, .queries = p.max_queries};
    if (p.cu_q_lens) {
      s.first_query = min(max(p.cu_q_lens[index], 0), p.packed_queries);
      s.queries = min(max(p.cu_q_lens[index + 1], s.first_query), p.packed_queries) - s.first_query;
    }
    int room = p.capacity;
    if (p.cu_kv_lens) {
      const int end = p.cu_kv_lens[index + 1];
      s.first_slot = p.cu_kv_lens[index];
      s.is_invalid = s.first_slot < 0 || end > p.capacity;
      room = s.is_invalid || end < s.first_slot ? 0 : end - s.first_slot;
    }
    const int length = p.seq_lens ? p.seq_lens[index] : room;
    const int start = p.seq_starts ? max(p.seq_starts[index], 0) : 0;
    s.is_invalid |= length > room || s.queries > p.max_queries;
    s.length = s.is_invalid ? 0 : max(length, 0);
    s.begin = min(max(start, window_begin(s.position(0), p.window)), s.length);
    return s;
  }

  __device__ int rows(const auto& p) const { return queries * p.group; }

  // The queries are the newest tokens. With more of them than tokens, a position is negative.
  __device__ int position(int query) const { return length - queries + query; }

  // The tokens that a query sees, if it is not a draft in a tree.
  __device__ Span seen_by(const auto& p, int query) const {
    return {max(begin, window_begin(position(query), p.window)),
            position(query) + 1 + min(p.lookahead, queries - 1 - query)};
  }

  // Where a query lies in an array that has these strides.
  __device__ int64_t offset(int query, int64_t sequence_stride, int64_t query_stride) const {
    return along(sequence_stride, index) + along(query_stride, first_query + query);
  }

  // Only for a call with a draft_mask.
  __device__ auto tree(const auto& p) const {
    auto read_word = [this, &p](int draft, int word) {
      return p.draft_mask[offset(draft, p.mask_sequence_stride, p.mask_query_stride) + word];
    };
    return DraftTree<decltype(read_word)>{queries, read_word};
  }
};

struct Row {
  bool exists;  // one that only fills a tile up stands for the sequence's last
  int query;
  int head;

  __device__ static Row at(const auto& p, const Sequence& sequence, int kv_head, int index) {
    const uint32_t row = min(index, sequence.rows(p) - 1);
    const int query = Divisor{p.group, p.group_reciprocal}.quotient(row);
    return {index == row, query, int(row + (kv_head - query) * p.group)};
  }
};

// What a block does at a time: one tile of a sequence's rows for one KV head, over some tiles of
// its tokens. Those are all that the rows see, or one KV split of them.
struct alignas(16) WorkItem {
  Sequence sequence;
  int kv_head;
  int first_row;
  int first_tile;
  int end_tile;
  Span plain_tiles;  // those whose tokens every row sees
  int splits;        // 0 marks the end of the work
  int split;
  int first_slot;  // in scratch memory, of the partial result of split 0's first warp
  int split_slots;
  int all_slots;    // that the batch's items take; see combine.cuh
  bool has_fault;   // that check_sequence has found
  bool is_checked;  // as the block's last item, which had the same sequence

  __device__ bool is_end() const { return splits == 0; }
  __device__ Row row(const auto& p, int index) const {
    return Row::at(p, sequence, kv_head, first_row + index);
  }
};

}  // namespace cubinet::tiled
