// The shape of the kernel for 16 or 32 rows, which memory bounds. It runs on any target.
#pragma once

#include "../kernel.cuh"
#include "../loader.cuh"

namespace cubinet::latent::narrow {

constexpr int kQuarters = 4;  // of the dimensions, each of which gives a partial score

template <class C>
struct alignas(1024) Shared {
  Pipeline<C> pipeline;
  // The rows are padded, so that those of one access meet different banks.
  alignas(16) float scores[kQuarters][C::kRows][C::kTokens + 8];
  alignas(16) typename C::Operand weights[C::kRows][C::kTokens + 8];
  float factors[C::kRows];  // that rescale the output after a tile, or normalise it at the end
};

template <class Variant, int Rows>
struct Config : Variant {
  using typename Variant::Cache;
  using typename Variant::Query;
  using SharedMemory = Shared<Config>;

  // An 8-bit cache stays so in shared memory. It widens to fp16 in registers, exactly and cheaply.
  static constexpr bool kQuantized = sizeof(Cache) == 1;
  using Staged = Cache;
  using Operand = conditional<kQuantized, f16, Query>;

  static constexpr int kRows = Rows;
  static constexpr int kRowTiles = Rows / 16;
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kLoaderWarps = kWarps;
  static constexpr int kPlannerWarp = kWarps - 1;
  static constexpr int kMaxInvariantSplits = kMaxBlocks;

  // A tile has about 36 KB where there is room. Its three barriers then take less time than its
  // bytes do.
  static constexpr bool kHasRoom = Variant::kSharedLimit > 160 * 1024;
  static constexpr int kTokens = kHasRoom && Variant::kLatentDim * sizeof(Cache) <= 512 ? 64 : 32;
  using QueryTile = StageTile<Variant, Rows, 2>;
  using TokenTile = StageTile<Variant, kTokens, sizeof(Cache)>;
  static constexpr int kStageBytes =
      QueryTile::kBytes > TokenTile::kBytes ? QueryTile::kBytes : TokenTile::kBytes;

  // Three tiles in flight keep the memory busy.
  static constexpr int kOtherBytes = Rows * (kTokens + 8) * (4 * kQuarters + 2) + 4096;
  static constexpr int kStagesThatFit = (Variant::kSharedLimit - kOtherBytes) / kStageBytes;
  static constexpr int kStages = kStagesThatFit < 4 ? kStagesThatFit : 4;
  static_assert(kStages >= 2);

  __device__ static void attend_range(const Params& p, SharedMemory& smem);
};

}  // namespace cubinet::latent::narrow
