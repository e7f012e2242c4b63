// The warpgroup that loads K and V. Two warps serve each side and take its tiles in turn, so one
// looks up its pages while the other's tile is on its way. Those of K also claim the items.
#pragma once

#include <cubinet/attention/tiled/hopper_config.cuh>
#include <cubinet/attention/tiled/queries.cuh>
#include <cubinet/dependent_launch.cuh>
#include <cubinet/prefetch.cuh>
#include <cubinet/tensor_copy.cuh>

namespace cubinet::tiled {

template <class C, Side side>
struct Producer {
  using Cache = CacheSide<C, side>;
  using Tile = typename Cache::Tile;

  SharedMemory<C>& smem;
  WorkItem& item;
  const uint32_t nth_item;

  // Loads every second tile of the item: those whose step has this parity.
  __device__ void load_item(const auto& p, uint32_t first_step, int parity) const {
    const int first_tile = warp_uniform(item.first_tile);
    const int tiles = warp_uniform(item.end_tile) - first_tile;
#pragma unroll 1
    for (int nth = (first_step ^ parity) & 1; nth < tiles; nth += 2) {
      const int first_token = (first_tile + nth) * C::kTokens;
      // The consumers write the new tokens. TMA might not see that without a further fence.
      const bool has_new = C::kForDrafts && p.new_k &&
                           warp_uniform(first_token + C::kTokens > item.sequence.position(0));
      if (has_new) smem.wait_for_append(opaque(nth_item));
      if (has_new || !load_by_tma(p, first_token, first_step + nth))
        gather(p, first_token, first_step + nth);
    }
  }

  // Only for a tile whose tokens all exist: others may hold NaN, which a weight of 0 would not
  // hide.
  __device__ bool load_by_tma(const auto& p, int first_token, uint32_t step) const {
    if (!C::kUsesTma || !p.box_tokens) return false;
    const Sequence& sequence = item.sequence;
    // Each lane looks up one box. The spare lanes check the tile's last token.
    const int token = first_token + min(lane() * p.box_tokens, C::kTokens - 1);
    const int page = Cache::page_of(p, sequence, token), slot = Cache::slot_of(p, sequence, token);
    if (__any_sync(kAllLanes, page < 0)) return false;

    const int kv_head = warp_uniform(item.kv_head);
    const bool is_read_once = warp_uniform(sequence.rows(p) <= C::kRows);
    const Barrier full = smem.template ring<side>().full(step);
    smem.template ring<side>().wait_until_empty(step);
    if (lane() == 0) {
      if (Cache::kIsKeys) presence(step).has_gaps = false;
      full.expect_bytes(Tile::kBytes);
    }
    __syncwarp();
#pragma unroll 1
    for (int box = 0, row = 0; row < C::kTokens; ++box, row += p.box_tokens) {
      const int box_page = __shfl_sync(kAllLanes, page, box);
      const int box_slot = __shfl_sync(kAllLanes, slot, box);
      auto load_box = [&](auto... policy) {
#pragma unroll
        for (int panel = 0; panel < Tile::kPanels; ++panel) {
          load_tensor(smem.template tile<side>(step) + panel * Tile::kPanelBytes + row * 128,
                      Cache::kIsKeys ? p.k_map : p.v_map, {box_page, box_slot, kv_head, 64 * panel},
                      full, policy...);
        }
      };
      // Tokens that are read once should not push partial results out of L2. The others get no
      // policy at all, which is up to 8% faster than evict_normal.
      if (detail::is_elected()) is_read_once ? load_box(CachePolicy::evict_first()) : load_box();
    }
    full.arrive();
    return true;
  }

