// The tiled kernel's shape on Hopper, and what its warps share.
#pragma once

#include <cubinet/attention/tiled/scheduler.cuh>
#include <cubinet/roles.cuh>
#include <cubinet/stage_ring.cuh>

namespace cubinet::tiled {

constexpr int kGroupWarps = 4;

// Longer tiles spread each one's barriers over more tokens, but their scores and weights must fit
// the registers beside the output.
struct BlockLayout {
  int groups;     // warpgroups of consumers, with 64 rows each
  int tokens;     // of a tile
  int registers;  // of a consumer's thread; the producers get what is left
};

// The usual block has two warpgroups of consumers. A tall one has more: they hide each other's
// softmax better, and share each tile of K and V. But its work items are fewer and longer, so it
// needs a large batch to keep all SMs busy. And its registers hold values of at most 128.
template <class Variant>
constexpr BlockLayout block_layout(bool is_tall) {
  const bool widens = sizeof(typename Variant::Cache) == 1;  // for which producers need registers
  if (is_tall && widens) return {3, 64, 152};
  if (is_tall) return Variant::kValueDim <= 64 ? BlockLayout{4, 64, 112} : BlockLayout{3, 80, 160};
  if (Variant::kValueDim <= 128) return {2, 128, 216};
  return widens || Variant::kForDrafts ? BlockLayout{2, 64, 224} : BlockLayout{2, 80, 232};
}

template <class Variant, bool IsTall = false, BlockLayout Layout = block_layout<Variant>(IsTall)>
struct Config : Shape<Variant, Layout.groups * kGroupWarps, Layout.tokens> {
  using Base = Shape<Variant, Layout.groups * kGroupWarps, Layout.tokens>;

  static constexpr int kGroups = Layout.groups;
  static constexpr int kThreads = (kGroups + 1) * kGroupWarps * kLanes;
  static constexpr bool kUsesTma = !Base::kWidens;

  static constexpr int kRoom = Variant::kSharedLimit - Base::QueryTile::kBytes - 3072;
  static constexpr int kStagesThatFit = kRoom / (Base::KeyTile::kBytes + Base::ValueTile::kBytes);
  static constexpr int kStages = kStagesThatFit < 4 ? kStagesThatFit : 4;

  // The narrowest wgmma that holds a row of V.
  static constexpr int kDim = Variant::kValueDim;
  static constexpr int kOutputColumns =
      kDim <= 32 || kDim == 80 || kDim == 96 ? kDim : ceil_div(kDim, 64) * 64;

  // Each thread starts with an equal part of the SM's registers. The producers then give theirs up.
  static constexpr int kLaunchRegisters = 65536 / kThreads / 8 * 8;
  static constexpr int kConsumerRegisters = Layout.registers;
  static constexpr int kProducerRegisters =
      (kGroups + 1) * kLaunchRegisters - kGroups * kConsumerRegisters;
};

template <class C>
struct alignas(1024) SharedMemory {
  static constexpr int kItems = 4;  // that the producers may be ahead; short items need several
  using TileRing = StageRing<C::kStages>;

  // What the producer of the keys tells of a stage.
  struct Presence {
    uint32_t has_gaps;
    uint32_t words[C::kMaskWords];  // if so, a bit for each token that was loaded
  };

  char queries[C::QueryTile::kBytes];
  char keys[C::kStages][C::KeyTile::kBytes];
  char values[C::kStages][C::ValueTile::kBytes];
  WorkItem items[kItems];
  uint64_t tile_barriers[2][2 * C::kStages];
  uint64_t item_barriers[2 * kItems];
  uint64_t append_barriers[kItems];
  Presence presence[C::kStages];
  Scheduler<C> scheduler;

  // Its steps count the tiles of all the block's items.
  template <Side side>
  __device__ TileRing ring() const {
    return {shared_address(tile_barriers[int(side)])};
  }

  template <Side side>
  __device__ uint32_t tile(uint32_t step) const {
    const uint32_t stage = TileRing::stage(step);
    return shared_address(side == Side::kKeys ? keys[stage] : values[stage]);
  }

  __device__ StageRing<kItems> item_ring() const { return {shared_address(item_barriers)}; }

  __device__ WorkItem& wait_for_item(uint32_t nth) {
    item_ring().wait_until_full(nth);
    return items[nth % kItems];
  }

  // In a call that appends, every consumer arrives once it has written an item's new tokens.
  __device__ Barrier appended(uint32_t nth) const {
    return {shared_address(append_barriers + nth % kItems)};
  }

  __device__ void wait_for_append(uint32_t nth) const {
    appended(nth).wait(Parity{nth / kItems % 2});
  }

  // For every thread of the block.
  __device__ void release_item(uint32_t nth) const { item_ring().empty(nth).arrive(); }

  // One warp fills a stage. One lane of each consumer warp empties it.
  __device__ void init_barriers() const {
    for (int nth = 0; C::kForDrafts && nth < kItems; ++nth) appended(nth).init(C::kWarps * kLanes);
    ring<Side::kKeys>().init(kLanes, C::kWarps);
    ring<Side::kValues>().init(kLanes, C::kWarps);
    item_ring().init(1, C::kThreads);
  }
};

}  // namespace cubinet::tiled
