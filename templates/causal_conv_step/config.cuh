// How the channels are cut up among threads.
#pragma once

#include <cubinet/types.cuh>

namespace cubinet::conv_step {

// The tokens that a thread asks for at once. More take registers from a step of one token.
inline constexpr int kTokensInFlight = 4;
// The longest history that is staged in shared memory, in bytes for each channel.
inline constexpr int kStagedBytes = 32;

template <class T, int Width, class Pool, bool IsStaged>
struct Config {
  using Value = T;
  using Stored = Pool;
  static constexpr int kWidth = Width;
  static constexpr int kReach = Width - 1;  // the earlier tokens that a result depends on
  static constexpr bool kIsStaged = IsStaged;

  // A thread's channels. More spread its fixed costs over more bytes; fewer give a small batch more
  // threads. In a stage they also collide in fewer banks.
  static constexpr int kVectorChannels = IsStaged ? 4 : 16 / sizeof(T);
  static constexpr int kBlockChannels = 512;
  static constexpr int kThreads = kBlockChannels / kVectorChannels;
  static constexpr int kLeastBlocks = 512 / kThreads;  // in an SM, so a thread has 128 registers
};

}  // namespace cubinet::conv_step
