// The decays of 16 channels within a chunk, as sums of their logarithms that the tensor cores make.
//
// All are measured from the middle of a group, which lies halfway through the decay of its token 4.
// So at most 3.5 tokens' decays lie between a token and the middle of its group.
#pragma once

#include "channel_gates.cuh"

namespace cubinet::gated_delta_scan {

// A number for each of the lane's four channels of the keys: two neighbours, and two 8 further on.
struct Channels {
  float values[4];

  template <class ValueOf>
  __device__ static Channels of(ValueOf value_of) {
    return {value_of(0), value_of(1), value_of(2), value_of(3)};
  }
  __device__ static Channels all(float value) { return {value, value, value, value}; }
  __device__ static Channels widen(uint32_t first, uint32_t second) {
    const float2 low = unpack<Value>(first), high = unpack<Value>(second);
    return {low.x, low.y, high.x, high.y};
  }
  __device__ Channels operator*(const Channels& other) const {
    return of([&](int i) { return values[i] * other.values[i]; });
  }
  __device__ Channels exp2() const {
    return of([&](int i) { return exp2_approx(values[i]); });
  }
  __device__ uint32_t rounded(int pair) const {
    return pack<Value>(values[2 * pair], values[2 * pair + 1]);
  }
};

// The terms of those sums, in fp16. That changes a decay by a small share of what it forgets, so
// the error does not build up.
class DecayTerms {
 public:
  static constexpr float kZoom = 1024;  // lifts weak decays out of fp16's subnormal numbers

  // From logarithms that are kZoom times too large.
  __device__ explicit DecayTerms(const ChannelLogs& logs) {
    // Less would be lost in fp32 beside what a token writes. 3.5 such tokens make a factor of 2^84,
    // which leaves 2^±42 of fp32's range to the keys and queries.
    constexpr float kLeast = -24 * kZoom;
    auto clamped = [](float log) { return log < kLeast ? kLeast : log; };  // fmaxf would hide a NaN
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const float2 first = logs.of_token[2 * i], second = logs.of_token[2 * i + 1];
      pairs[i][0] = pack<f16>(clamped(first.x), clamped(second.x));
      pairs[i][1] = pack<f16>(clamped(first.y), clamped(second.y));
    }
  }

  // The lane's two tokens of a group, in one of its two channels. Beyond the chunk they are zeros.
  __device__ uint32_t of(int group, int channel) const {
    return group >= 0 && group < kGroups ? pairs[group][channel] : 0;
  }

 private:
  uint32_t pairs[kGroups][2];
};

// Base-2 logarithms of decays.
struct GroupSums {
  Channels from_middle;  // of the group, through the lane's token; positive if that comes earlier
  Channels half_step;    // half of that from the middle of the group before to this one's
};

// The left operand that makes them from the terms of two groups, a token's sum in each of its upper
// rows and the half step in all the lower ones.
class SumWeights {
 public:
  __device__ SumWeights() {
    auto before_middle = [](int token) { return token < 4 ? 1 : token == 4 ? 0.5f : 0; };
    auto pair = [](auto weight) {
      const int first = block_column();
      return pack<f16>(weight(first) / DecayTerms::kZoom, weight(first + 1) / DecayTerms::kZoom);
    };
    // If ptxas knew this for a zero, it would put the four registers together anew for each
    // product.
    regs[0] = __shfl_sync(kAllLanes, 0, 0);
    regs[1] = pair([&](int token) { return (1 - before_middle(token)) / 2; });
    regs[2] = pair([&](int token) { return (token <= block_row()) - before_middle(token); });
    regs[3] = pair([&](int token) { return before_middle(token) / 2; });
  }

  // The first group's step is from the chunk's start. That of group kGroups is to the chunk's end.
  __device__ GroupSums sum(const DecayTerms& terms, int group) const {
    float sums[2][4]{};
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      mma<f16>(sums[c], regs, {terms.of(group - 1, c), terms.of(group, c)});
    }
    return {Channels::of([&](int c) { return sums[c % 2][c / 2]; }),
            Channels::of([&](int c) { return sums[c % 2][2 + c / 2]; })};
  }

 private:
  uint32_t regs[4];
};

}  // namespace cubinet::gated_delta_scan
