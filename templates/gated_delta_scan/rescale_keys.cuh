// Keeps the state's update within fp16's range.
//
// A key is normalised by a factor and not in its tile, because a rounded unit key is no longer of
// length 1. So a token writes U / |k| times the raw key, and for a very long or a short key that
// quotient may not fit fp16. A power of two then moves from the factor to the key, which is exact.
#pragma once

#include <cubinet/convert.cuh>

#include "config.cuh"

namespace cubinet::gated_delta_scan {

// Keys of these lengths stay as they are. A wider band rescales less often, but a shorter key makes
// large values overflow, and a longer one costs small values their last bits.
constexpr float kShortestKey = 0.5f, kLongestKey = 32;

// `norm` is 1 / |k| for the lane's token.
__device__ __forceinline__ void rescale_keys(StageTiles& tiles, ChunkInfo& info, float norm) {
  if (!__any_sync(kAllLanes, norm > 1 / kShortestKey || norm < 1 / kLongestKey)) return;
  const float power = __uint_as_float(__float_as_uint(norm) & 0x7f800000);
  __syncwarp();
#pragma unroll 1
  for (int byte = 0; byte < 2 * kKeyDim; byte += 16) {
    uint4& vector = *(uint4*)(update_keys(tiles) + UpdateKeyTile::offset(lane(), byte));
    auto scaled = [&](uint32_t pair) {
      const float2 two = unpack<Value>(pair);
      return pack<Value>(two.x * power, two.y * power);
    };
    const uint4 old = vector;
    vector = {scaled(old.x), scaled(old.y), scaled(old.z), scaled(old.w)};
  }
  const float inverse = reciprocal_approx(power);
  info.update.of_token(lane()) *= inverse;
  if (!kDecaysByChannel) info.recall.of_token(lane()) *= inverse;  // which reads the same tile
}

}  // namespace cubinet::gated_delta_scan
