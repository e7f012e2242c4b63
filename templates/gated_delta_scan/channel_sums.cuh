// The decays of 16 channels within a chunk, as sums of their logarithms that the tensor cores make.
//
// All are measured from the middle of a group, which lies halfway through the decay of its token 4.
// So at most 3.5 tokens' decays lie between a token and the middle of its group. At the least that
// channel_gates.cuh allows, they make a factor of 2^84, which leaves the keys a range of 2^±42.
#pragma once

#include "dot_products.cuh"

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

// What the tile's logarithms are multiplied by, so that weak decays are not subnormal in fp16.
constexpr float kLogZoom = 1024;

// Base-2 logarithms of decays.
struct GroupSums {
  Channels from_middle;  // of the group, through the lane's token; positive if that comes earlier
  Channels half_step;    // half of that from the middle of the group before to this one's
};

// The left operand that makes them from the logarithms of two groups, a token's sum in each of its
// upper rows and the half step in all the lower ones.
class SumWeights {
 public:
  __device__ SumWeights() {
    auto before_middle = [](int token) { return token < 4 ? 1 : token == 4 ? 0.5f : 0; };
    auto pair = [](auto weight) {
      const int first = block_column();
      return pack<f16>(weight(first) / kLogZoom, weight(first + 1) / kLogZoom);
    };
    // If ptxas knew that this is zero, it would copy all four registers for each product.
    regs[0] = __shfl_sync(kAllLanes, 0, 0);
    regs[1] = pair([&](int token) { return (1 - before_middle(token)) / 2; });
    regs[2] = pair([&](int token) { return (token <= block_row()) - before_middle(token); });
    regs[3] = pair([&](int token) { return before_middle(token) / 2; });
  }

  // What the lane passes to `sum` for a KeyTile's 16 channels from this one on.
  __device__ static uint32_t address(const char* logs, int channel) {
    const int own = lane();
    return shared_address(logs) + KeyTile::offset(own % 16, 2 * channel + own / 16 * 16);
  }

  // The first group's step is from the chunk's start. That of group kGroups is to the chunk's end.
  __device__ GroupSums sum(uint32_t own_smem, int group) const {
    const int first = min(max(group - 1, 0), kGroups - 2);
    uint32_t b[4];  // that group and the next, and both again eight channels on
    load_matrices_transposed(b, own_smem + KeyTile::offset(8 * first, 0));
    float sums[2][4]{};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      auto logs_of = [&](int of) { return of >= 0 && of < kGroups ? b[2 * i + of - first] : 0; };
      mma<f16>(sums[i], regs, {logs_of(group - 1), logs_of(group)});
    }
    return {{sums[0][0], sums[0][1], sums[1][0], sums[1][1]},
            {sums[0][2], sums[0][3], sums[1][2], sums[1][3]}};
  }

 private:
  uint32_t regs[4];
};

}  // namespace cubinet::gated_delta_scan
