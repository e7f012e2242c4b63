// The results that depend on x alone. A tile is a run of tokens of one row, wherever its sequences
// begin and end, so its loads wait for no offset. The offsets only decide which results are stored.
#pragma once

#include <cubinet/prefetch.cuh>
#include <cubinet/warp.cuh>

#include "config.cuh"
#include "views.cuh"

namespace cubinet::conv {

using detail::warp::kAllLanes;
using detail::warp::kLanes;

// What a tile owes one token. It owes nothing to the first tokens of a sequence: see starts.cuh.
struct Duty {
  bool convolves = false;
  bool fills = false;  // the token is padding, or its slot is beyond the pool
  float fill_value = 0;
};

// For a whole warp: lane i gets that of token `first` + i of a row, for a tile of at most `count`.
template <class Config>
__device__ __forceinline__ Duty duty_of_lane(const Params& p, uint32_t row, int first, int count) {
  const recurrent::Sequences sequences = sequences_of(p);
  const recurrent::Slots slots = slots_of(p);
  const int tile_begin = row * p.length + first;
  const int tile_end = tile_begin + min(count, p.length - first);
  const int token = tile_begin + threadIdx.x % kLanes;
  const recurrent::SequenceStart next = sequences.first_from(tile_begin + 1);

  Duty duty;
  int begin = next.previous_begin, end = next.begin;
  for (int sequence = next.sequence - 1;; ++sequence) {
    if (begin <= token && token < min(end, tile_end)) {
      const int slot = sequence >= 0 && sequence < sequences.count ? slots.of(sequence) : -1;
      const bool is_valid = slots.is_valid(slot);
      duty = {is_valid && token - begin >= Config::kReach, !is_valid, slots.fill_value(slot)};
    }
    if (end >= tile_end) return duty;
    begin = end;
    end = max(sequences.begin(sequence + 2), begin);
  }
}

// kTileTokens tokens of the thread's N channels, which may lie beyond the last. For a whole warp.
template <class Config, int N>
__device__ __forceinline__ void convolve_tokens(const Params& p, uint32_t row, int first,
                                                uint32_t channel) {
  constexpr int kReach = Config::kReach;
  const bool exists = channel < p.channels;
  const Tokens<Config, N> tokens(p, row, first, exists ? channel : 0);
  Vector<typename Config::Value, N> inputs[kReach + kTileTokens];
  tokens.x.load(inputs, -kReach, -first, p.length - first);
  const auto filter = filters_of<Config>(p).template load<N>(exists ? channel : 0);

  const Duty duty = duty_of_lane<Config>(p, row, first, kTileTokens);
  const uint32_t convolved = __ballot_sync(kAllLanes, duty.convolves);
  for (uint32_t filled = __ballot_sync(kAllLanes, duty.fills); filled; filled &= filled - 1) {
    const int t = __ffs(filled) - 1;
    const float value = __shfl_sync(kAllLanes, duty.fill_value, t);
    if (exists) tokens.out.store(t, Floats<N>::all(value));
  }
  if (!exists) return;

  Window<Config::kWidth, N> window{};
#pragma unroll
  for (int t = -kReach; t < kTileTokens; ++t) {
    const Floats<N> input = inputs[kReach + t].widen();
    if (t >= 0 && (convolved >> t & 1)) tokens.out.store(t, filter.apply(window, input));
    window.push(input);
  }
}

// The lane's token of kTileChannels channels, where the warp's first token exists. For the i-th of
// them, lane i has L2 fetch the warp's tokens, and loads the filter and hands it round.
template <class Config>
__device__ __forceinline__ void convolve_channels(const Params& p, uint32_t row, int first,
                                                  uint32_t first_channel) {
  constexpr int kWidth = Config::kWidth;
  const int lane = threadIdx.x % kLanes;
  const int count = min(p.channels - first_channel, kTileChannels);
  const uint32_t own_channel = first_channel + min(lane, count - 1);
  prefetch_l2(Tokens<Config, 1>(p, row, first, own_channel).x.at(0));
  const auto own = filters_of<Config>(p).template load<1>(own_channel);
  const Duty duty = duty_of_lane<Config>(p, row, first, kLanes);
  Tokens<Config, 1> tokens(p, row, first + lane, first_channel);
  Vector<typename Config::Value, 1> inputs[kChannelsInFlight][kWidth] = {};

#pragma unroll 1
  for (int done = 0; done < count; done += kChannelsInFlight) {
#pragma unroll
    for (int i = 0; i < kChannelsInFlight; ++i, tokens.x.next_channel()) {
#pragma unroll
      for (int k = 0; k < kWidth; ++k) {
        if (duty.convolves && done + i < count) inputs[i][k] = tokens.x.load(k - Config::kReach);
      }
    }
#pragma unroll
    for (int i = 0; i < kChannelsInFlight; ++i, tokens.out.next_channel()) {
      Filter<kWidth, 1> filter = own;
      Window<kWidth, 1> window{};
      filter.bias.at[0] = __shfl_sync(kAllLanes, own.bias.at[0], done + i);
#pragma unroll
      for (int k = 0; k < kWidth; ++k) {
        filter.taps[k].at[0] = __shfl_sync(kAllLanes, own.taps[k].at[0], done + i);
        if (k < Config::kReach) window.push(inputs[i][k].widen());
      }
      const Floats<1> y = filter.apply(window, inputs[i][Config::kReach].widen());
      if ((duty.convolves || duty.fills) && done + i < count) {
        tokens.out.store(0, duty.fills ? Floats<1>{duty.fill_value} : y);
      }
    }
  }
}

}  // namespace cubinet::conv
