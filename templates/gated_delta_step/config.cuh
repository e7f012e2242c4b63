// How a head's state, [value_dim rows, key_dim columns], is cut up among blocks, warps and lanes.
#pragma once

#include <cubinet/recurrent/step_rows.cuh>

namespace cubinet::delta_step {

inline constexpr int kWarps = 4;
inline constexpr int kLoadsInFlight = 4;
inline constexpr int kEarly = 1;

inline constexpr int kThreads = 32 * kWarps;

template <class Variant, class Pool, bool Drafts>
struct Config
    : Variant,
      recurrent::RowTiling<Variant::kValueDim, Variant::kKeyDim, Pool, kWarps, kLoadsInFlight> {
  static constexpr bool kDrafts = Drafts;  // or else one token, and a single slot
  static constexpr int kRoundTokens = Drafts ? kWarps : 1;  // prepared at once, a warp for each
  static constexpr int kDecays = Variant::kDecaysByChannel ? Variant::kKeyDim : 1;
  static constexpr int kBlocksPerSm = (Drafts ? 5 : 8) - (Drafts ? 1 : 2) * ceil_div(kDecays - 1, 128);

  static_assert(Variant::kValueDim % Config::kBlockRows == 0, "a block stays within one head");
};

}  // namespace cubinet::delta_step
