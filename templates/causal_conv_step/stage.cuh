// A copy in shared memory of a warp's part of a state whose history is contiguous. There a column's
// values lie apart, and storing them one by one would write each sector of global memory many times.
#pragma once

#include <cubinet/async_copy.cuh>
#include <cubinet/convolution/rows.cuh>
#include <cubinet/shared.cuh>
#include <cubinet/warp.cuh>

#include "config.cuh"

namespace cubinet::conv_step {

// The whole warp calls each member.
template <class Config>
class Stage {
  using Stored = typename Config::Stored;
  static constexpr int kLanes = detail::warp::kLanes, N = Config::kVectorChannels;
  static constexpr int kWarpChannels = kLanes * N;

 public:
  // Fetches the channels from the warp's first on, of which lane i has the i-th N.
  __device__ __forceinline__ Stage(const Params& p, uint32_t slot, uint32_t channel)
      : history(p.history) {
    __shared__ uint4 stages_smem[kThreads / kLanes][kWarpChannels * kStagedBytes / 16];
    const uint32_t first = channel - lane * N;
    Stored* state = static_cast<Stored*>(p.states) + slot * p.states_slot_stride;
    words_smem = stages_smem[threadIdx.x / kLanes];
    words_global = reinterpret_cast<uint4*>(state + int64_t{first} * history);
    words = min(p.channels - first, kWarpChannels) * history * sizeof(Stored) / 16;
    for_each_word([&](int i) { copy_async<16>(shared_address(words_smem + i), words_global + i); });
    commit_copies();
    wait_copies<0>();
    __syncwarp();
  }

  __device__ __forceinline__ convolution::Rows<Stored, N, false> columns() const {
    return {words_smem, 0, lane * N, 1, history};
  }

  __device__ __forceinline__ void write_back() const {
    __syncwarp();
    for_each_word([&](int i) { __stwb(words_global + i, words_smem[i]); });
  }

 private:
  template <class Visit>
  __device__ __forceinline__ void for_each_word(Visit visit) const {
#pragma unroll
    for (int i = 0; i < N * kStagedBytes / 16; ++i) {
      if (i * kLanes + lane < words) visit(i * kLanes + lane);
    }
  }

  const uint32_t lane = threadIdx.x % kLanes;
  int history;
  uint32_t words;  // of 16 bytes
  uint4 *words_smem, *words_global;
};

}  // namespace cubinet::conv_step
