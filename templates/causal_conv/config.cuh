// How the tokens and channels are cut up among threads.
#pragma once

#include <cubinet/types.cuh>

namespace cubinet::conv {

inline constexpr int kThreads = 128;
// That an SM holds at once, which leaves a thread 64 registers.
inline constexpr int kLeastBlocks = 8;

// Along channels, a thread has a vector of channels for a tile of tokens, and asks for them all at
// once. A longer tile reads the weights and the tokens before it less often, and takes registers.
inline constexpr int kVectorBytes = 8;
inline constexpr int kTileTokens = 8;

// Along tokens, a thread has one token of this many channels, and asks for kChannelsInFlight at
// once.
inline constexpr int kTileChannels = 32;
inline constexpr int kChannelsInFlight = 8;

template <class T, int Width>
struct Config {
  using Value = T;
  static constexpr int kWidth = Width;
  static constexpr int kReach = Width - 1;  // the earlier tokens that a result depends on
  static constexpr int kVectorChannels = kVectorBytes / sizeof(T);
  static constexpr int kBlockChannels = kThreads * kVectorChannels;
};

static_assert(kTileTokens <= 32 && kTileChannels <= 32, "a lane stands for each");

}  // namespace cubinet::conv
