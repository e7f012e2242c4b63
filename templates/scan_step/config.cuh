// How a head's state, [head_dim rows, state_size columns], is cut up among warps and lanes.
#pragma once

#include <cubinet/types.cuh>

namespace cubinet::step {

// Warps share nothing. Smaller blocks spread a small batch more evenly over the SMs; larger ones
// are fewer to start.
inline constexpr int kWarps = 4;
// A thread's 16-byte loads of the state: 2, 4 or 8. More spread its fixed costs over more bytes;
// fewer leave registers for more warps, and give a small batch more of them.
inline constexpr int kLoadsInFlight = 4;
// The drafts whose inputs are asked for at once. Each takes registers for its B and C.
inline constexpr int kTokensInFlight = 4;

inline constexpr int kThreads = 32 * kWarps;
inline constexpr int kLaneColumns = 8;  // of each of its rows

// Each form takes all that the one before it does.
enum class Form {
  kStep,     // one token
  kDrafts,   // any number of tokens, with a slot for each or one for all
  kGeneral,  // x, B and C of fp32, a step size for each row, and a decay for each element
};

template <class Variant, class Pool, Form TheForm>
struct Config : Variant {
  using Stored = Pool;  // the general form has fp32's layout, whatever the pool holds
  static constexpr bool kHasDrafts = TheForm != Form::kStep;
  static constexpr bool kIsGeneral = TheForm == Form::kGeneral;

  static constexpr int kRowLanes = Variant::kStateSize / kLaneColumns;
  static constexpr int kRowsPerLoad = 32 / kRowLanes;  // by a whole warp
  static constexpr int kVectorColumns = 16 / sizeof(Stored);
  static constexpr int kRowVectors = kLaneColumns / kVectorColumns;  // of a lane

  // A warp stays within one head, so its rows are a power of two that divides the head's.
  static constexpr int kWantedLaneRows = kIsGeneral ? 1 : kLoadsInFlight / kRowVectors;
  static constexpr int kWantedRows =
      (kWantedLaneRows < kRowLanes ? kWantedLaneRows : kRowLanes) * kRowsPerLoad;
  static constexpr int kMostRows = Variant::kHeadDim & -Variant::kHeadDim;
  static constexpr int kWarpRows = kWantedRows < kMostRows ? kWantedRows : kMostRows;
  static constexpr int kLaneRows = kWarpRows / kRowsPerLoad;
  static constexpr int kHeadWarps = Variant::kHeadDim / kWarpRows;
  static constexpr int kBlockRows = kWarps * kWarpRows;

  // Tokens are taken in groups. Each row and token of a group has lanes that compute its scalars.
  static constexpr int kWantedTokens = TheForm == Form::kDrafts ? kTokensInFlight : 1;
  static constexpr int kMostTokens = kRowLanes / kLaneRows;
  static constexpr int kTokens = kWantedTokens < kMostTokens ? kWantedTokens : kMostTokens;
  static constexpr int kResults = kTokens * kLaneRows;
  static constexpr int kResultLanes = kRowLanes / kResults;

  static_assert(kRowLanes * kRowsPerLoad == 32, "a warp holds whole rows");
  static_assert(kHeadWarps * kWarpRows == Variant::kHeadDim, "warps divide a head evenly");
  static_assert(1 <= kLaneRows && kLaneRows <= kRowLanes, "each row has a lane to finish it");
};

}  // namespace cubinet::step
