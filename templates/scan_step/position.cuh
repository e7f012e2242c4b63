// A lane's place in the grid.
#pragma once

#include <cubinet/warp.cuh>

#include "config.cuh"

namespace cubinet::step {

// The lanes of a row divide its scalars: for each of their rows and each token of a group,
// kResultLanes of them read dt, x, z and D, and one writes the result.
template <class Config>
struct LanePosition : recurrent::LanePosition<Config> {
  using Base = recurrent::LanePosition<Config>;
  using Base::column, Base::first_row, Base::row_lane;

  // That of the lane's j-th value of a row.
  __device__ __forceinline__ uint32_t column(int j) const {
    constexpr int kVector = Config::kVectorColumns;
    return column() + j / kVector * Config::kRowLanes * kVector + j % kVector;
  }
  __device__ __forceinline__ uint32_t own_result() const { return row_lane / Config::kResultLanes; }
  __device__ __forceinline__ uint32_t own_token() const {
    return Config::kTokens > 1 ? own_result() / Config::kLaneRows : 0;
  }
  __device__ __forceinline__ uint32_t own_row() const {
    return first_row + own_result() % Config::kLaneRows * Config::kRowsPerLoad;
  }
  __device__ __forceinline__ bool writes_result() const {
    return row_lane % Config::kResultLanes == 0;
  }

  // The value of a lane that owns a token's i-th row.
  template <class T>
  __device__ __forceinline__ static T of_owner(T value, int token, int i) {
    const int source = (token * Config::kLaneRows + i) * Config::kResultLanes;
    return __shfl_sync(detail::warp::kAllLanes, value, source, Config::kRowLanes);
  }

  // Adds up each result over the lanes of a row, and returns the lane's own. While a lane has
  // several, it passes on the half that it will not own.
  template <int Count, int Distance = Config::kRowLanes / 2>
  __device__ __forceinline__ float own_sum(const float (&sums)[Count]) const {
    if constexpr (Distance == 0) {
      return sums[0];
    } else {
      constexpr int kHalf = Count / 2;
      const bool is_upper = row_lane & Distance;
      float kept[Count - kHalf];
#pragma unroll
      for (int i = 0; i < Count - kHalf; ++i) {
        const float lower = sums[i], upper = sums[kHalf + i];
        kept[i] = (is_upper ? upper : lower) +
                  __shfl_xor_sync(detail::warp::kAllLanes, is_upper ? lower : upper, Distance);
      }
      return own_sum<Count - kHalf, Distance / 2>(kept);
    }
  }
};

}  // namespace cubinet::step
