// The shape of the kernel for 64 rows on sm_90a, which the tensor cores bound as much as memory.
//
// One warpgroup computes the scores and the softmax. The other two each accumulate half of the
// output, and load the tiles. Q's latents stay in the first one's registers, which leaves shared
// memory room for a third stage.
#pragma once

#include <cubinet/roles.cuh>

#include "../kernel.cuh"
#include "../loader.cuh"

namespace cubinet::latent::wide {

constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * kLanes;

// 64 rows of 64 values: Q's rope part, and a tile's weights.
using PanelTile = SwizzledTile<64, 128, 128>;

template <class C>
struct alignas(1024) Shared {
  char q_rope[PanelTile::kBytes];
  Pipeline<C> pipeline;
  // For each stage: those that rescale the output after a tile, or normalise it at a split's end.
  float factors[C::kStages][C::kRows];
  float scale;  // of the logits; the score warps have no register for it

  // A tile's weights take the place of its rope parts, which only the scores need.
  __device__ uint32_t rope_panel(uint32_t nth) const {
    return pipeline.stage(nth) + C::TokenTile::offset(0, 2 * C::kLatentDim);
  }

  // The value warps arrive at the first when a step's rows have come, and the score warps at the
  // second when they are done with them.
  using Handover = detail::NamedBarrier<C::kThreads>;
  __device__ static Handover loaded(uint32_t nth) { return {int(1 + nth % C::kStages)}; }
  __device__ static Handover scored(uint32_t nth) { return {int(4 + nth % C::kStages)}; }
  __device__ static void sync_score_warps() {
    detail::NamedBarrier<kGroupThreads>{7}.arrive_and_wait();
  }
  __device__ static void sync_value_warps() {
    detail::NamedBarrier<2 * kGroupThreads>{8}.arrive_and_wait();
  }
};

template <class Variant>
struct Config : Variant {
  using SharedMemory = Shared<Config>;
  using Staged = typename Variant::Query;  // an 8-bit cache is widened in shared memory

  static constexpr int kRows = 64;
  static constexpr int kTokens = 64;
  static constexpr int kStages = 3;
  using QueryTile = StageTile<Variant, kRows, 2>;
  using TokenTile = StageTile<Variant, kTokens, 2>;
  static constexpr int kStageBytes = TokenTile::kBytes;

  // No warp has the registers to combine splits in the middle of a range.
  static constexpr int kMaxInvariantSplits = 1;

  static constexpr int kThreads = 3 * kGroupThreads;
  static constexpr int kLoaderWarps = 2 * kGroupWarps;  // they come first
  static constexpr int kPlannerWarp = 0;

  // A value thread needs 154 for its 128 accumulators, and the score threads get what is left.
  static constexpr int kLaunchRegisters = 168;
  static constexpr int kValueRegisters = 160;
  static constexpr int kScoreRegisters = 3 * kLaunchRegisters - 2 * kValueRegisters;

  __device__ static void attend_range(const Params& p, SharedMemory& smem);
};

}  // namespace cubinet::latent::wide
