// Two ways for a thread to reach its N channels of a state. Given a valid origin, each can
//   prefetch    what it will read, into L2;
//   fetch       that without waiting;
//   discard     what it has fetched, if anything, or else
//   arrive      which waits for it, and fills `window`;
//   write_back  what has since been stored through `columns`.
#pragma once

#include <cubinet/async_copy.cuh>
#include <cubinet/convolution/rows.cuh>
#include <cubinet/prefetch.cuh>
#include <cubinet/shared.cuh>
#include <cubinet/warp.cuh>

#include "config.cuh"
#include "origin.cuh"

namespace cubinet::conv_step {

// Straight in the pool.
template <class Config, int N>
struct DirectState {
  using Columns = convolution::Rows<typename Config::Stored, N>;

  Columns columns;
  typename Columns::Row window[Config::kReach];
  int first_column;

  __device__ __forceinline__ DirectState(const Params& p, const Origin& origin, uint32_t channel)
      : columns(p.states, origin.slot * p.states_slot_stride, channel, p.states_column_stride,
                p.states_channel_stride),
        first_column(origin.column()) {}

  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (int k = 0; k < Config::kReach; ++k) prefetch_l2(columns.at(first_column + k));
  }

  __device__ __forceinline__ void fetch() {
#pragma unroll
    for (int k = 0; k < Config::kReach; ++k) window[k] = columns.load(first_column + k);
  }

  __device__ __forceinline__ void discard() const {}
  __device__ __forceinline__ void arrive() {}
  __device__ __forceinline__ void write_back() const {}
};

// Through a copy in shared memory of the warp's channels, whose histories lie end to end. There a
// column's values lie apart, and storing them one by one would write each sector of the pool many
// times. The whole warp calls each member, and lane i has the i-th N of its channels.
template <class Config, int N>
struct StagedState {
  using Stored = typename Config::Stored;
  using Columns = convolution::Rows<Stored, N, false>;
  static constexpr int kLanes = detail::warp::kLanes;

  Columns columns;
  typename Columns::Row window[Config::kReach];
  int first_column;
  uint4* words_global;  // the lane's first word of 16 bytes; its others follow a warp's apart
  int words;            // of the warp, from that one on

  __device__ __forceinline__ StagedState(const Params& p, const Origin& origin, uint32_t channel)
      : columns(stage_smem(), 0, lane() * N, 1, p.history), first_column(origin.column()) {
    const uint32_t first = channel - lane() * N, channel_bytes = p.history * sizeof(Stored);
    Stored* state = static_cast<Stored*>(p.states) + origin.slot * p.states_slot_stride;
    words_global = reinterpret_cast<uint4*>(state) + uint64_t{first} * channel_bytes / 16 + lane();
    words = min(p.channels - first, kLanes * N) * channel_bytes / 16 - lane();
  }

  __device__ __forceinline__ void prefetch() const {
    const int to_own_line = lane() * 128 / 16 - lane();
    if (to_own_line < words) prefetch_l2(words_global + to_own_line);
  }

  __device__ __forceinline__ void fetch() {
    for_each_word(
        [&](uint4* smem, uint4* global) { copy_async<16>(shared_address(smem), global); });
    commit_copies();
  }

  __device__ __forceinline__ void discard() const { wait_copies<0>(); }

  __device__ __forceinline__ void arrive() {
    wait_copies<0>();
    __syncwarp();
#pragma unroll
    for (int k = 0; k < Config::kReach; ++k) window[k] = columns.load(first_column + k);
  }

  __device__ __forceinline__ void write_back() const {
    __syncwarp();
    for_each_word([&](uint4* smem, uint4* global) { __stwb(global, *smem); });
  }

 private:
  __device__ __forceinline__ static int lane() { return threadIdx.x % kLanes; }

  __device__ __forceinline__ static uint4* stage_smem() {
    __shared__ uint4 stages_smem[Config::kThreads / kLanes][kLanes * N * kStagedBytes / 16];
    return stages_smem[threadIdx.x / kLanes];
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_word(Visit visit) const {
#pragma unroll
    for (int i = 0; i < N * kStagedBytes / 16 * kLanes; i += kLanes) {
      if (i < words) visit(stage_smem() + lane() + i, words_global + i);
    }
  }
};

}  // namespace cubinet::conv_step
