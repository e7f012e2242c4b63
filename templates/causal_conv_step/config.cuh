// How the channels are cut up among threads.
#pragma once

#include <cubinet/arch.cuh>
#include <cubinet/types.cuh>

namespace cubinet::conv_step {

inline constexpr int kThreads = 128;
// The tokens that a thread asks for at once. More take registers from a step of one token.
inline constexpr int kTokensInFlight = 4;
// The longest history that is staged in shared memory, in bytes for each channel.
inline constexpr int kStagedBytes = 32;

// A thread's channels. More spread its fixed costs over more bytes; fewer give a small batch more
// threads. In a stage they also collide in fewer banks.
inline constexpr int kDirectChannels = 4;
inline constexpr int kStagedChannels = 4;

// The blocks that an SM holds at once. Seven leave a thread 72 registers, which other targets
// exceed.
inline constexpr int kLeastBlocks = kArch == 90 ? 7 : 5;

template <class T, int Width, class Pool, bool IsStaged>
struct Config {
  using Value = T;
  using Stored = Pool;
  static constexpr int kWidth = Width;
  static constexpr int kReach = Width - 1;  // the earlier tokens that a result depends on
  static constexpr bool kIsStaged = IsStaged;
  static constexpr int kVectorChannels = IsStaged ? kStagedChannels : kDirectChannels;
  static constexpr int kBlockChannels = kThreads * kVectorChannels;
};

}  // namespace cubinet::conv_step