  // Any tile, by cp.async. Each lane follows one token of every 32. Absent ones become zeros.
  __device__ void gather(const auto& p, int first_token, uint32_t step) const {
    constexpr int kHalf = C::kTokens / 2;
    static_assert(!C::kWidens || kHalf % 32 == 0);
    int pages[C::kMaskWords];
#pragma unroll
    for (int word = 0; word < C::kMaskWords; ++word) {
      const int row = min(32 * word + lane(), C::kTokens - 1);
      pages[word] = Cache::page_of(p, item.sequence, first_token + row);
    }
    const typename Cache::Rows rows{smem.template tile<side>(step)};
    smem.template ring<side>().wait_until_empty(step);
#pragma unroll
    for (int word = 0; word < C::kMaskWords; ++word) {
      const int token = first_token + 32 * word + lane();
      const char* row = Cache::row_of(p, item, token, pages[word]);
      if (32 * word + 32 <= C::kTokens) {
        rows.template start<32>(32 * word, row);
      } else {
        rows.template start<C::kTokens % 32>(32 * word, row);
      }
      if (C::kWidens && 32 * word + 32 == kHalf) commit_copies();
    }
    commit_copies();
    if constexpr (Cache::kIsKeys) report(pages, step);
    if constexpr (C::kWidens) {  // the first half, while the second is on its way
      wait_copies<1>();
      rows.template widen<kHalf>(0);
    }
    wait_copies<0>();
    rows.template widen<kHalf>(kHalf);
    fence_async_shared();
    smem.template ring<side>().full(step).arrive();
  }

  __device__ void report(const int (&pages)[C::kMaskWords], uint32_t step) const {
    uint32_t in_all = ~0u;
#pragma unroll
    for (int word = 0; word < C::kMaskWords; ++word) {
      const uint32_t present = __ballot_sync(kAllLanes, pages[word] >= 0);
      if (lane() == 0) presence(step).words[word] = present;
      if (pages[word] == Cache::kOutOfRange) atomicOr(&item.sequence.is_invalid, 1);
      in_all &= present;
    }
    if (lane() == 0) presence(step).has_gaps = in_all != ~0u;
  }

  __device__ auto& presence(uint32_t step) const { return smem.presence[step % C::kStages]; }
};

// The consumers fetch Q only as their last product runs, so L2 should have it by then.
template <class C>
__device__ void prefetch_queries(const auto& p, const WorkItem& item) {
#pragma unroll 1
  for (int row = lane(); row < C::kRows; row += kLanes) {
    if (const char* first = query_row(p, item, row)) {
#pragma unroll
      for (int byte = 0; byte < 2 * C::kHeadDim; byte += 128) prefetch_l2(first + byte);
    }
  }
}

// `warp` counts from 0 within the warpgroup. An item is claimed by the warp that loaded the last
// keys of the one before: any earlier, and a block would take it from one that ends sooner.
template <class C>
__device__ void produce(const auto& p, SharedMemory<C>& smem, int warp) {
  uint32_t step = 0;
  int claimer = 0;
#pragma unroll 1
  for (uint32_t nth = 0;; ++nth) {
    if (warp == claimer) {
      WorkItem& previous = smem.items[(nth - 1) % smem.kItems];
      // The consumers wait for the next item before their epilogue, so this is early enough.
      if (nth > 0) check_sequence<C>(p, previous);
      const WorkItem next = next_item(p, smem.scheduler, nth == 0, previous);
      smem.item_ring().wait_until_empty(nth);
      __syncwarp();  // the lanes read an item once more after they release it
      if (lane() == 0) {
        smem.items[nth % smem.kItems] = next;
        smem.item_ring().full(nth).arrive();
      }
    }
    WorkItem& item = smem.wait_for_item(nth);
    if (warp_uniform(item.is_end())) break;
    if (warp == kGroupWarps - 1 && nth > 0) prefetch_queries<C>(p, item);
    if (warp < 2) {
      Producer<C, Side::kKeys>{smem, item, nth}.load_item(p, step, warp);
    } else {
      Producer<C, Side::kValues>{smem, item, nth}.load_item(p, step, warp);
    }
    const int tiles = warp_uniform(item.end_tile - item.first_tile);
    step += tiles;
    // A short item's loads all start at once, and its last keys tell nothing of when it will end.
    claimer = tiles > 2 ? (step - 1) % 2 : 0;
    // Or the barrier's address would take a register throughout.
    opaque_pointer(&smem)->release_item(nth);
  }
  allow_next_kernel();
}

}  // namespace cubinet::tiled
