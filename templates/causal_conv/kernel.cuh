// A causal convolution of each channel over whole sequences. x is read once and the result written
// once, and no thread waits for another.
//
// The grid's first blocks each start a sequence and write its state (starts.cuh). They wait for
// several loads in turn, which the others' traffic hides. The rest each have a tile (tiles.cuh), in
// the order of memory, so the few tokens that a tile shares with the one before it come from L2.
#pragma once

#include <cubinet/dependent_launch.cuh>

#include "config.cuh"
#include "starts.cuh"
#include "tiles.cuh"
#include "views.cuh"

namespace cubinet::conv {

// Neighbouring lanes have neighbouring channels.
template <class Config>
__device__ __forceinline__ void convolve_along_channels(const Params& p) {
  const uint32_t item = blockIdx.x / p.channel_blocks, tile = item - p.sequences;
  const uint32_t first_channel = blockIdx.x % p.channel_blocks * Config::kBlockChannels;
  const auto run = [&]<int N>(uint32_t channel) {
    if (item < p.sequences) return start_sequence<Config, N>(p, item, channel);
    convolve_tokens<Config, N>(p, tile / p.row_tiles, tile % p.row_tiles * kTileTokens, channel);
  };
  wait_for_previous_kernel();
  allow_next_kernel();

  if (p.is_dense && are_aligned(p.x, p.out, p.weight, p.bias)) {
    constexpr int N = Config::kVectorChannels;
    return run.template operator()<N>(first_channel + threadIdx.x * N);
  }
#pragma unroll 1
  for (int i = 0; i < Config::kVectorChannels && first_channel + i * kThreads < p.channels; ++i) {
    run.template operator()<1>(first_channel + i * kThreads + threadIdx.x);
  }
}

// Neighbouring lanes have neighbouring tokens, which are contiguous in x and in the result.
template <class Config>
__device__ __forceinline__ void convolve_along_tokens(Params p) {
  p.x_token_stride = p.out_token_stride = 1;  // as constants, which cost no instruction
  wait_for_previous_kernel();
  allow_next_kernel();

  if (blockIdx.x < p.sequences * p.start_blocks) {
    const uint32_t channel = blockIdx.x % p.start_blocks * kThreads + threadIdx.x;
    return start_sequence<Config, 1>(p, blockIdx.x / p.start_blocks, channel);
  }
  const uint32_t tile = blockIdx.x - p.sequences * p.start_blocks, strip = tile / p.row_tiles;
  const int first = tile % p.row_tiles * kThreads + detail::warp::warp_index() * kLanes;
  if (first >= p.length) return;
  convolve_channels<Config>(p, strip / p.channel_blocks, first,
                            strip % p.channel_blocks * kTileChannels);
}

}  // namespace cubinet::conv
